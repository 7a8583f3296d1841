/* What the user asked the file to fit, and the allocation that meets it. */
#pragma once

#include "allocate/plan.h"
#include "gate/rules/rule.h"

typedef enum { TARGET_SIZES, TARGET_MACHINE, TARGET_RULE, TARGET_RECIPE } target_kind;

enum { FIT_MAX_FILES = 16, FIT_MOST_TRIALS = 8 };

typedef struct {
    snug_context *context;
    target_kind kind;
    activation_mode activations;
    uint64_t sizes[FIT_MAX_FILES];
    const char *size_labels[FIT_MAX_FILES]; /* as the user wrote them, where there are several */
    size_t file_count;
    machine_budget machine;
    gate_rule rule;
} fit_target;

/* Before the model is opened: at most one target. */
bool target_choose(snug_context *context, const snug_fit_options *options, fit_target *out);
/* The rest of it. Call budget_free on `machine` whatever the outcome. */
bool target_read(pool *memory, const snug_fit_options *options, const model_file *model, fit_target *self);
bool target_read_bits_per_weight(pool *memory, const char *list, uint64_t parameters, fit_target *self);

uint64_t target_bytes(const fit_target *self, size_t file);
/* Chooses types for a file of this many bytes in all; or for the machine, if that is the target. */
bool target_allocate(const fit_target *self, uint64_t bytes, plan *choices);
