#include "format/preset.h"

#include <math.h>

/* Bits for Llama 3.1 8B, from llama.cpp's own table. */
static const preset PRESETS[] = {
    {"IQ1_S", 24, 2.00},  {"IQ1_M", 31, 2.15},  {"IQ2_XXS", 19, 2.38}, {"IQ2_XS", 20, 2.59}, {"IQ2_S", 28, 2.74},
    {"IQ2_M", 29, 2.93},  {"Q2_K", 10, 3.16},   {"IQ3_XXS", 23, 3.25}, {"IQ3_XS", 22, 3.50}, {"IQ3_S", 26, 3.66},
    {"IQ3_M", 27, 3.76},  {"Q3_K_M", 12, 4.00}, {"Q3_K_L", 13, 4.30},  {"IQ4_XS", 30, 4.46}, {"Q4_K_S", 14, 4.67},
    {"Q4_K_M", 15, 4.89}, {"Q5_K_S", 16, 5.57}, {"Q5_K_M", 17, 5.70},  {"Q6_K", 18, 6.56},   {"Q8_0", 7, 8.50},
    {"BF16", 32, 16},     {"F32", 0, 32},
};

const preset *preset_nearest(double bits_per_weight) {
    const preset *nearest = PRESETS;
    for (size_t i = 1; i < COUNT_OF(PRESETS); i++)
        if (fabs(PRESETS[i].bits_per_weight - bits_per_weight) < fabs(nearest->bits_per_weight - bits_per_weight))
            nearest = &PRESETS[i];
    return nearest;
}
