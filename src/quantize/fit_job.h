/* One run of `fit`, which its parts share. Private to the fit files. */
#pragma once

#include "format/model_writer.h"
#include "format/preset.h"
#include "measure/rule.h"
#include "panel/fingerprint.h"
#include "quantize/calibration.h"
#include "quantize/plan.h"

typedef enum { TARGET_SIZES, TARGET_MACHINE, TARGET_RULE, TARGET_RECIPE } target_kind;

enum { FIT_MAX_FILES = 16 };

typedef struct {
    snug_context *context;
    const snug_fit_options *options;
    pool memory;
    json_t *result;

    model_file model;
    const char *short_name;
    snug_strings input_paths;
    recipe rules;
    imatrix importance;
    calibration measuring; /* unused with an importance matrix */
    curvature guessed;     /* used only with one */
    const curvature *source;
    fingerprint print;
    panel held_out;
    side *reference;

    target_kind target;
    uint64_t sizes[FIT_MAX_FILES];
    const char *size_labels[FIT_MAX_FILES]; /* as the user wrote them, where there are several */
    size_t file_count;
    machine_budget machine;
    gate_rule rule;

    model_writer header;
    uint64_t header_bytes;
    plan choices;
} fit_job;

/* fit_target.c */
/* Before the model is opened: at most one target. */
bool fit_choose_target(fit_job *job);
bool fit_read_target(fit_job *job);
/* Makes the menus from what is known so far, and refuses a target that they cannot reach. */
bool fit_make_plan(fit_job *job);
/* Chooses types for the `index`th file. */
bool fit_allocate(fit_job *job, size_t index);
/* For a file of this many bytes in all. */
bool fit_allocate_size(fit_job *job, uint64_t bytes);

/* fit_output.c */
/* Everything in the header but the types, so that its size is final. */
bool fit_prepare_header(fit_job *job);
/* Refuses, before the long work, outputs that could not be written. */
bool fit_check_outputs(fit_job *job);
const char *fit_output_path(fit_job *job, size_t index);
const preset *fit_preset(const fit_job *job, uint64_t tensor_bytes);
/* Writes the model with the chosen types, short of the commit. */
bool fit_write(fit_job *job, output_file *file);

/* fit_search.c */
/* Before the long work: refuses held-out text that cannot judge the rule, and names the steering rows in the header. */
bool fit_prepare_search(fit_job *job);
/* Leaves the smallest file that met the rule in `file`, its types in the plan, and the verdict in the result. */
bool fit_search(fit_job *job, output_file *file);

/* fit_result.c */
bool fit_describe_inputs(fit_job *job);
/* Sets `output`, `kinds`, `tensors`, `predicted_kld` and `recipe` from the plan. `written` is NULL in a dry run. */
bool fit_describe_file(fit_job *job, size_t index, const char *path, const output_file *written, json_t *into);
bool fit_describe_proof(fit_job *job, json_t *statistics, json_t *into);
/* `frontier` and `experts`. It changes the plan's choices. */
bool fit_describe_model(fit_job *job);
