#include "engine/sizes_caches.h"

#include "engine/serving_parameters.h"

#include <math.h>
#include <string.h>

bool sizes_refuse_log(snug_context *context) {
    return fail(context, "llama.cpp %s logs its buffers in a way that snug cannot read", snug_llama_version());
}

typedef struct {
    pool *memory;
    context_log *out;
    logged_cache next; /* what is known of the cache that is being logged */
    bool awaits_size, follows_state;
} cache_reader;

static bool finish_cache(cache_reader *self, buffer_kind kind) {
    context_log *out = self->out;
    if (!(out->caches = pool_grow(self->memory, out->caches, out->cache_count, sizeof *out->caches)))
        return false;
    self->next.kind = kind;
    out->caches[out->cache_count++] = self->next;
    self->next = (logged_cache){0};
    return true;
}

/* A state is really allocated, and logs one buffer for each device. A KV cache is not, and logs its buffers as empty.
 */
static bool read_buffer(cache_reader *self, const engine_buffer *buffer, const char *line) {
    bool continues = self->follows_state;
    self->follows_state = buffer->kind == BUFFER_RECURRENT;
    self->awaits_size |= buffer->kind == BUFFER_KV;
    if (buffer->kind == BUFFER_OTHER && !buffer->bytes)
        return fail(self->memory->context, "llama.cpp %s has a kind of buffer that snug cannot size: %s",
                    snug_llama_version(), line);
    if (buffer->kind != BUFFER_RECURRENT)
        return true;
    if (!continues && !finish_cache(self, BUFFER_RECURRENT))
        return false;
    self->out->caches[self->out->cache_count - 1].bytes += (double)buffer->bytes;
    return true;
}

/* A cache logs its layers, then its buffers, and then its size. */
static bool read_line(cache_reader *self, const char *line) {
    engine_buffer buffer;
    if (buffer_parse_line(line, &buffer)) {
        buffer_read_line(&self->out->buffers, line);
        return read_buffer(self, &buffer, line);
    }
    logged_cache *cache = &self->next;
    double number = 0;
    self->follows_state = false;
    cache->is_window |= strstr(line, " SWA KV cache") != NULL;
    log_number(line, "KV cache, size", &cache->cells_for_a_slot);
    if (strstr(line, ": dev = ") && log_number(line, " layer", &number) && number >= 0 && number < MAX_LAYERS)
        cache->has_layer[(int)number] = true;
    if (!strstr(line, "seqs), K (") || !log_number(line, ": size", &number) ||
        !log_number(line, "MiB (", &cache->cells) || !log_number(line, "/", &cache->streams))
        return true;
    cache->bytes = number * MEBIBYTE;
    self->awaits_size = false;
    return finish_cache(self, BUFFER_KV);
}

bool context_log_read(pool *memory, const text *log, context_log *out) {
    cache_reader self = {.memory = memory, .out = out};
    for (log_reader reader = log_read_text(log); log_next_line(&reader);)
        if (!read_line(&self, reader.line))
            return false;
    return (out->buffers.count && !out->buffers.is_overfull && !self.awaits_size) || sizes_refuse_log(memory->context);
}

static double all_cells(const logged_cache *cache) {
    return cache->cells * cache->streams;
}

bool context_log_needs_probe(const context_log *log) {
    for (size_t i = 0; i < log->cache_count; i++)
        if (log->caches[i].kind == BUFFER_KV && all_cells(&log->caches[i]) < PROBE_CELLS)
            return true;
    return false;
}

uint64_t context_log_state_bytes(const context_log *log) {
    uint64_t bytes = 0;
    for (size_t i = 0; i < log->cache_count; i++)
        bytes += log->caches[i].kind == BUFFER_RECURRENT ? (uint64_t)log->caches[i].bytes : 0;
    return bytes;
}

/* Layers share a cache by their numbers of KV heads, where the header gives one for each. */
static bool share_among_devices(const engine_sizer *sizer, const engine_serving *serving, const weight_layout *layout,
                                const logged_cache *cache, engine_sizes *sizes) {
    const model_entry *heads =
        cache->kind == BUFFER_KV ? model_architecture_entry(sizer->model, "attention.head_count_kv") : NULL;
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
            buffer_named(&sizes->buffers, cache->kind, engine_device_name(serving, device))->bytes +=
                (uint64_t)llround(cache->bytes * shares[device] / total);
    return total > 0 || cache->bytes == 0 || sizes_refuse_log(sizes->memory.context);
}

/* A compressed cache has one cell for several tokens. */
static void count_cells(logged_cache *cache, const logged_cache *probed, engine_sizes *sizes) {
    const logged_cache *larger = all_cells(probed) > all_cells(cache) ? probed : cache;
    double per_cell = round(larger->bytes / MAX(all_cells(larger), 1));
    cache->bytes = per_cell * all_cells(cache);
    if (cache->is_window) {
        sizes->window_bytes_per_token += (uint64_t)per_cell;
        sizes->window_length = (uint64_t)cache->cells;
    } else {
        double cells_per_token = cache->cells_for_a_slot ? cache->cells_for_a_slot / (double)sizes->slot_length : 1;
        sizes->kv_bytes_per_token += (uint64_t)ceil(per_cell * fmin(cells_per_token, 1));
    }
}

bool sizes_add_caches(const engine_sizer *sizer, const engine_serving *serving, const weight_layout *layout,
                      const context_log *real, const context_log *probe, engine_sizes *sizes) {
    if (real->cache_count != probe->cache_count)
        return sizes_refuse_log(sizes->memory.context);
    for (size_t i = 0; i < real->cache_count; i++) {
        logged_cache cache = real->caches[i];
        if (cache.kind == BUFFER_KV)
            count_cells(&cache, &probe->caches[i], sizes);
        if (!share_among_devices(sizer, serving, layout, &cache, sizes))
            return false;
    }
    return true;
}
