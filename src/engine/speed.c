#include "engine/speed.h"

#include "base/random.h"
#include "engine/serving_parameters.h"
#include "os/host.h"

#include <stdlib.h>

struct engine_timer {
    pool memory;
    struct llama_model *model;
    struct llama_context *state;
    int32_t *tokens; /* one for each position; a repeated token would always reach the same experts */
    int64_t depth;
};

static bool start(engine_timer *timer, const char *path, const engine_serving *serving, int threads) {
    snug_context *context = timer->memory.context;
    struct llama_model_params parameters = serving_model_parameters(&timer->memory, serving);
    timer->tokens = POOL_ARRAY(&timer->memory, int32_t, serving->context_length);
    if (timer->memory.failed || !(timer->model = engine_load_model(context, path, parameters)) ||
        !(timer->state = engine_new_context(context, timer->model, serving_context_parameters(serving))))
        return false;
    llama_set_n_threads(timer->state, threads, threads);
    uint64_t random = 0, vocabulary = llama_vocab_n_tokens(llama_model_get_vocab(timer->model));
    for (int64_t i = 0; i < serving->context_length; i++)
        timer->tokens[i] = (int32_t)random_below(&random, vocabulary);
    return llama_get_memory(timer->state) || fail(context, "%s does not generate text", path);
}

engine_timer *engine_timer_open(snug_context *context, const char *path, const engine_serving *serving, int threads) {
    engine_timer *timer = calloc(1, sizeof *timer);
    if (!timer)
        return fail_null_out_of_memory(context);
    timer->memory.context = context;
    if (start(timer, path, serving, threads))
        return timer;
    engine_timer_close(timer);
    return NULL;
}

void engine_timer_close(engine_timer *timer) {
    if (!timer)
        return;
    llama_free(timer->state);
    llama_model_free(timer->model);
    pool_free(&timer->memory);
    free(timer);
}

static bool time_decodes(engine_timer *timer, int64_t count, int64_t batch, double *seconds) {
    double started = host_seconds();
    for (int64_t done = 0; done < count; done += batch)
        if (!engine_decode(timer->memory.context, timer->state, timer->tokens, timer->depth + done,
                           MIN(batch, count - done), false))
            return false;
    *seconds = host_seconds() - started;
    return true;
}

/* Recurrent state cannot step back, so it is saved first. */
bool engine_time_generation(engine_timer *timer, int64_t count, double *seconds) {
    const llama_state_seq_flags partial = LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY;
    pool memory = {.context = timer->memory.context};
    bool saves = timer->depth && (llama_model_is_recurrent(timer->model) || llama_model_is_hybrid(timer->model));
    size_t size = saves ? llama_state_seq_get_size_ext(timer->state, 0, partial) : 0;
    uint8_t *saved = saves ? pool_alloc(&memory, size, 1) : NULL;
    if (saved)
        size = llama_state_seq_get_data_ext(timer->state, saved, size, 0, partial);
    bool ok = !memory.failed && time_decodes(timer, count, 1, seconds);
    if (ok && saved)
        llama_state_seq_set_data_ext(timer->state, saved, size, 0, partial);
    ok = ok && (llama_memory_seq_rm(llama_get_memory(timer->state), 0, (llama_pos)timer->depth, -1) ||
                fail(memory.context, "llama.cpp cannot take generated tokens back from this model's cache"));
    pool_free(&memory);
    return ok;
}

bool engine_time_prompt(engine_timer *timer, int64_t count, double *seconds) {
    bool ok = time_decodes(timer, count, llama_n_batch(timer->state), seconds);
    timer->depth += count;
    return ok;
}

void engine_timer_rewind(engine_timer *timer) {
    llama_memory_clear(llama_get_memory(timer->state), false);
    timer->depth = 0;
}
