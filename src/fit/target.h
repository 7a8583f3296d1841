/* What the user asked the file to fit, and the allocation that meets it. */
#pragma once

#include "allocate/plan.h"
#include "gate/rules/rule.h"
#include "release/preset_file.h"
#include "release/speed_goal.h"

typedef enum { TARGET_SIZES, TARGET_MACHINE, TARGET_RULE, TARGET_RECIPE } target_kind;

enum { FIT_MAX_FILES = 32, FIT_MOST_TRIALS = 8 };

typedef struct {
    snug_context *context;
    target_kind kind;
    activation_mode activations;
    runtime_kind runtime;
    uint64_t sizes[FIT_MAX_FILES];
    const char *size_labels[FIT_MAX_FILES]; /* "4GB", "4bpw", "Q4_K_M": they tell several files' names apart */
    const preset *likes[FIT_MAX_FILES];     /* whose size each file takes, or NULL */
    const char *like_paths[FIT_MAX_FILES];  /* the same for a GGUF */
    size_t file_count;
    imatrix_record matrix_record; /* in the presets' headers, and so in their sizes */
    preset_file baselines[FIT_MAX_FILES];
    size_t baseline_count;
    machine_budget machine;
    gate_rule rule;
    speed_goal *speed;
} fit_target;

/* Before the model is opened: at most one target. */
bool target_choose(snug_context *context, const snug_fit_options *options, fit_target *out);
/* The rest of it. For a machine that holds the original, it may set `types`. Call budget_free on `machine` whatever the
 * outcome. */
bool target_read(pool *memory, snug_fit_options *options, const model_file *model, fit_target *self);
/* Its part for a target of sizes. Those of presets are left at 0, ... */
bool target_read_sizes(pool *memory, const snug_fit_options *options, uint64_t parameters, fit_target *self);
/* ... until `matrix_record` is set. */
bool target_size_presets(pool *memory, const model_file *model, bool with_baselines, fit_target *self);

uint64_t target_bytes(const fit_target *self, size_t file);
/* Chooses types for a file of this many bytes in all; or for the machine, if that is the target. */
bool target_allocate(const fit_target *self, uint64_t bytes, plan *choices);
/* Sets `speed`, for the choice that target_allocate made with these `bytes`. */
bool target_describe_speed(const fit_target *self, uint64_t bytes, const plan *choices, json_t *into);
