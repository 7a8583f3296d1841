/* One run of `fit`, which its parts share. Private to the fit files. */
#pragma once

#include "allocate/prober.h"
#include "curvature/calibration.h"
#include "fit/correct.h"
#include "format/model_writer.h"
#include "format/preset.h"
#include "gate/rules/rule.h"
#include "measure/confirmation.h"
#include "panel/fingerprint.h"

typedef enum { TARGET_SIZES, TARGET_MACHINE, TARGET_RULE, TARGET_RECIPE } target_kind;

enum { FIT_MAX_FILES = 16, FIT_MOST_TRIALS = 8 };

typedef struct {
    const char *name;
    int64_t tokens;
    rounding_effort rounding;
    bool corrects;
} fit_effort;

typedef struct {
    snug_context *context;
    const snug_fit_options *options;
    pool memory;
    json_t *result;
    const fit_effort *effort;

    model_file model;
    const char *short_name;
    snug_strings input_paths;
    recipe rules;
    imatrix importance;
    calibration measuring; /* unused with an importance matrix */
    curvature guessed;     /* used only with one */
    curvature *source;
    work_folder work; /* used only with an importance matrix */
    journal finished;
    fingerprint print;
    panel held_out;
    side *reference;
    route_log routes, reference_routes; /* of the held-out rows */
    digest remembered;                  /* names the rows that `reference` holds */
    double routing_changed;             /* by the file scored last; NaN without experts */
    row_peak *peaks;                    /* of the held-out rows, in the same file */
    bool must_start_again;              /* its proof changed the plan */
    prober probe;
    struct {
        double first_measured, measured; /* KLD on calibration rows: of the file as first written, and as it stands */
    } checked;
    double checking_seconds, confirming_seconds;

    activation_mode activations;
    target_kind target;
    uint64_t sizes[FIT_MAX_FILES];
    const char *size_labels[FIT_MAX_FILES]; /* as the user wrote them, where there are several */
    size_t file_count;
    machine_budget machine;
    gate_rule rule;

    model_writer header;
    uint64_t header_bytes;
    plan choices;
    corrector correcting;
    output_file *written; /* files and parts that wait to appear together */
    size_t written_count;
    const char **superseded; /* earlier forms of the same outputs, which go once those have appeared */
    size_t superseded_count;
} fit_job;

/* fit_target.c */
/* Before the model is opened: at most one target. */
bool fit_choose_target(fit_job *job);
bool fit_read_target(fit_job *job);
/* The part of that which turns --bpw into `sizes`. */
bool fit_read_bits_per_weight(fit_job *job);
/* Makes the menus from what is known so far, and refuses a target that they cannot reach. */
bool fit_make_plan(fit_job *job);
/* Chooses types for the `index`th file. */
bool fit_allocate(fit_job *job, size_t index);
/* For a file of this many bytes in all; or for the machine, if that is the target. */
bool fit_allocate_size(fit_job *job, uint64_t bytes);
uint64_t fit_target_bytes(const fit_job *job, size_t index);

/* fit_output.c */
/* Everything in the header but the types, so that its size is final. */
bool fit_prepare_header(fit_job *job);
/* Refuses, before the long work, outputs that could not be written. */
bool fit_check_outputs(fit_job *job);
const char *fit_output_path(fit_job *job, size_t index);
const preset *fit_preset(const fit_job *job, uint64_t tensor_bytes);
/* Writes the model with the chosen types, short of the commit. */
bool fit_write(fit_job *job, output_file *file);
/* Takes over the whole `file`, whose hash this is, and sets `output` in `into` to describe it or its parts. */
bool fit_keep(fit_job *job, output_file *file, const digest *hash, json_t *into);
/* Room for one more of the files that wait. Valid until the next call. */
output_file *fit_add_output(fit_job *job);
/* They appear within an instant of each other, so that a killed run leaves nothing in the next one's way. */
bool fit_commit(fit_job *job);

/* fit_check.c */
/* Chooses types as fit_allocate_size does, writes the file, and mends it if calibration rows show a need. */
bool fit_write_checked(fit_job *job, uint64_t bytes, output_file *file);
/* `self_check`, of the file written last. */
bool fit_describe_check(fit_job *job, json_t *into);

/* fit_split.c */
/* Counts the parts' headers into `header_bytes`, and refuses a limit that would make too many. */
bool fit_prepare_split(fit_job *job);
/* Refuses parts of `path` that are in the way. */
bool fit_check_parts(fit_job *job, const char *path);
/* `path` will come in `count` parts, or whole for 0. Lists what is there under its name in any other form. */
bool fit_list_superseded(fit_job *job, const char *path, size_t count);
/* From the header and the plan as they stand. */
bool fit_write_parts(fit_job *job, const char *path, json_t *into);

/* fit_proof.c */
/* Of the original on the held-out rows. */
uint64_t fit_hidden_state_bytes(const fit_job *job);
/* How a model may run on the held-out rows within the memory that is left. */
bool fit_arithmetic(fit_job *job, model_arithmetic *how);
/* This rank's part in fit_score. */
bool fit_score_own_rows(fit_job *job, pool *memory, const char *path, const score_request *request, scores *out);
/* Adds `routing_changed` if the model has experts, and a file has been scored since the last call. */
bool fit_describe_routing(fit_job *job, json_t *statistics);
/* Has libllama confirm the file's scores, and adds `confirmed` to their statistics. Where it does not, this fails, or
 * makes the plan safer and sets `must_start_again`. */
bool fit_confirm(fit_job *job, output_file *file, const scores *scored, json_t *statistics);
/* The same for the recorded error, if the held-out rows overflowed a kernel. Ranks cannot go on after an error. */
bool fit_recover_from_overflow(fit_job *job);
/* Scores the file on the held-out rows, confirms that, and sets `held_out` in `into`. */
bool fit_prove(fit_job *job, output_file *file, const digest *hash, json_t *into);

/* fit_ranks.c */
/* Refuses ranks that would not do the same job, and gives all the leader's menus and activations. */
bool fit_join_ranks(fit_job *job);
/* The leader calls these three, while the others are in fit_follow. */
bool fit_round(fit_job *job, const type_set *types);
/* Then the tensors that are corrected, if any, for the types now chosen. */
bool fit_correct(fit_job *job);
/* Against the original, on held-out rows. */
bool fit_score(fit_job *job, pool *memory, output_file *file, score_request request, scores *out);
bool fit_dismiss_ranks(fit_job *job);
bool fit_follow(fit_job *job);

/* fit_estimate.c */
/* Tells the user what the job will take, sets `estimate`, and refuses what memory or the disk cannot hold. */
bool fit_estimate(fit_job *job);

/* fit_search.c */
/* Before the long work: refuses held-out text that cannot judge the rule, and names the steering rows in the header. */
bool fit_prepare_search(fit_job *job);
/* Leaves the smallest file that met the rule in `file`, its types in the plan, and the verdict in the result. */
bool fit_search(fit_job *job, output_file *file);

/* fit_result.c */
bool fit_describe_inputs(fit_job *job);
/* Sets `output`, `kinds`, `tensors`, `predicted_kld` and `recipe` from the plan. */
bool fit_describe_file(fit_job *job, size_t index, const char *path, json_t *into);
bool fit_describe_proof(fit_job *job, json_t *statistics, json_t *into);
/* `experts`. All ranks call it. */
bool fit_describe_experts(fit_job *job);
/* `frontier`, and the experts' routing. It changes the plan's choices. */
bool fit_describe_model(fit_job *job);
