#include "engine/graph_capture.h"

#include "engine/graph_stretch.h"

enum { STAND_IN_VOCABULARY = 32 };

captured_node *graph_capture(pool *memory, const model_file *model, int64_t row_length, int *count) {
    int32_t *tokens = POOL_ARRAY(memory, int32_t, row_length + 1);
    if (!tokens)
        return NULL;
    for (int64_t i = 0; i <= row_length; i++)
        tokens[i] = (int32_t)((7 * i + 3) % STAND_IN_VOCABULARY);
    stand_in_row from = {model, stand_in_load(memory->context, model, STAND_IN_VOCABULARY), tokens};
    recording out = {0};
    bool ok = from.loaded && (row_length > LONGEST_RECORDED_ROW ? record_long_row(memory, &from, row_length, &out)
                                                                : record_row(memory, &from, 0, row_length, &out));
    llama_model_free(from.loaded);
    *count = out.count;
    return ok ? out.nodes : NULL;
}
