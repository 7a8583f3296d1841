/* The model's weights expanded or on the device, as many at a time as the stages ask for.
 * Private to this folder. */
#pragma once

#include "device/device.h"
#include "graph/graph.h"
#include "replay/replay.h"

typedef struct {
    pool memory;
    const model_tensor *source; /* the model's tensor, or what stands in for it */
    expanded_weight expanded;   /* without data until loaded */
    uint64_t key;               /* of the source's values, on the device */
    bool is_on_device;          /* in place of that data */
    bool is_streamed;           /* the same: each expert is read as a row needs it */
    bool is_borrowed;           /* `source` lies in a caller's memory, and not in a mapped file */
} weight_slot;

typedef struct {
    const model_file *model;
    weight_slot *slots;   /* one for each of the model's tensors */
    bool streams_experts; /* from the next load on */
    bool serves_a_card;   /* the same: only then do weights go to the device */
} weight_cache;

bool weights_start(pool *memory, const model_file *model, weight_cache *cache);
void weights_free(weight_cache *cache);
void weights_substitute(weight_cache *cache, const model_tensor *tensor, const model_tensor *replacement);

static inline weight_slot *weights_slot(const weight_cache *cache, const model_tensor *tensor) {
    return &cache->slots[tensor - cache->model->tensors];
}

/* What the nodes from `first` to before `end` need, expanded. */
uint64_t weights_bytes(const graph *built, int first, int end, product_needs needs);
/* How much of that streaming the experts saves, and what it takes for each row under way. */
typedef struct {
    uint64_t saved, of_lane;
} streaming_bytes;
streaming_bytes weights_streaming_bytes(const graph *built, int first, int end, product_needs needs);
/* What they need of the device. */
uint64_t weights_device_bytes(const weight_cache *cache, const graph *built, int first, int end, product_needs needs);
/* Loads those. Without `keep_others`, it frees every other weight first. */
bool weights_load(weight_cache *cache, const graph *built, int first, int end, product_needs needs, bool keep_others);
