/* The buffers that libllama would allocate for a model, from its header alone. libllama builds the model and its
 * worst-case graph without allocating them, and logs what it would take. It logs weights and caches only in total, so
 * snug shares those among the devices as libllama does. */
#pragma once

#include "engine/buffer_log.h"
#include "format/model_file.h"

enum { MAX_LAYERS = 512 };

typedef struct {
    pool memory;
    const model_file *model;
    model_tensor *tensors; /* the model's, in the types to be sized */
    int64_t layers, width, vocabulary, training_context, experts, experts_used;
    bool has_foreign_types; /* ik_llama.cpp's, which libllama sees as standard ones */
    int descriptor;         /* of the stand-in that libllama reads */
    char path[32];
} engine_sizer;

/* One tensor in one buffer. */
typedef struct {
    size_t tensor;
    int device;
    bool is_lookup;    /* only rows of it are read */
    bool is_tied_head; /* the embedding a second time */
    bool is_shared;    /* such a head that takes no bytes of its own */
} placed_weight;

typedef struct {
    pool memory;
    buffer_list buffers;
    placed_weight *weights;
    size_t weight_count;
    uint64_t idle_mapped_bytes;                     /* within CPU_Mapped, but copied elsewhere and never read again */
    int64_t context_length, slot_length;            /* as libllama rounds them */
    int64_t state_snapshots;                        /* further copies of recurrent state, to take back a draft */
    uint64_t kv_bytes_per_token;                    /* in layers that see the whole context */
    uint64_t window_bytes_per_token, window_length; /* in sliding-window layers, and the cells that they keep */
} engine_sizes;

/* `types` holds one for each tensor; NULL keeps the model's. Call engine_sizer_close whatever the outcome. */
bool engine_sizer_open(snug_context *context, const model_file *model, const tensor_type *types, engine_sizer *sizer);
void engine_sizer_close(engine_sizer *sizer);

/* An MTP context has no weights of its own. Call pool_free(&sizes->memory) whatever the outcome. */
bool engine_size(const engine_sizer *sizer, const engine_serving *serving, engine_sizes *sizes);
