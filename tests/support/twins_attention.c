/* Tiles of every height, and products with every kind of remainder. */
#include "twins.h"

#include "base/random.h"
#include "kernel/attention.h"

#include <stdio.h>
#include <string.h>

enum { MULTIPLY, MULTIPLY_TRANSPOSED, TRANSPOSE, CAP, WEIGH, WEIGH_REVERSE, CASES };
enum { MOST_KEYS = TWIN_LONGEST / TILE_QUERIES, TRIALS = 24 };

static bool describe(int which, twin_case *out) {
    static const char *const names[CASES] = {"tile product", "tile product, across", "transpose", "cap",
                                             "weigh",        "weigh_reverse"};
    if (which >= CASES)
        return false;
    *out = (twin_case){.trials = TRIALS, .tolerance = 2e-5, .floor = 1};
    snprintf(out->name, sizeof out->name, "%s", names[which]);
    return true;
}

static void prepare(int which, int trial, twin_data *data) {
    uint64_t seed = trial;
    data->length = TILE_QUERIES * (trial == 0 ? MOST_KEYS : trial);
    for (int i = 0; i < TWIN_ARRAYS; i++)
        for (int j = 0; j < TWIN_LONGEST + TWIN_GUARD; j++)
            data->arrays[i][j] =
                (float)((which < CAP ? 2 : 12) * (random_uniform(&seed) - 0.5) * random_uniform(&seed));
    if (which >= WEIGH)
        data->arrays[0][3] = -INFINITY;
    /* Tops that no score reaches. */
    for (int j = 0; which == WEIGH && j < TILE_QUERIES / 2; j++)
        data->arrays[2][j] = 7;
}

static void run(int which, cpu_level level, twin_data *data) {
    const attention_kernels *kernels = KERNELS(attention_kernels, level);
    float *out = data->arrays[0], *a = data->arrays[1], *b = data->arrays[2];
    int64_t keys = data->length / TILE_QUERIES, columns = TILE_QUERIES - keys % 4 * TILE_COLUMN_STEP;
    running_softmax so_far;
    switch (which) {
    case MULTIPLY:
        kernels->multiply(&(tile_product){keys, columns, MOST_KEYS, a, MOST_KEYS, 1, b, out, false});
        break;
    case MULTIPLY_TRANSPOSED:
        kernels->multiply(&(tile_product){keys, columns, keys, a, 1, MOST_KEYS, b, out, true});
        break;
    case TRANSPOSE:
        kernels->transpose(&(tile_transposition){keys, columns, a, TILE_QUERIES, out, MOST_KEYS, 0.5F, keys % 8 == 0});
        break;
    case CAP:
        kernels->cap(out, a, 30, keys);
        break;
    case WEIGH:
        memcpy(&so_far, b, sizeof so_far);
        kernels->weigh(out, keys, &so_far, a, 5);
        memcpy(b, &so_far, sizeof so_far);
        break;
    default:
        kernels->weigh_reverse(out, a, keys, b, b + TILE_QUERIES);
    }
}

static int results(int which, const twin_data *data, double *out) {
    (void)which;
    int count = 0;
    for (int i = 0; i < 3; i++)
        for (int j = 0; j < TWIN_LONGEST + TWIN_GUARD; j++)
            out[count++] = data->arrays[i][j];
    return count;
}

const twin_family ATTENTION_TWINS = {describe, prepare, run, results};
