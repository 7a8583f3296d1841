/* One model under one set of flags, timed over depth as llama-sweep-bench does: at each depth, decode single tokens,
 * drop them, and read one more prompt. */
#pragma once

#include "engine/speed.h"
#include "ledger/settings.h"
#include "speed/bench.h"

/* Both sides of a comparison share it. */
typedef struct {
    int64_t prompt_tokens, generated_tokens, row_count;
} sweep_shape;

typedef struct {
    double prefill_seconds, decode_seconds; /* summed over the passes */
    load_state load;
} sweep_row;

typedef struct {
    pool memory;
    model_file model;
    server_settings settings;
    int threads;
    engine_timer *timer; /* while it is loaded */
    double load_seconds, first_call_seconds;
    sweep_row *rows;
    int64_t passes;
} sweep_side;

/* Refuses what could not run, from the header. Call sweep_close whatever the outcome. */
bool sweep_open(snug_context *context, const char *path, const snug_serving *given, int threads, sweep_side *side);
void sweep_close(sweep_side *side);

/* Loads the model if need be, and adds one pass to its rows. `pass` takes that pass's sums. It is `turn` of `turns`. */
bool sweep_pass(sweep_side *side, sweep_shape shape, int64_t turn, int64_t turns, sweep_row *pass);
void sweep_unload(sweep_side *side);

/* An item of the result's `sides`, but for its hash. */
json_t *sweep_describe(sweep_side *side, sweep_shape shape);
