/* Running sums of xᵀx, in panels that end at the diagonal. Each comes back once, unless it must make way in between; it
 * then returns as it left, so that the bits are the same. */
#include "device/state.h"
#include "kernel/packed.h"

#include <string.h>

enum { LEAST_SIZE = 64, MOST_PANEL_ROWS = 2048 };

/* A sum of squares with nothing on its diagonal has nothing beside it. */
static bool is_blank(const slab *sums) {
    for (int64_t row = 0; row < sums->rows; row++)
        if (slab_home_row(sums, row)[sums->first_row + row] != 0)
            return false;
    return true;
}

static bool fetch_sums(device *self, slab *sums) {
    int64_t length = slab_row_length(sums);
    uint64_t bytes = sums->rows * length * sizeof(float);
    if (slab_find(self, sums))
        return true;
    if (!slab_add(self, sums, bytes))
        return false;
    if (is_blank(sums)) {
        ggml_backend_buffer_clear(sums->buffer, 0);
        return true;
    }
    float *staged = device_reserve_staging(self, bytes);
    if (!staged) {
        slab_drop_newest(self);
        return false;
    }
    for (int64_t row = 0; row < sums->rows; row++)
        memcpy(staged + row * length, slab_home_row(sums, row), length * sizeof *staged);
    device_write(self, sums->buffer, 0, staged, bytes, TRAFFIC_SUMS);
    return true;
}

/* Both operands are rounded alike, which keeps the sum positive semidefinite. Beside bf16, ggml rounds the right one.
 */
bool term_add_gram(device *self, term *vectors, float *gram) {
    int64_t size = vectors->ne[0], step = MIN(slab_rows(self, size), MOST_PANEL_ROWS);
    term *features = term_turned(self, vectors);
    split left = split_matrices(self, features, device_parts(self, true)), right = left;
    right.high = left.unit ? ggml_cast(device_terms(self), left.high, GGML_TYPE_F32) : features;
    for (int64_t row = 0; row < size; row += step) {
        slab sums = {WORK_SUMS, (uintptr_t)gram, row, MIN(step, size - row), .home = gram, .size = size};
        int64_t end = slab_row_length(&sums);
        if (!fetch_sums(self, &sums))
            return false;
        term_add_to(self,
                    term_product(self, split_part(self, left, 1, 0, end), split_part(self, right, 1, row, sums.rows)),
                    matrix_in(self, sums.buffer, 0, GGML_TYPE_F32, sums.rows, end));
    }
    return true;
}

bool device_holds_sums(const snug_context *context, int64_t size, int64_t matrices) {
    const device *self = context->device;
    return self && self->does[WORK_SUMS] && device_suits(self, matrices * size * size / 2 * sizeof(float));
}

typedef struct {
    const float *x;
    int64_t count, size;
    float *gram;
} addition;

static bool add_in_one_trip(device *self, void *user) {
    const addition *job = user;
    device_count_as(self, TRAFFIC_PRODUCTS);
    term *x = term_given_rows(self, job->size, job->count, round_up(job->count, DEVICE_ROW_STEP), job->x, job->size);
    return term_add_gram(self, x, job->gram) && device_commit(self);
}

static bool add_in_trips(snug_context *context, const float *x, int64_t count, int64_t size, float *gram) {
    for (int64_t done = 0, most = trip_vectors(context->device, size); done < count; done += most)
        if (!device_run(context->device, add_in_one_trip,
                        &(addition){x + done * size, MIN(most, count - done), size, gram}))
            return false;
    return true;
}

bool device_add_gram(snug_context *context, const float *x, const float *factors, int64_t count, int64_t size,
                     float *gram) {
    return size < LEAST_SIZE || !device_holds_sums(context, size, 1)
               ? add_rough_gram(context, x, factors, count, size, gram)
               : add_scaled_gram(context, add_in_trips, x, factors, count, size, gram);
}
