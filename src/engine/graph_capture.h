/* The compute graph that libllama builds for one row of a model, copied out without running it. */
#pragma once

#include "engine/mask.h"
#include "format/model_file.h"

/* The graph of a longer row is worked out from those of short ones. */
enum { LONGEST_RECORDED_ROW = 1024 };

typedef enum {
    NODE_COMPUTED,
    NODE_WEIGHT,
    NODE_TOKENS,
    NODE_CONSTANT, /* positions and the like: the same for every row */
    NODE_MASK,     /* a constant that is kept as its rule */
    NODE_STATE,    /* a cache, zero at the start of a row */
} node_kind;

typedef struct {
    node_kind kind;
    struct ggml_tensor tensor; /* with its pointers cleared */
    bool is_view;              /* of another tensor's memory, tensor.view_offs bytes in */
    int sources[GGML_MAX_SRC]; /* earlier nodes, or -1 */
    const model_tensor *weight;
    const void *constant;
    mask_rule mask;
} captured_node;

/* In libllama's order, which matters: a read of a cache has no edge to the write that filled it. The last node is the
 * logits. Weights' types, and any extent that spans the vocabulary, are a stand-in's and not the model's. */
captured_node *graph_capture(pool *memory, const model_file *model, int64_t row_length, int *count);
