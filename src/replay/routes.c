#include "replay/routes.h"

#include <math.h>
#include <string.h>

bool route_log_start(pool *memory, const model_file *model, const token_row *rows, size_t count, route_log *out) {
    *out = (route_log){rows, count, 0, POOL_ARRAY(memory, uint64_t *, count)};
    for (size_t i = 0; i < model->tensor_count; i++)
        if (model->tensors[i].shape[2] > 1)
            out->layers = MAX(out->layers, model_tensor_role(model->tensors[i].name).layer + 1);
    for (size_t i = 0; out->choices && i < count; i++)
        out->choices[i] = POOL_ARRAY(memory, uint64_t, out->layers *rows[i].length);
    return !memory->failed;
}

void route_log_clear(route_log *log) {
    for (size_t i = 0; i < log->count; i++)
        memset(log->choices[i], 0, log->layers * log->rows[i].length * sizeof **log->choices);
}

uint64_t *route_log_row(const route_log *log, token_row row) {
    for (size_t i = 0; log && i < log->count; i++)
        if (log->rows[i].tokens == row.tokens && log->rows[i].length == row.length)
            return log->choices[i];
    return NULL;
}

double route_log_changed(const route_log *first, const route_log *second) {
    int64_t choices = 0, changed = 0;
    for (size_t row = 0; row < first->count; row++) {
        for (int64_t i = 0; i < first->layers * first->rows[row].length; i++) {
            uint64_t before = first->choices[row][i], after = second->choices[row][i];
            choices += before && after;
            changed += before && after && before != after;
        }
    }
    return choices ? (double)changed / (double)choices : NAN;
}
