/* Each slot works on one prompt, and takes the next as soon as its reply ends. */
#include "engine/generation.h"

#include "base/size.h"
#include "engine/ik/tools.h"
#include "engine/session_sequences.h"
#include "engine/sizes.h"
#include "os/host.h"

#include <math.h>
#include <string.h>

enum {
    MOST_SLOTS = 16,
    BATCH_FOR_A_SLOT = 32,
    MOST_BATCH = 256,
    ROOMY_CACHE_TOKENS = 32768, /* each token attends over the whole cache, so long prompts get fewer slots */
};

typedef struct {
    const generation_prompt *prompt; /* NULL while it is idle */
    generated_reply *reply;
    int32_t *tokens; /* the prompt's, then the reply's */
    int64_t length, decoded;
    int32_t output; /* its place in the batch, or -1 if no logits are due */
} slot;

typedef struct {
    pool *memory;
    const tokenizer *words;
    const generation_job *job;
    generated_reply *replies;
    session_shape shape;
    session *live;
    slot slots[MOST_SLOTS];
    size_t started, finished;
} generator;

static session_shape shape_for(int64_t slots, int64_t longest, int64_t batch) {
    return (session_shape){slots, round_up(slots * longest, 256), MAX(batch, BATCH_FOR_A_SLOT)};
}

/* What libllama allocates beside the weights. */
static bool size_buffers(const engine_sizer *sizer, const session_settings *settings, session_shape shape,
                         uint64_t *bytes) {
    snug_context *context = sizer->memory.context;
    engine_serving serving = {.context_length = shape.cached_tokens,
                              .slots = shape.sequences,
                              .batch = shape.batch,
                              .micro_batch = shape.batch,
                              .flash_attention = settings->flash,
                              .kv_unified = true,
                              .swa_full = true};
    engine_sizes sizes = {0};
    bool ok = engine_parse_cache_type(context, "--cache-type-k", settings->cache_type_k, &serving.cache_type_k) &&
              engine_parse_cache_type(context, "--cache-type-v", settings->cache_type_v, &serving.cache_type_v) &&
              engine_size(sizer, &serving, &sizes);
    *bytes = 0;
    for (size_t i = 0; ok && i < sizes.buffers.count; i++)
        *bytes += sizes.buffers.items[i].kind == BUFFER_MODEL ? 0 : sizes.buffers.items[i].bytes;
    pool_free(&sizes.memory);
    return ok;
}

/* Loaded whole, a model is mapped and repacked beside that. */
static bool plan(generator *self, const model_file *model, int64_t longest, session_settings *settings) {
    snug_context *context = self->memory->context;
    host_trim_memory();
    uint64_t left = host_memory_left(context), bytes = 0;
    settings->lends_weights = !settings->gpu_layers && (settings->lends_weights || 3 * model->bytes > left);
    settings->blas &= !settings->lends_weights;
    uint64_t weights = settings->lends_weights ? model_largest_tensor_bytes(model)
                       : settings->gpu_layers  ? 0
                                               : 2 * model->bytes;
    int64_t slots = MAX(MIN(MIN((int64_t)self->job->count, MOST_SLOTS), ROOMY_CACHE_TOKENS / longest), 1);
    engine_sizer sizer;
    bool ok = engine_sizer_open(context, model, NULL, &sizer);
    for (int64_t batch = MOST_BATCH; ok; slots = divide_up(slots, 2), batch /= 2) {
        self->shape = shape_for(slots, longest, batch);
        ok = size_buffers(&sizer, settings, self->shape, &bytes);
        if (weights + bytes <= left || (slots == 1 && batch <= BATCH_FOR_A_SLOT))
            break;
    }
    engine_sizer_close(&sizer);
    /* Unless a cap is given, libllama may page. */
    return ok && (!context->settings.memory || host_require_memory(context, "generating replies", weights + bytes));
}

/* Prompts often start alike, and what the slot has decoded of that start stays. A recurrent state cannot go back. */
static void start_next_prompt(generator *self, slot *place) {
    llama_memory_t cache = llama_get_memory(session_state(self->live));
    llama_seq_id sequence = (llama_seq_id)(place - self->slots);
    place->reply = &self->replies[self->started];
    place->prompt = &self->job->prompts[self->started++];
    token_row prompt = place->prompt->tokens;
    int64_t kept = 0;
    while (kept < MIN(place->decoded, prompt.length - 1) && place->tokens[kept] == prompt.tokens[kept])
        kept++;
    if (!kept || !llama_memory_seq_rm(cache, sequence, (llama_pos)kept, -1)) {
        llama_memory_seq_rm(cache, sequence, -1, -1);
        kept = 0;
    }
    memcpy(place->tokens, prompt.tokens, prompt.length * sizeof *prompt.tokens);
    place->length = prompt.length;
    place->decoded = kept;
}

