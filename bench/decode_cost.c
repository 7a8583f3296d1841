/* The time that the linked ggml's CPU kernels take over a weight of each type, against Q4_K: the source of the costs in
 * src/types/table.c. Weights stay in the cache, so this is arithmetic alone. Build against a native llama.cpp,
 * or preload its libggml-cpu: conda-forge's has no AVX2 kernels. */
#include "base/random.h"
#include "os/cpu_back_end.h"

#include <stdio.h>
#include <time.h>

enum { COLUMNS = 4096, ROWS = 8, REPEATS = 16, TRIALS = 300 };

typedef struct {
    _Alignas(64) uint8_t weights[ROWS * COLUMNS * sizeof(float)];
    _Alignas(64) uint8_t input[COLUMNS * sizeof(float)];
    double best_seconds;
} subject;

static double thread_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

static bool is_weight_type(int type) {
    return ggml_blck_size(type) && cpu_back_end_find()->traits(type)->vec_dot &&
           (ggml_get_type_traits(type)->to_float || type == GGML_TYPE_F32);
}

static void prepare(int type, subject *item) {
    static float values[ROWS * COLUMNS], importance[COLUMNS];
    uint64_t random = 1;
    for (int i = 0; i < ROWS * COLUMNS; i++) {
        values[i] = (float)random_normal(&random);
        importance[i % COLUMNS] = 1;
    }
    ggml_quantize_chunk(type, values, item->weights, 0, ROWS, COLUMNS, importance);
    const cpu_back_end *cpu = cpu_back_end_find();
    cpu->traits(cpu->traits(type)->vec_dot_type)->from_float(values, item->input, COLUMNS);
    item->best_seconds = INFINITY;
}

static void try_once(int type, subject *item) {
    ggml_vec_dot_t dot = cpu_back_end_find()->traits(type)->vec_dot;
    size_t row_bytes = ggml_row_size(type, COLUMNS);
    float product = 0;
    double started = thread_seconds();
    for (int i = 0; i < REPEATS * ROWS; i++)
        dot(COLUMNS, &product, 0, item->weights + i % ROWS * row_bytes, 0, item->input, 0, 1);
    item->best_seconds = fmin(item->best_seconds, thread_seconds() - started);
}

int main(void) {
    static subject subjects[GGML_TYPE_COUNT];
    cpu_back_end_find()->start();
    for (int type = 0; type < GGML_TYPE_COUNT; type++)
        if (is_weight_type(type))
            prepare(type, &subjects[type]);
    for (int trial = 0; trial < TRIALS; trial++)
        for (int type = 0; type < GGML_TYPE_COUNT; type++)
            if (is_weight_type(type))
                try_once(type, &subjects[type]);
    for (int type = 0; type < GGML_TYPE_COUNT; type++)
        if (is_weight_type(type))
            printf("%-8s %5.2f of Q4_K, %5.1f billion weights a second\n", ggml_type_name(type),
                   subjects[type].best_seconds / subjects[GGML_TYPE_Q4_K].best_seconds,
                   1e-9 * REPEATS * ROWS * COLUMNS / subjects[type].best_seconds);
    return 0;
}
