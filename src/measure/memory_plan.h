/* Dividing --memory between the scoring itself and the models that are replayed for it. */
#pragma once

#include "measure/score.h"

typedef struct {
    const score_request *request;
    const model_file *const *models; /* those still to be opened */
    size_t model_count;
    side *const *stored; /* sides that are open already */
    size_t stored_count;
    size_t candidates; /* each keeps a score for every position */
    uint64_t other_bytes;
} memory_needs;

/* Sets what concerns memory in `how`, and `frugal` in the stored sides. Refuses a cap that cannot be kept. */
bool memory_plan(snug_context *context, const memory_needs *needs, model_arithmetic *how);
/* What scoring takes beside what the process holds, if a replay takes `replay_bytes`. */
uint64_t memory_of_scoring(const snug_context *context, const memory_needs *needs, uint64_t replay_bytes);
/* libllama's buffers are known only once it has made them. */
bool memory_check_engine(snug_context *context, const memory_needs *needs);
