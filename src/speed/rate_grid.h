/* One model under one set of flags, timed over depth as llama-sweep-bench does: at each depth, decode single tokens,
 * drop them, and read one more prompt. */
#pragma once

#include "engine/speed.h"
#include "ledger/settings.h"
#include "speed/bench.h"

/* Both sides of a comparison share it. */
typedef struct {
    int64_t prompt_tokens, generated_tokens, row_count;
} rate_grid_shape;

typedef struct {
    double prefill_seconds, decode_seconds; /* summed over the passes */
    load_state load;
} rate_grid_row;

typedef struct {
    pool memory;
    model_file model;
    server_settings settings;
    int threads;
    engine_timer *timer; /* while it is loaded */
    double load_seconds, first_call_seconds;
    rate_grid_row *rows;
    int64_t passes;
} rate_grid;

/* Refuses what could not run, from the header. Call rate_grid_close whatever the outcome. */
bool rate_grid_open(snug_context *context, const char *path, const snug_serving *given, int threads, rate_grid *grid);
void rate_grid_close(rate_grid *grid);

/* Loads the model if need be, and adds one pass to its rows. `pass` takes that pass's sums. It is `turn` of `turns`. */
bool rate_grid_pass(rate_grid *grid, rate_grid_shape shape, int64_t turn, int64_t turns, rate_grid_row *pass);
void rate_grid_unload(rate_grid *grid);

/* An item of the result's `sides`, but for its hash. */
json_t *rate_grid_describe(rate_grid *grid, rate_grid_shape shape);
