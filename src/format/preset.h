/* llama-quantize's presets, by whose names model hubs and launchers list a file. */
#pragma once

#include "base/context.h"
#include "types/runtime.h"

typedef struct {
    const char *name;
    uint32_t file_type; /* the value of general.file_type */
    double bits_per_weight;
} preset;

/* The presets that label a runtime's files lie in one array, in order of size. */
const preset *preset_nearest(runtime_kind runtime, double bits_per_weight);
const preset *preset_labels(size_t *count);
/* Any that llama-quantize takes, in either case; or NULL. */
const preset *preset_named(const char *name);
/* The name that a mistyped one may stand for, or NULL. */
const char *preset_suggest(const char *name);
