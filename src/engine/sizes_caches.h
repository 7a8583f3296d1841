/* The caches and states that libllama logs as it starts a context, and their share of each device. Private to this
 * folder. */
#pragma once

#include "engine/sizes_weights.h"

typedef struct {
    buffer_kind kind; /* BUFFER_KV or BUFFER_RECURRENT */
    bool is_window;
    double bytes, cells, streams;
    double cells_for_a_slot; /* before padding; 0 where it is not logged */
    bool has_layer[MAX_LAYERS];
} logged_cache;

typedef struct {
    buffer_list buffers;
    logged_cache *caches;
    size_t cache_count;
    int64_t context_length, slot_length, state_snapshots;
} context_log;

/* Sizes are logged to 0.01 MiB, which over this many cells gives the bytes of one exactly. */
enum { PROBE_CELLS = 16384 };

/* Refuses a log with a buffer that it cannot size. */
bool context_log_read(pool *memory, const text *log, context_log *out);
bool context_log_needs_probe(const context_log *log);
uint64_t context_log_state_bytes(const context_log *log);

/* `probe` is the log of a context with PROBE_CELLS, or `real` itself. */
bool sizes_add_caches(const engine_sizer *sizer, const engine_serving *serving, const weight_layout *layout,
                      const context_log *real, const context_log *probe, engine_sizes *sizes);
bool sizes_refuse_log(snug_context *context);
