/* Timing libllama on one sequence of varied tokens. */
#pragma once

#include "engine/serving.h"

typedef struct engine_timer engine_timer;

/* Loads the model and starts a context with one slot. */
engine_timer *engine_timer_open(snug_context *context, const char *path, const engine_serving *serving, int threads);
/* Takes NULL. */
void engine_timer_close(engine_timer *timer);

/* Decodes `count` tokens one at a time after those held so far, and then forgets them. */
bool engine_time_generation(engine_timer *timer, int64_t count, double *seconds);
/* Decodes `count` tokens in full batches, and keeps them. */
bool engine_time_prompt(engine_timer *timer, int64_t count, double *seconds);
void engine_timer_rewind(engine_timer *timer);
