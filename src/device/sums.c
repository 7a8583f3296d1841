/* Running sums of xᵀx. Each goes up once and comes back once, unless it must make way in between; it then returns as it
 * left, so that the bits are the same. */
#include "base/size.h"
#include "device/state.h"
#include "kernel/packed.h"
#include "kernel/rows.h"

#include <math.h>
#include <string.h>

enum { LEAST_SIZE = 64 };
/* Its square must be a normal number. */
static const float LEAST_UNIT = 0x1p-60F;

typedef struct {
    const float *staged;
    int64_t tokens, size;
    float unit;
    float *gram;
} addition;

static bool fetch_sums(device *self, slab *sums) {
    int64_t length = slab_row_length(sums), count = sums->rows * length;
    if (slab_find(self, sums))
        return true;
    if (!slab_add(self, sums, count * sizeof(float)))
        return false;
    float *staged = device_reserve_staging(self, &self->staging, count);
    if (!staged) {
        slab_drop_newest(self);
        return false;
    }
    for (int64_t row = 0; row < sums->rows; row++)
        memcpy(staged + row * length, slab_home_row(sums, row), length * sizeof *staged);
    device_write(sums->buffer, staged, count, &self->done.sum_bytes);
    return true;
}

/* A row for each of x's columns. The f16 copy lies behind the f32 one. */
static struct ggml_tensor *features(device *self, const addition *job, enum ggml_type type, int64_t first,
                                    int64_t end) {
    int64_t start = type == GGML_TYPE_F16 ? 2 * job->size * job->tokens : 0;
    return matrix_in(self, self->activations, start + first * job->tokens, type, end - first, job->tokens);
}

/* Both operands are rounded alike, which keeps the sum positive semidefinite. */
static bool turn_over(device *self, const addition *job) {
    struct ggml_context *all = self->tensors;
    device_graph_begin(self);
    struct ggml_tensor *x = matrix_in(self, self->activations, 0, GGML_TYPE_F32, job->tokens, job->size);
    struct ggml_tensor *rounded =
        ggml_cpy(all, ggml_cont(all, ggml_transpose(all, x)), features(self, job, GGML_TYPE_F16, 0, job->size));
    device_graph_add(self, ggml_cpy(all, rounded, features(self, job, GGML_TYPE_F32, 0, job->size)));
    return device_graph_finish(self);
}

static bool add_to_slab(device *self, const addition *job, const slab *sums) {
    int64_t end = slab_row_length(sums);
    device_graph_begin(self);
    struct ggml_tensor *product = device_graph_product(self, features(self, job, GGML_TYPE_F16, 0, end),
                                                       features(self, job, GGML_TYPE_F32, sums->first_row, end));
    device_graph_add(self,
                     ggml_add_inplace(self->tensors, matrix_in(self, sums->buffer, 0, GGML_TYPE_F32, sums->rows, end),
                                      ggml_scale_inplace(self->tensors, product, job->unit * job->unit)));
    return device_graph_finish(self);
}

static bool add_tokens(device *self, void *user) {
    const addition *job = user;
    int64_t count = job->tokens * job->size, step = slab_rows(self, job->size);
    if (!device_reserve(self, &self->activations, count * (sizeof(float) + sizeof(ggml_fp16_t))))
        return false;
    device_write(self->activations, job->staged, count, &self->done.activation_bytes);
    self->done.trips++;
    bool ok = turn_over(self, job);
    for (int64_t row = 0; ok && row < job->size; row += step) {
        slab sums = {WORK_SUMS,         (uintptr_t)job->gram, row, MIN(step, job->size - row),
                     .home = job->gram, .size = job->size};
        ok = fetch_sums(self, &sums) && add_to_slab(self, job, &sums);
    }
    return ok;
}

static bool add_in_one_trip(device *self, const float *x, int64_t count, int64_t size, float *gram) {
    float unit = unit_for_f16(x, count * size);
    addition job = {NULL, round_up(count, DEVICE_ROW_STEP), size, isnan(unit) ? unit : fmaxf(unit, LEAST_UNIT), gram};
    float *staged = channel_enter(self, job.tokens * size);
    if (!(job.staged = staged))
        return false;
    KERNELS(row_kernels, self->context->cpu)->scale(staged, x, 1 / job.unit, 0, count * size);
    memset(staged + count * size, 0, (job.tokens - count) * size * sizeof *staged);
    bool ok = device_run(self, add_tokens, &job);
    channel_leave(self);
    return ok;
}

bool device_add_gram(snug_context *context, const float *x, int64_t count, int64_t size, float *gram) {
    device *self = context->device;
    if (!self || !self->does[WORK_SUMS] || size < LEAST_SIZE || size % DEVICE_ROW_STEP ||
        !device_suits(self, size * size / 2 * sizeof *gram))
        return add_rough_gram(context, x, NULL, count, size, gram);
    for (int64_t done = 0, most = slab_rows(self, size); done < count; done += most)
        if (!add_in_one_trip(self, x + done * size, MIN(most, count - done), size, gram))
            return false;
    return true;
}
