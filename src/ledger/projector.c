/* A multimodal projector's memory. llama.cpp cannot size its graph without loading it, so that part is estimated. */
#include "ledger/ledger.h"

#include <math.h>
#include <stdio.h>

/* An encoder for images of any size starts with 46 by 46 tokens, each merged from several patches. */
enum { STARTING_TOKENS_ACROSS = 46, AUDIO_POSITIONS = 1500 };

uint64_t projector_weight_bytes(const model_file *projector) {
    uint64_t bytes = 0;
    for (size_t i = 0; i < projector->tensor_count; i++)
        bytes += projector->tensors[i].bytes;
    return bytes;
}

static double number_of(const model_file *projector, const char *encoder, const char *name, double absent) {
    char key[96];
    snprintf(key, sizeof key, "clip.%s.%s", encoder, name);
    return fmin(fmax(model_entry_number(model_find_entry(projector, key), 0, absent), 0), 1e5);
}

/* The floats that are alive at the widest point of one block. */
static double encoder_floats(const model_file *projector, const char *encoder, double positions, bool flash_attention) {
    double scores = flash_attention ? 0 : positions * number_of(projector, encoder, "attention.head_count", 0);
    return positions * (4 * number_of(projector, encoder, "embedding_length", 0) +
                        2 * number_of(projector, encoder, "feed_forward_length", 0) + scores);
}

uint64_t projector_work_bytes(const model_file *projector, bool flash_attention) {
    double patch = fmax(number_of(projector, "vision", "patch_size", 14), 1);
    double across = fmax(number_of(projector, "vision", "image_size", 0) / patch,
                         STARTING_TOKENS_ACROSS * number_of(projector, "vision", "spatial_merge_size", 0));
    double pixels = 3 * across * patch * across * patch;
    double floats = 2 * pixels + encoder_floats(projector, "vision", across * across, flash_attention) +
                    encoder_floats(projector, "audio", AUDIO_POSITIONS, flash_attention);
    return (uint64_t)fmin(sizeof(float) * floats, 1e15);
}
