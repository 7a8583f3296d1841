/* Copies the graph that libllama builds as it decodes on a stand-in. Private to this folder. */
#pragma once

#include "engine/graph_capture.h"
#include "engine/stand_in.h"

/* A model's stand-in, and tokens in a pattern that no other input holds, by which they are known. */
typedef struct {
    const model_file *model;
    struct llama_model *loaded;
    const int32_t *tokens; /* for the whole row, and one more */
} stand_in_row;

typedef struct {
    captured_node *nodes;
    int count;
} recording;

/* Of `length` tokens from position `first` on, with nothing before them. */
bool record_row(pool *memory, const stand_in_row *from, int64_t first, int64_t length, recording *out);
/* Of two tokens from `position` on, with only those at 0 and at `position` − 1 before them. */
bool record_far_tokens(pool *memory, const stand_in_row *from, int64_t position, recording *out);
