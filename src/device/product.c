/* Products with a weight, slab by slab. */
#include "device/state.h"

/* Keeps the shapes few, and away from the kernels for single tokens. */
enum { VECTOR_STEP = 16 };

term *term_weight_product(device *self, device_weight weight, int64_t first_row, int64_t rows, split vectors,
                          bool backwards) {
    struct ggml_context *all = device_terms(self);
    term *out = NULL;
    for (int64_t done = 0, count; done < rows; done += count) {
        split some = weight_rows(self, weight, first_row + done, first_row + rows);
        count = some.high->ne[1];
        if (backwards) {
            /* Turning a weight over for each use costs little beside the product, and spares a second copy. */
            some.high = term_turned(self, some.high);
            some.low = some.low ? term_turned(self, some.low) : NULL;
            term *piece = term_product(self, some, split_part(self, vectors, 0, done, count));
            out = out ? ggml_add(all, out, piece) : piece;
        } else if (count == rows) {
            out = term_product(self, some, vectors);
        } else {
            out = out ? out : ggml_new_tensor_2d(all, GGML_TYPE_F32, rows, vectors.high->ne[1]);
            term_store(self, term_product(self, some, vectors), term_part(self, out, 0, done, count));
        }
    }
    return out;
}

typedef struct {
    const device_product *work;
    int64_t first, count;
} trip;

static bool make_trip(device *self, void *user) {
    const trip *job = user;
    const device_product *work = job->work;
    if (!device_hold(self, work->weight, work->first_row, work->rows))
        return false;
    device_count_as(self, TRAFFIC_PRODUCTS);
    term *x = term_given_rows(self, work->backwards ? work->rows : work->weight.tensor->shape[0], job->count,
                              round_up(job->count, VECTOR_STEP), work->x + job->first * work->x_stride, work->x_stride);
    term *out =
        term_weight_product(self, work->weight, work->first_row, work->rows,
                            split_vectors(self, x, device_parts(self, work->weight.approximate)), work->backwards);
    term_take(self, term_part(self, out, 1, 0, job->count), work->out + job->first * work->out_stride, work->out_stride,
              work->accumulate);
    return device_commit(self);
}

int64_t trip_vectors(const device *self, int64_t length) {
    return MAX(MIN(self->slab_floats, MOST_TRIP_FLOATS) / length / DEVICE_ROW_STEP, 1) * DEVICE_ROW_STEP;
}

bool device_multiply(snug_context *context, const device_product *work) {
    int64_t most = trip_vectors(context->device, MAX(work->rows, work->weight.tensor->shape[0]));
    for (int64_t first = 0; first < work->vectors; first += most)
        if (!device_run(context->device, make_trip, &(trip){work, first, MIN(most, work->vectors - first)}))
            return false;
    return true;
}
