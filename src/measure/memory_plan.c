/* With room to spare every model stays decoded. Otherwise the sides are frugal: they take turns with all that is left,
 * and each lets go of its weights and of its file's pages after use. The figures are the same either way. */
#include "measure/memory_plan.h"

#include "base/parallel.h"
#include "base/size.h"
#include "device/device.h"
#include "format/model_layout.h"
#include "kernel/divergence.h"
#include "measure/walk.h"
#include "os/host.h"

#include <math.h>
#include <string.h>
#include <strings.h>

enum {
    LIBRARY_BYTES = 48 << 20, /* code and buffers of libllama and oneDNN that are touched later */
    LEAST_REPLAY_BYTES = 4 << 20,
    LEAST_CONFIRMABLE_TOKENS = 1024,    /* after the first scored position */
    SUMMARY_BYTES = 3 * sizeof(double), /* for each position, to sort it */
    ENGINE_TILES = 3,                   /* of logits: libllama's graph, its output, and rows gathered into one */
};

/* A cap that the user gives is on the whole process; the default is on what was free beside it. */
static uint64_t already_held(const snug_context *context) {
    return context->settings.memory ? host_resident_memory() : 0;
}

static uint64_t tile_of_logits(const memory_needs *needs) {
    return TILE_POSITIONS * needs->request->rows->vocabulary * sizeof(float);
}

/* All but the models. A stored side without a head maps a tile of its logits. */
static uint64_t scoring_bytes(const snug_context *context, const memory_needs *needs) {
    uint64_t widest = 0, bytes = LIBRARY_BYTES + needs->other_bytes;
    for (size_t i = 0; i < needs->model_count; i++)
        widest = MAX(widest, (uint64_t)model_width(needs->models[i]));
    for (size_t i = 0; i < needs->stored_count; i++) {
        widest = MAX(widest, (uint64_t)needs->stored[i]->width);
        bytes += needs->stored[i]->head ? 0 : tile_of_logits(needs);
    }
    uint64_t floats =
        2 * TILE_POSITIONS * score_tokens_at_once(context) + (2 * DIVERGENCE_CHUNK + TILE_POSITIONS) * widest;
    floats = floats * parallel_workers(context) + (needs->model_count + needs->stored_count) * TILE_POSITIONS * widest;
    uint64_t parts = TILE_POSITIONS * divide_up(needs->request->rows->vocabulary, DIVERGENCE_CHUNK);
    uint64_t positions = needs->candidates ? request_positions(needs->request) : 0;
    return bytes + floats * sizeof(float) + positions * SUMMARY_BYTES +
           needs->candidates * (parts * sizeof(divergence) + positions * sizeof(position_score));
}

/* Unless a cap is given, libllama may page. */
static bool require_engine_fits(snug_context *context, uint64_t bytes) {
    return !context->settings.memory || bytes <= context->memory ||
           host_refuse_cap(context, "libllama holds whole models, so unless you leave out --engine this", bytes);
}

static uint64_t engine_scoring_bytes(const snug_context *context, const memory_needs *needs) {
    return already_held(context) + scoring_bytes(context, needs) +
           needs->model_count * ENGINE_TILES * tile_of_logits(needs);
}

/* An f16 cache of keys and values for one token. */
static uint64_t cache_bytes(const model_file *model) {
    uint64_t values = 0;
    for (const model_tensor *tensor = model->tensors; tensor < model->tensors + model->tensor_count; tensor++)
        if (strstr(tensor->name, ".attn_k") || strstr(tensor->name, ".attn_v") || strstr(tensor->name, ".attn_qkv"))
            values += tensor->shape[1];
    return values * sizeof(uint16_t);
}

/* Keys and values, and a tile's mask in two widths. Without flash attention, its scores too. */
static uint64_t attention_bytes(const model_file *model, const session_settings *settings, int64_t tile,
                                int64_t tokens) {
    const char *const types[] = {settings->cache_type_k, settings->cache_type_v};
    uint64_t cache = cache_bytes(model), matrices = 2;
    for (size_t i = 0; i < COUNT_OF(types); i++)
        cache += types[i] && strcasecmp(types[i], "f32") == 0 ? cache_bytes(model) / 2 : 0;
    if (settings->flash == FLASH_OFF)
        matrices += (uint64_t)fmin(
            fabs(model_entry_number(model_architecture_entry(model, "attention.head_count"), 0, 0)), 1024);
    return round_up(tokens, 256) * (cache + matrices * tile * sizeof(float));
}

/* It maps each file whole, and without BLAS repacks the weights beside it. */
static uint64_t engine_bytes(const snug_context *context, const memory_needs *needs, const model_arithmetic *how) {
    uint64_t bytes = engine_scoring_bytes(context, needs);
    for (size_t i = 0; i < needs->model_count; i++)
        bytes += needs->models[i]->bytes * (how->activations == ACTIVATIONS_Q8 ? 2 : 1) +
                 attention_bytes(needs->models[i], &how->session, TILE_POSITIONS, longest_row(needs->request->rows));
    return bytes;
}

