#include "format/preset.h"

#include <math.h>
#include <strings.h>

/* Bits for Llama 3.1 8B, from llama.cpp's own table. */
static const preset PRESETS[] = {
    {"IQ1_S", 24, 2.00},  {"IQ1_M", 31, 2.15},  {"IQ2_XXS", 19, 2.38}, {"IQ2_XS", 20, 2.59}, {"IQ2_S", 28, 2.74},
    {"IQ2_M", 29, 2.93},  {"Q2_K", 10, 3.16},   {"IQ3_XXS", 23, 3.25}, {"IQ3_XS", 22, 3.50}, {"IQ3_S", 26, 3.66},
    {"IQ3_M", 27, 3.76},  {"Q3_K_M", 12, 4.00}, {"Q3_K_L", 13, 4.30},  {"IQ4_XS", 30, 4.46}, {"Q4_K_S", 14, 4.67},
    {"Q4_K_M", 15, 4.89}, {"Q5_K_S", 16, 5.57}, {"Q5_K_M", 17, 5.70},  {"Q6_K", 18, 6.56},   {"Q8_0", 7, 8.50},
    {"BF16", 32, 16},     {"F32", 0, 32},
};

/* A file takes one of these names only on request, since a name above says as much about its size. */
static const preset OTHER_PRESETS[] = {
    {"Q1_0", 40, 0},   {"Q2_0", 41, 0},      {"TQ1_0", 36, 0}, {"TQ2_0", 37, 0}, {"Q2_K_S", 21, 0},
    {"Q3_K_S", 11, 0}, {"IQ4_NL", 25, 0},    {"Q4_0", 2, 0},   {"Q4_1", 3, 0},   {"Q5_0", 8, 0},
    {"Q5_1", 9, 0},    {"MXFP4_MOE", 38, 0}, {"F16", 1, 0},
};

/* ik_llama.cpp's, at the bits of the types that they are named for. */
static const preset IK_PRESETS[] = {
    {"IQ1_KT", 156, 1.75}, {"IQ2_KS", 147, 2.19}, {"IQ2_K", 138, 2.38},  {"IQ2_KL", 155, 2.69}, {"IQ3_KS", 154, 3.19},
    {"IQ3_K", 139, 3.44},  {"IQ4_KSS", 148, 4},   {"IQ4_KS", 145, 4.25}, {"IQ4_K", 140, 4.5},   {"IQ5_KS", 150, 5.25},
    {"IQ5_K", 141, 5.5},   {"IQ6_K", 142, 6.63},  {"Q8_0", 7, 8.5},      {"BF16", 32, 16},      {"F32", 0, 32},
};

enum { PRESET_COUNT = COUNT_OF(PRESETS) + COUNT_OF(OTHER_PRESETS) };

static const preset *preset_at(size_t index) {
    return index < COUNT_OF(PRESETS) ? &PRESETS[index] : &OTHER_PRESETS[index - COUNT_OF(PRESETS)];
}

const preset *preset_named(const char *name) {
    static const char *const ALIASES[][2] = {{"Q3_K", "Q3_K_M"}, {"Q4_K", "Q4_K_M"}, {"Q5_K", "Q5_K_M"}};
    for (size_t i = 0; i < COUNT_OF(ALIASES); i++)
        name = strcasecmp(name, ALIASES[i][0]) == 0 ? ALIASES[i][1] : name;
    for (size_t i = 0; i < PRESET_COUNT; i++)
        if (strcasecmp(name, preset_at(i)->name) == 0)
            return preset_at(i);
    return NULL;
}

const char *preset_suggest(const char *name) {
    const char *names[PRESET_COUNT];
    for (size_t i = 0; i < PRESET_COUNT; i++)
        names[i] = preset_at(i)->name;
    return snug_nearest_word(name, (snug_strings){names, PRESET_COUNT});
}

const preset *preset_labels(size_t *count) {
    *count = COUNT_OF(PRESETS);
    return PRESETS;
}

const preset *preset_nearest(runtime_kind runtime, double bits_per_weight) {
    const preset *labels = runtime == RUNTIME_IK ? IK_PRESETS : PRESETS, *nearest = labels;
    for (size_t i = 1; i < (runtime == RUNTIME_IK ? COUNT_OF(IK_PRESETS) : COUNT_OF(PRESETS)); i++)
        if (fabs(labels[i].bits_per_weight - bits_per_weight) < fabs(nearest->bits_per_weight - bits_per_weight))
            nearest = &labels[i];
    return nearest;
}
