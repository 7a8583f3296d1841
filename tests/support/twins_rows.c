/* Lengths leave every kind of tail, and the values past the end count as results. */
#include "twins.h"

#include "base/random.h"
#include "kernel/rows.h"

#include <stdio.h>
#include <string.h>

enum {
    ADD,
    MULTIPLY,
    SCALE,
    ADD_SCALED,
    ADD_PRODUCT,
    DOT,
    MASKED_SOFTMAX,
    SHARP_SOFTMAX,
    SOFTMAX_REVERSE,
    SWIGLU,
    SWIGLU_REVERSE,
    TO_BF16,
    RAISE_PEAKS,
    EIGHT_BITS_IN_32,
    EIGHT_BITS_IN_256,
    CASES
};
enum { SHORT_TRIALS = 64 };

static bool describe(int which, twin_case *out) {
    static const char *const names[CASES] = {"add",
                                             "multiply",
                                             "scale",
                                             "add_scaled",
                                             "add_product",
                                             "dot",
                                             "softmax, masked",
                                             "softmax, sharp",
                                             "softmax_reverse",
                                             "swiglu",
                                             "swiglu_reverse",
                                             "to_bf16",
                                             "raise_peaks",
                                             "round_to_8_bits, 32",
                                             "round_to_8_bits, 256"};
    if (which >= CASES)
        return false;
    *out = (twin_case){.trials = SHORT_TRIALS + 8, .tolerance = which == TO_BF16 ? 0 : 1e-5, .floor = 1};
    snprintf(out->name, sizeof out->name, "%s", names[which]);
    return true;
}

static void prepare(int which, int trial, twin_data *data) {
    uint64_t seed = trial;
    data->length = trial == 0 ? TWIN_LONGEST : trial < SHORT_TRIALS ? trial : 64 * (trial - SHORT_TRIALS + 1);
    for (int i = 0; i < TWIN_ARRAYS; i++)
        for (int j = 0; j < data->length + TWIN_GUARD; j++)
            data->arrays[i][j] = (float)(12 * (random_uniform(&seed) - 0.5) * random_uniform(&seed));
    static const float extremes[CASES] = {
        [MASKED_SOFTMAX] = -INFINITY, [SWIGLU] = -200, [SWIGLU_REVERSE] = 200, [TO_BF16] = 1 + 0x1p-8F};
    if (extremes[which] != 0)
        data->arrays[1][0] = extremes[which];
    if (which == TO_BF16) /* a NaN that rounding would carry over into zero */
        memset(&data->arrays[1][1], 0xff, sizeof(float));
    if (which == SOFTMAX_REVERSE)
        row_kernels_scalar.softmax(data->arrays[1], NULL, 1, -INFINITY, data->length);
}

static void run(int which, cpu_level level, twin_data *data) {
    const row_kernels *kernels = KERNELS(row_kernels, level);
    float *out = data->arrays[0], *a = data->arrays[1], *b = data->arrays[2];
    int64_t count = data->length;
    switch (which) {
    case ADD:
        kernels->add(out, a, b, count);
        break;
    case MULTIPLY:
        kernels->multiply(out, out, b, count);
        break;
    case SCALE:
        kernels->scale(out, a, 1.5F, -2, count);
        break;
    case ADD_SCALED:
        kernels->add_scaled(out, a, -0.5F, count);
        break;
    case ADD_PRODUCT:
        kernels->add_product(out, a, b, 3, count);
        break;
    case DOT:
        out[0] = kernels->dot(a, b, count) / (float)count;
        break;
    case MASKED_SOFTMAX:
        b[0] = kernels->softmax(out, a, 0.8F, 1, count);
        break;
    case SHARP_SOFTMAX:
        b[0] = kernels->softmax(out, NULL, 30, -INFINITY, count);
        break;
    case SOFTMAX_REVERSE:
        kernels->softmax_reverse(out, a, 0.8F, count);
        break;
    case SWIGLU:
        kernels->swiglu(out, a, b, count);
        break;
    case SWIGLU_REVERSE:
        kernels->swiglu_reverse(out, data->arrays[3], data->arrays[4], a, b, count);
        break;
    case TO_BF16:
        kernels->to_bf16((uint16_t *)out, a, count);
        break;
    case RAISE_PEAKS: {
        activation_peaks peaks = {out[0], out[1]};
        kernels->raise_peaks(&peaks, a, count);
        out[0] = peaks.value;
        out[1] = peaks.block_sum;
        break;
    }
    case EIGHT_BITS_IN_32:
        kernels->round_to_8_bits(out, a, 32, count / 32 * 32);
        break;
    default:
        kernels->round_to_8_bits(out, out, 256, count / 256 * 256);
    }
}

static int results(int which, const twin_data *data, double *out) {
    int count = 0;
    for (int i = 0; i < TWIN_ARRAYS; i++)
        for (int j = 0; j < data->length + TWIN_GUARD; j++) {
            uint32_t bits;
            memcpy(&bits, &data->arrays[i][j], sizeof bits);
            out[count++] = which == TO_BF16 ? (double)bits : data->arrays[i][j];
        }
    return count;
}

const twin_family ROW_TWINS = {describe, prepare, run, results};
