/* What a fused attention holds beside its inputs. */
#pragma once

#include "engine/mask.h"
#include "graph/op.h"

enum { ATTENTION_QUERY, ATTENTION_KEY, ATTENTION_VALUE, ATTENTION_MASK, ATTENTION_SINKS };

/* Its op_params. A score is scale · q·k, or with a cap, cap · tanh(scale · q·k). */
typedef struct {
    float scale, cap;
    float max_bias; /* of ALiBi; 0 without */
    mask_rule mask; /* where it has no mask among its inputs */
} attention_settings;

/* Its output is followed by the log of each softmax's divisor, for the reverse rule. */
static inline uint64_t attention_extra_bytes(const struct ggml_tensor *out) {
    return out->ne[1] * out->ne[2] * sizeof(float);
}

/* What it needs of the general scratch. */
int64_t attention_scratch_floats(const struct ggml_tensor *out, const struct ggml_tensor *key, bool reverses,
                                 int workers);
