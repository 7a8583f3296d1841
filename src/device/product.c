/* Products with a weight, slab by slab. */
#include "device/state.h"

/* Keeps the shapes few, and away from the kernels for single tokens. */
enum { VECTOR_STEP = 16 };
enum { SHORTEST_SPAN = 256, LONGEST_SPAN = 2048, LEAST_SPANS = 4 };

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

static device_weight weight_number(const device_product *work, int64_t index) {
    return index ? work->beside[index - 1] : work->weight;
}

static int64_t depth_of(const device_product *work, int64_t index) {
    return work->backwards ? work->rows : weight_number(work, index).tensor->shape[0];
}

static term *vectors_of(device *self, const trip *job, int64_t first, int64_t depth) {
    const device_product *work = job->work;
    if (work->turns_in)
        return term_turned(self, term_given_rows(self, job->count, depth, depth,
                                                 work->x + first * work->x_stride + job->first, work->x_stride));
    return term_given_rows(self, depth, job->count, round_up(job->count, VECTOR_STEP),
                           work->x + job->first * work->x_stride + first, work->x_stride);
}

static bool make_trip(device *self, void *user) {
    const trip *job = user;
    const device_product *work = job->work;
    for (int64_t i = 0; i <= work->beside_count; i++)
        if (!device_hold(self, weight_number(work, i), work->first_row, work->rows))
            return false;
    device_count_as(self, TRAFFIC_PRODUCTS);
    term *out = NULL;
    for (int64_t i = 0, done = 0; i <= work->beside_count; done += depth_of(work, i++)) {
        split x = split_vectors(self, vectors_of(self, job, done, depth_of(work, i)),
                                device_parts(self, work->weight.approximate));
        term *part = term_weight_product(self, weight_number(work, i), work->first_row, work->rows, x, work->backwards);
        out = out ? ggml_add(device_terms(self), out, part) : part;
    }
    out = term_part(self, out, 1, 0, job->count);
    term_take(self, work->turns_out ? term_turned(self, out) : out,
              work->out + job->first * (work->turns_out ? 1 : work->out_stride), work->out_stride, work->accumulate);
    return device_commit(self);
}

int64_t device_span(const snug_context *context, int64_t size, bool approximate) {
    if (!device_multiplies(context, approximate))
        return 0;
    int64_t span = LONGEST_SPAN;
    while (span > SHORTEST_SPAN && span * span > context->device->slab_floats)
        span /= 2;
    uint64_t bytes = size * size * sizeof(ggml_fp16_t) * (approximate ? 1 : 2);
    return size >= LEAST_SPANS * span && device_suits(context->device, bytes) ? span : 0;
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
