#include "engine/sizes_weights.h"

#include "base/size.h"
#include "engine/serving_parameters.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

/* Sizes are logged to 0.01 MiB, which over this many cells gives the bytes of one exactly. */
enum { PROBE_CELLS = 16384, MAX_CACHES = 4 };

typedef struct {
    bool is_window;
    double bytes, cells, streams;
    bool has_layer[MAX_LAYERS];
} logged_cache;

/* What libllama logs as it starts a context. */
typedef struct {
    buffer_list buffers;
    logged_cache caches[MAX_CACHES];
    size_t cache_count;
    logged_cache recurrent;
    int64_t context_length, slot_length;
} context_log;

static log_reader read_from(const text *log) {
    return (log_reader){.next = log->bytes, .end = log->length ? log->bytes + log->length : log->bytes};
}

static void read_model_line(const engine_sizer *sizer, const engine_serving *serving, const char *line,
                            weight_layout *layout) {
    char word[GGML_MAX_NAME + 1];
    double layer = 0;
    const model_tensor *tensor = NULL;
    if (log_word(line, ": loading tensor ", word, sizeof word) && (tensor = model_find_tensor(sizer->model, word)))
        layout->loaded[tensor - sizer->model->tensors] = true;
    if (log_word(line, "assigned to device", word, sizeof word) && log_number(line, ": layer", &layer) && layer >= 0 &&
        layer <= MAX_LAYERS)
        for (int i = 0; i < serving->gpu_count; i++)
            if (strcmp(word, serving->gpus[i].name) == 0)
                layout->layer_devices[(int)layer] = i + 1;
}

static struct llama_model *load_layout(const engine_sizer *sizer, const engine_serving *serving, pool *memory,
                                       weight_layout *layout) {
    struct llama_model_params parameters = serving_model_parameters(memory, serving);
    parameters.no_alloc = true;
    engine_set_mapping(&parameters, false);
    layout->loaded = POOL_ARRAY(memory, bool, sizer->model->tensor_count);
    if (memory->failed)
        return NULL;
    text log = {0};
    engine_record_log(&log);
    struct llama_model *model = engine_load_model(memory->context, sizer->path, parameters);
    engine_record_log(NULL);
    for (log_reader reader = read_from(&log); log_next_line(&reader);)
        read_model_line(sizer, serving, reader.line, layout);
    text_free(&log);
    if (engine_gpu_is_absent(serving))
        for (int64_t layer = MAX(sizer->layers + 1 - serving->gpu_layers, 0); layer <= sizer->layers; layer++)
            layout->layer_devices[layer] = 1;
    return model;
}

/* A cache logs its layers, and then its size. */
static void read_context_line(const char *line, context_log *out) {
    if (buffer_read_line(&out->buffers, line) || out->cache_count == MAX_CACHES)
        return;
    bool is_recurrent = strstr(line, "llama_memory_recurrent");
    logged_cache *cache = is_recurrent ? &out->recurrent : &out->caches[out->cache_count];
    double number = 0;
    cache->is_window |= strstr(line, " SWA KV cache") != NULL;
    if (strstr(line, ": dev = ") && log_number(line, " layer", &number) && number >= 0 && number < MAX_LAYERS)
        cache->has_layer[(int)number] = true;
    if (strstr(line, " cells,") && log_number(line, ": size", &number)) {
        cache->bytes = number * MEBIBYTE;
        if (!is_recurrent && log_number(line, "MiB (", &cache->cells) && log_number(line, "/", &cache->streams))
            out->cache_count++;
    }
}

static bool start_context(snug_context *context, struct llama_model *model, const engine_serving *serving,
                          context_log *out) {
    text log = {0};
    engine_record_log(&log);
    struct llama_context *state = engine_new_context(context, model, serving_context_parameters(serving));
    engine_record_log(NULL);
    for (log_reader reader = read_from(&log); log_next_line(&reader);)
        read_context_line(reader.line, out);
    text_free(&log);
    if (!state)
        return false;
    out->context_length = llama_n_ctx(state);
    out->slot_length = llama_n_ctx_seq(state);
    llama_free(state);
    return true;
}

/* Layers share a cache by their numbers of KV heads, where the header gives one for each. */
static void share_among_devices(const engine_sizer *sizer, const engine_serving *serving, const weight_layout *layout,
                                const logged_cache *cache, buffer_kind kind, engine_sizes *sizes) {
    const model_entry *heads =
        kind == BUFFER_KV ? model_architecture_entry(sizer->model, "attention.head_count_kv") : NULL;
    double shares[MAX_DEVICES] = {0}, total = 0;
    for (int layer = 0; layer < sizer->layers; layer++) {
        double share = !cache->has_layer[layer]   ? 0
                       : heads && heads->is_array ? model_entry_number(heads, layer, 1)
                                                  : 1;
        shares[serving->no_kv_offload ? DEVICE_CPU : layout->layer_devices[layer]] += share;
        total += share;
    }
    for (int device = 0; device <= serving->gpu_count; device++)
        if (shares[device] > 0)
            buffer_named(&sizes->buffers, kind, engine_device_name(serving, device))->bytes +=
                (uint64_t)llround(cache->bytes * shares[device] / total);
}

