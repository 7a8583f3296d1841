/* The kinds of side from inside, and those that read other programs' files. */
#pragma once

#include "format/base_file.h"
#include "format/logit_dump.h"
#include "measure/side.h"

/* A side whose logits are a head's product with final hidden states. */
typedef struct hidden_side hidden_side;
struct hidden_side {
    side base;
    model_head head;
    bool head_is_mapped; /* by file_map, so that its pages can be let go */
    pool of_expanded_head;
    float *tile;
    /* Copies the span's hidden states to `out`. */
    bool (*read)(hidden_side *self, position_span span, float *out);
};

/* Sets up all but `read`, on a side of side_new's. The head's bias is copied. */
bool hidden_side_start(hidden_side *self, model_head head);

side *side_from_engine(snug_context *context, const model_file *model, const panel *rows, const model_arithmetic *how);
/* The file's rows must be the panel's, but for their first tokens, in place of which the tool puts BOS. */
side *side_from_base_file(snug_context *context, const base_file *file, const panel *rows);
/* The dump's rows are the panel's. */
side *side_from_dump(snug_context *context, const logit_dump *dump, const panel *rows);
