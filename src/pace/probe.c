/* This machine's arithmetic and memory, from a few hundredths of a second of each on all threads at once. The linked
 * ggml is not timed, since the llama.cpp that will serve the file may be another build. */
#include "base/parallel.h"
#include "kernel/dense.h"
#include "os/host.h"
#include "pace/pace.h"

#include <math.h>
#include <string.h>

enum { SIDE = 256, TASKS = 4, TRIES = 32, LINE = 64, PIECE = 1 << 20, MOST_PIECES = 256 };
/* Multiplications in a second, in this probe, of the core that timed the kernels. Arm counts as AVX2. */
static const double AVX2_RATE = 50e9, AVX512_RATE = 100e9;

typedef struct {
    snug_context *context;
    float *squares; /* two for each worker */
    uint8_t *pieces;
    int64_t piece_count, first_piece;
} probe;

cpu_family cpu_family_of_host(void) {
    return host_runs(CPU_NEON) ? FAMILY_ARM : host_runs(CPU_AVX512) ? FAMILY_AVX512 : FAMILY_AVX2;
}

static bool multiply(void *user, int64_t index, int worker) {
    (void)index;
    const probe *self = user;
    float *square = self->squares + (size_t)worker * 2 * SIDE * SIDE;
    return dense_product(self->context, (matrix_product){SIDE, SIDE, SIDE, plain(square, SIDE), plain(square, SIDE),
                                                         square + SIDE * SIDE, .c_stride = SIDE});
}

/* Writing gives each page memory of its own. */
static bool fill_piece(void *user, int64_t index, int worker) {
    (void)worker;
    memset(((const probe *)user)->pieces + index * PIECE, 1, PIECE);
    return true;
}

static bool read_piece(void *user, int64_t index, int worker) {
    (void)worker;
    const probe *self = user;
    const volatile uint8_t *piece = self->pieces + (self->first_piece + index) % self->piece_count * PIECE;
    for (int at = 0; at < PIECE; at += LINE)
        (void)piece[at];
    return true;
}

/* Tries are short, so that some meet no other program. Each reads on from the last, past what the caches hold. */
static bool time_tasks(probe *self, parallel_task *task, double *per_second) {
    int64_t count = (int64_t)parallel_workers(self->context) * TASKS;
    double least = INFINITY;
    for (int i = 0; i < TRIES; i++, self->first_piece += count) {
        double started = host_seconds();
        if (!parallel_for(self->context, count, task, self))
            return false;
        least = fmin(least, host_seconds() - started);
    }
    *per_second = (double)count / fmax(least, 1e-7);
    return true;
}

bool processor_probe(snug_context *context, uint64_t bytes, processor *out) {
    pool memory = {.context = context};
    int workers = parallel_workers(context);
    int64_t pieces = (int64_t)MAX(MIN(MIN(bytes, host_memory_left(context) / 2) / PIECE, MOST_PIECES), 1);
    probe self = {context, POOL_ARRAY(&memory, float, (uint64_t)workers * 2 * SIDE * SIDE),
                  pool_alloc(&memory, pieces, PIECE), .piece_count = pieces};
    double products = 0, pieces_read = 0;
    bool ok = !memory.failed && time_tasks(&self, multiply, &products) &&
              parallel_for(context, pieces, fill_piece, &self) && time_tasks(&self, read_piece, &pieces_read);
    cpu_family family = cpu_family_of_host();
    *out = (processor){family, products * SIDE * SIDE * SIDE / (family == FAMILY_AVX512 ? AVX512_RATE : AVX2_RATE),
                       pieces_read * PIECE};
    pool_free(&memory);
    return ok;
}