static void add_caches(const engine_sizer *sizer, const engine_serving *serving, const weight_layout *layout,
                       const context_log *real, const context_log *probe, engine_sizes *sizes) {
    for (size_t i = 0; i < real->cache_count; i++) {
        logged_cache cache = real->caches[i];
        uint64_t per_token =
            (uint64_t)llround(probe->caches[i].bytes / MAX(probe->caches[i].cells * probe->caches[i].streams, 1));
        cache.bytes = (double)per_token * cache.cells * cache.streams;
        share_among_devices(sizer, serving, layout, &cache, BUFFER_KV, sizes);
        *(cache.is_window ? &sizes->window_bytes_per_token : &sizes->kv_bytes_per_token) += per_token;
        if (cache.is_window)
            sizes->window_length = (uint64_t)cache.cells;
    }
    share_among_devices(sizer, serving, layout, &real->recurrent, BUFFER_RECURRENT, sizes);
}

/* A GPU works on prompts with a copy of each matrix that lives on the CPU, one after another. */
static uint64_t largest_streamed_bytes(const engine_sizer *sizer, const engine_sizes *sizes) {
    uint64_t largest = 0;
    for (const placed_weight *weight = sizes->weights; weight < sizes->weights + sizes->weight_count; weight++)
        if (weight->device == DEVICE_CPU && !weight->is_lookup)
            largest = MAX(largest, sizer->tensors[weight->tensor].bytes);
    return largest;
}

/* The graph is the one that was sized on the CPU. The host keeps its inputs, or all of it if layers run there. */
static void estimate_absent_gpu(const engine_sizer *sizer, const engine_serving *serving, engine_sizes *sizes) {
    engine_buffer *host = buffer_named(&sizes->buffers, BUFFER_COMPUTE, "CPU");
    engine_buffer *gpu = buffer_named(&sizes->buffers, BUFFER_COMPUTE, serving->gpus[0].name);
    uint64_t tokens = MIN(MIN(serving->micro_batch, serving->batch), sizes->context_length);
    uint64_t inputs = sizeof(float) * tokens * (sizes->slot_length + sizes->window_length + 4 * sizer->width);
    gpu->bytes = host->bytes + largest_streamed_bytes(sizer, sizes);
    if (serving->gpu_layers > sizer->layers && !serving->no_kv_offload)
        host->bytes = inputs;
    gpu->estimated = host->estimated = true;
}

static bool add_buffers(const engine_sizer *sizer, const engine_serving *serving, const weight_layout *layout,
                        const context_log *real, const context_log *probe, engine_sizes *sizes) {
    if (!sizes->weight_count || real->cache_count != probe->cache_count || !real->buffers.count)
        return fail(sizes->memory.context, "llama.cpp %s logs its buffers in a way that snug cannot read",
                    snug_llama_version());
    sizes->context_length = real->context_length;
    sizes->slot_length = real->slot_length;
    add_caches(sizer, serving, layout, real, probe, sizes);
    for (const engine_buffer *logged = real->buffers.items; logged < real->buffers.items + real->buffers.count;
         logged++) {
        if (logged->kind != BUFFER_COMPUTE && logged->kind != BUFFER_OUTPUT)
            continue;
        engine_buffer *buffer = buffer_named(&sizes->buffers, logged->kind, logged->name);
        buffer->bytes = logged->bytes;
        buffer->estimated = sizer->has_foreign_types && logged->kind == BUFFER_COMPUTE;
    }
    if (engine_gpu_is_absent(serving))
        estimate_absent_gpu(sizer, serving, sizes);
    return true;
}

static bool needs_probe(const context_log *real) {
    for (size_t i = 0; i < real->cache_count; i++)
        if (real->caches[i].cells * real->caches[i].streams < PROBE_CELLS)
            return true;
    return false;
}

static bool start_probe(snug_context *context, struct llama_model *model, engine_serving probe, context_log *out) {
    probe.context_length = PROBE_CELLS;
    probe.slots = 1;
    probe.batch = probe.micro_batch = 32;
    probe.swa_full = true;
    return start_context(context, model, &probe, out);
}

/* Recurrent state is the one buffer that libllama allocates even when told not to. */
static bool check_recurrent(snug_context *context, const engine_serving *serving, const context_log *probe) {
    uint64_t bytes = (uint64_t)probe->recurrent.bytes * serving->slots;
    return bytes <= context->memory ||
           fail(context,
                "llama.cpp can size %lld slots only by allocating their %s of recurrent state, and snug has %s here",
                (long long)serving->slots, size_describe(bytes).text, size_describe(context->memory).text);
}

bool engine_size(const engine_sizer *sizer, const engine_serving *serving, engine_sizes *sizes) {
    snug_context *context = sizer->memory.context;
    *sizes = (engine_sizes){.memory = {.context = context}};
    weight_layout layout = {0};
    context_log *logs = POOL_ARRAY(&sizes->memory, context_log, 2);
    struct llama_model *model = logs ? load_layout(sizer, serving, &sizes->memory, &layout) : NULL;
    if (!model)
        return fail_within(context, "%s", sizer->model->paths[0]);

    /* The probe comes first where its one slot tells whether many could be sized. */
    bool probed = serving->slots > 4 && (llama_model_is_recurrent(model) || llama_model_is_hybrid(model));
    bool ok =
        (!probed || (start_probe(context, model, *serving, &logs[1]) && check_recurrent(context, serving, &logs[1]))) &&
        start_context(context, model, serving, &logs[0]);
    if (ok && !probed && (probed = needs_probe(&logs[0])))
        ok = start_probe(context, model, *serving, &logs[1]);
    llama_model_free(model);
    return ok && sizes_place_weights(sizer, serving, &layout, sizes) &&
           add_buffers(sizer, serving, &layout, &logs[0], &logs[probed], sizes);
}
