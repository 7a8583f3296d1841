/* Which buffer each weight lands in. Private to this folder. */
#pragma once

#include "engine/sizes.h"

typedef struct {
    int layer_devices[MAX_LAYERS + 1]; /* the head's follows the last block's */
    bool *loaded;                      /* for each tensor */
} weight_layout;

/* Fills the sizes' weights, model buffers and idle_mapped_bytes. */
bool sizes_place_weights(const engine_sizer *sizer, const engine_serving *serving, const weight_layout *layout,
                         engine_sizes *sizes);
/* The type in which libllama sees a tensor. */
int sizes_standard_type(const model_tensor *tensor);