static void add_to_batch(generator *self, slot *place, struct llama_batch *batch) {
    while (place->decoded < place->length && batch->n_tokens < self->shape.batch) {
        int32_t at = batch->n_tokens++;
        batch->token[at] = place->tokens[place->decoded];
        batch->pos[at] = (llama_pos)place->decoded++;
        batch->n_seq_id[at] = 1;
        batch->seq_id[at][0] = (llama_seq_id)(place - self->slots);
        batch->logits[at] = (int8_t)(place->decoded == place->length);
        place->output = batch->logits[at] ? at : -1;
    }
}

static bool finish_reply(generator *self, slot *place, bool stopped) {
    int64_t first = place->prompt->tokens.length, count = place->length - first;
    text spelled = {0};
    tokenizer_decode(self->words, place->tokens + first, count, &spelled);
    bool ok = !spelled.failed || fail_out_of_memory(self->memory->context);
    if (ok)
        *place->reply =
            (generated_reply){{pool_copy(self->memory, place->tokens + first, count * sizeof(int32_t)), count},
                              pool_string(self->memory, spelled.bytes, spelled.length),
                              spelled.length,
                              stopped};
    text_free(&spelled);
    place->prompt = NULL;
    self->finished++;
    return ok && !self->memory->failed;
}

static bool take_likeliest(generator *self, slot *place) {
    const float *logits = llama_get_logits_ith(session_state(self->live), place->output);
    if (!logits)
        return fail(self->memory->context, "llama.cpp gives no logits for this model");
    int32_t best = 0;
    bool has_nan = false;
    for (int32_t id = 0, count = (int32_t)session_vocabulary(self->live); id < count; id++) {
        best = logits[id] > logits[best] ? id : best;
        has_nan |= isnan(logits[id]);
    }
    if (has_nan || !isfinite(logits[best]))
        return fail_as(self->memory->context, ERROR_NOT_FINITE, "its logits are not finite as it generates");
    if (tokenizer_ends_generation(self->words, best))
        return finish_reply(self, place, true);
    place->tokens[place->length++] = best;
    token_row reply = {place->tokens + place->prompt->tokens.length, place->length - place->prompt->tokens.length};
    bool is_over =
        reply.length == place->prompt->most_tokens || (self->job->is_hopeless && self->job->is_hopeless(reply));
    return !is_over || finish_reply(self, place, false);
}

static bool step(generator *self, struct llama_batch batch) {
    slot *end = self->slots + self->shape.sequences;
    batch.n_tokens = 0;
    for (slot *place = self->slots; place < end; place++) {
        place->output = -1;
        if (!place->prompt && self->started < self->job->count)
            start_next_prompt(self, place);
        /* Replies go first, so that no long prompt holds them up. */
        if (place->prompt && place->length - place->decoded == 1)
            add_to_batch(self, place, &batch);
    }
    for (slot *place = self->slots; place < end; place++)
        if (place->prompt)
            add_to_batch(self, place, &batch);
    bool ok = session_decode(self->live, batch);
    for (slot *place = self->slots; ok && place < end; place++)
        ok = place->output < 0 || take_likeliest(self, place);
    return ok && context_progress(self->memory->context, self->job->phase ? self->job->phase : "generating",
                                  (double)self->finished / (double)self->job->count);
}

static bool run(generator *self, const model_file *model) {
    pool scratch = {.context = self->memory->context};
    session_settings settings = self->job->settings;
    int64_t longest = 1;
    for (size_t i = 0; i < self->job->count; i++)
        longest = MAX(longest, self->job->prompts[i].tokens.length + self->job->prompts[i].most_tokens);
    if (!plan(self, model, longest, &settings) ||
        !(self->live = session_open_sequences(scratch.context, model, &settings, self->shape)))
        return false;
    for (int64_t i = 0; i < self->shape.sequences; i++)
        self->slots[i].tokens = POOL_ARRAY(&scratch, int32_t, longest);
    struct llama_batch batch = llama_batch_init((int32_t)self->shape.batch, 0, 1);
    bool ok = !scratch.failed;
    while (ok && self->finished < self->job->count)
        ok = step(self, batch);
    llama_batch_free(batch);
    session_close(self->live);
    pool_free(&scratch);
    return ok;
}

generated_reply *generate_replies(pool *memory, const model_file *model, const tokenizer *words,
                                  const generation_job *job) {
    if (model->runtime == RUNTIME_IK)
        return ik_generate_replies(memory, model, words, job);
    generator self = {memory, words, job, .replies = POOL_ARRAY(memory, generated_reply, job->count)};
    bool ok = self.replies && (!job->count || run(&self, model) || fail_within(memory->context, "%s", model->paths[0]));
    return ok ? self.replies : NULL;
}
