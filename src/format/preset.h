/* llama-quantize's presets, by whose names model hubs and launchers list a file. */
#pragma once

#include "base/context.h"

typedef struct {
    const char *name;
    uint32_t file_type; /* the value of general.file_type */
    double bits_per_weight;
} preset;

/* Presets lie in one array, in order of size. */
const preset *preset_nearest(double bits_per_weight);
