/* libllama runs a stand-in, and each node is pointed at the model's own weights just before it is computed. So one
 * tensor is resident at a time. Private to this folder. */
#pragma once

#include "engine/stand_in.h"

typedef struct {
    snug_context *context;
    const model_file *model;
    bool failed;               /* check it after each decode */
    bool as_floats;            /* matrices are expanded, as by BLAS, so that no kernel rounds its activations */
    void *expanded;            /* a matrix as floats, or one of ik_llama.cpp's as STAND_IN_TYPE */
    struct ggml_tensor stored; /* what the expanded matrix was */
} lender;

/* A context's `cb_eval`, whose user is a lender. Free `expanded` after the last decode. */
bool lend_weights(struct ggml_tensor *node, bool asking, void *user);