/* For side_to_confirm with lent weights, beside the tensor that it reads. */
static uint64_t confirming_bytes(const memory_needs *needs, const model_arithmetic *how, int64_t tokens) {
    uint64_t bytes = 0;
    for (size_t i = 0; needs->candidates && i < MIN(needs->model_count, 2); i++)
        bytes += ENGINE_TILES * CONFIRMING_TILE_POSITIONS * needs->request->rows->vocabulary * sizeof(float) +
                 attention_bytes(needs->models[i], &how->session, CONFIRMING_TILE_POSITIONS, tokens);
    return bytes;
}

bool memory_check_engine(snug_context *context, const memory_needs *needs) {
    return require_engine_fits(context, engine_scoring_bytes(context, needs));
}

/* The most that any of the models needs for one block and one row. Asking takes a moment, so it is left to the replay
 * where rows are short and nothing is capped. */
static bool find_least_for_replay(snug_context *context, const memory_needs *needs, uint64_t *least) {
    const panel *rows = needs->request->rows;
    *least = LEAST_REPLAY_BYTES;
    for (size_t i = 0; i < needs->model_count && (context->settings.memory || longest_row(rows) > 1024); i++) {
        uint64_t bytes = 0;
        if (!replay_least_memory(context, needs->models[i], &(replay_job){.rows = rows->rows, .count = rows->count},
                                 &bytes))
            return fail_within(context, "%s", needs->models[i]->paths[0]);
        *least = MAX(*least, bytes);
    }
    return true;
}

/* A batch grows with the cap, by an eighth of it at most, so this settles quickly. */
static uint64_t cap_with_batch(const snug_context *context, const memory_needs *needs, uint64_t token_bytes,
                               uint64_t bytes) {
    uint64_t cap = bytes;
    for (int round = 0; round < 4; round++)
        cap = bytes + walk_batch_bytes(context, needs->request, token_bytes, cap);
    return cap;
}

uint64_t memory_of_scoring(const snug_context *context, const memory_needs *needs, uint64_t replay_bytes) {
    uint64_t mapped_tensor = 0, token_bytes = 0;
    for (size_t i = 0; i < needs->model_count; i++) {
        mapped_tensor = MAX(mapped_tensor, model_largest_tensor_bytes(needs->models[i]));
        token_bytes += model_width(needs->models[i]) * sizeof(float);
    }
    uint64_t confirming = confirming_bytes(needs, &(model_arithmetic){0}, longest_row(needs->request->rows));
    return cap_with_batch(context, needs, token_bytes,
                          scoring_bytes(context, needs) + mapped_tensor + confirming + replay_bytes);
}

bool memory_plan(snug_context *context, const memory_needs *needs, model_arithmetic *how) {
    uint64_t least = 0, heads = 0, largest_model = 0, mapped_tensor = 0, token_bytes = 0;
    /* First, so that its driver counts as held. */
    if (!how->engine && !(device_start(context) && find_least_for_replay(context, needs, &least)))
        return false;
    for (size_t i = 0; i < needs->stored_count; i++)
        heads += needs->stored[i]->head ? needs->stored[i]->head->weight.bytes : 0;
    for (size_t i = 0; i < needs->model_count; i++) {
        const model_file *model = needs->models[i];
        largest_model = MAX(largest_model, model->bytes + model_parameters(model) * sizeof(float));
        mapped_tensor = MAX(mapped_tensor, model_largest_tensor_bytes(model));
        token_bytes += model_width(model) * sizeof(float);
    }
    uint64_t base = already_held(context) + scoring_bytes(context, needs) + mapped_tensor;
    uint64_t batch = walk_batch_bytes(context, needs->request, token_bytes, context->memory);
    int64_t longest = longest_row(needs->request->rows);
    uint64_t confirming = confirming_bytes(needs, how, longest);
    if (!how->engine && base + batch + confirming + least > context->memory) {
        how->cap_for_whole_rows = cap_with_batch(context, needs, token_bytes, base + confirming + least);
        how->confirmable_tokens = MIN(longest, needs->request->from + LEAST_CONFIRMABLE_TOKENS);
        confirming = confirming_bytes(needs, how, how->confirmable_tokens);
    }
    uint64_t left = context->memory - MIN(base + batch + confirming, context->memory);
    how->frugal =
        heads + needs->model_count * MAX(largest_model, least) > left / 2 || (how->engine && context->settings.memory);
    how->memory = how->frugal ? left : (left - heads) / MAX(needs->model_count, 1);
    for (size_t i = 0; i < needs->stored_count; i++)
        needs->stored[i]->frugal = how->frugal;
    if (how->engine)
        return require_engine_fits(context, engine_bytes(context, needs, how));
    return left >= least || host_refuse_cap(context, "scoring these rows",
                                            cap_with_batch(context, needs, token_bytes, base + confirming + least));
}
