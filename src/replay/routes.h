/* Which experts each token of some rows was sent to, in each layer. */
#pragma once

#include "format/model_file.h"
#include "format/token_row.h"

typedef struct {
    const token_row *rows;
    size_t count;
    int layers;
    uint64_t **choices; /* by row, [layers × length]: a hash of the set of experts, or 0 in a dense layer */
} route_log;

bool route_log_start(pool *memory, const model_file *model, const token_row *rows, size_t count, route_log *out);
void route_log_clear(route_log *log);
/* Rows are known by where their tokens lie. NULL for another row, or without a log. */
uint64_t *route_log_row(const route_log *log, token_row row);
/* The share of the choices in both logs, one for each token and layer, that differ in any expert. NaN without any. */
double route_log_changed(const route_log *first, const route_log *second);
