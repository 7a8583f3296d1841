/* A product in trips: each takes up as many vectors as the working buffers hold, meets them with every slab that they
 * need, and brings the results back. All the experts of a stack share a trip. */
#include "base/size.h"
#include "device/state.h"
#include "kernel/rows.h"

#include <string.h>

enum {
    MOST_RUNS = 64,
    VECTOR_STEP = 16, /* keeps the shapes few, and away from the kernels for single tokens */
};

/* Vectors that meet one matrix. */
typedef struct {
    int64_t first_row;
    int64_t first_vector, count; /* in the product */
    int64_t place, padded;       /* in the trip */
} vector_run;

typedef struct {
    const device_product *work;
    int64_t depth, width; /* of a vector, going in and coming out */
    vector_run runs[MOST_RUNS];
    int run_count;
    int64_t vectors;
    float *staged;
} trip;

/* Some Vulkan drivers want operands on a boundary of 256 bytes. */
enum { ALIGNED_FLOATS = 64 };

/* The activations' buffer holds the inputs, which turn into their low parts; the outputs; and the high parts. */
static int64_t outputs_at(const trip *job) {
    return job->vectors * job->depth;
}

static int64_t high_parts_at(const trip *job) {
    return job->work->weight.approximate ? 0 : round_up(job->vectors * (job->depth + job->width), ALIGNED_FLOATS);
}

static bool split_inputs(device *self, const trip *job) {
    device_graph_begin(self);
    struct ggml_tensor *whole = matrix_in(self, self->activations, 0, GGML_TYPE_F32, job->vectors, job->depth);
    struct ggml_tensor *high =
        ggml_cpy(self->tensors, ggml_cast(self->tensors, whole, GGML_TYPE_F16),
                 matrix_in(self, self->activations, high_parts_at(job), GGML_TYPE_F32, job->vectors, job->depth));
    device_graph_add(self, device_graph_low_part(self, whole, high));
    return device_graph_finish(self);
}

/* The rows of a run's matrix that lie in one slab. */
typedef struct {
    const vector_run *run;
    const slab *weights;
    int64_t first_row, rows;
} piece;

/* The run's vectors; or with `is_cut`, only their elements that go with the piece's rows. */
static struct ggml_tensor *vectors_of(device *self, piece part, int64_t start, int64_t length, bool is_cut) {
    struct ggml_tensor *all =
        matrix_in(self, self->activations, start + part.run->place * length, GGML_TYPE_F32, part.run->padded, length);
    return !is_cut || part.rows == length ? all
                                          : ggml_view_2d(self->tensors, all, part.rows, all->ne[1], all->nb[1],
                                                         (part.first_row - part.run->first_row) * sizeof(float));
}

static struct ggml_tensor *inputs_of(device *self, const trip *job, piece part, int64_t start) {
    struct ggml_tensor *inputs = vectors_of(self, part, start, job->depth, job->work->backwards);
    return ggml_is_contiguous(inputs) ? inputs : ggml_cont(self->tensors, inputs);
}

/* Turning a weight over for each use costs little beside the product, and spares a second copy. */
static struct ggml_tensor *weights_of(device *self, const trip *job, piece part, bool is_low) {
    int64_t columns = job->work->weight.tensor->shape[0];
    int64_t skipped =
        (is_low ? slab_low_part_at(part.weights, columns) : 0) + (part.first_row - part.weights->first_row) * columns;
    struct ggml_tensor *rows = matrix_in(self, part.weights->buffer, skipped, GGML_TYPE_F16, part.rows, columns);
    return job->work->backwards ? ggml_cont(self->tensors, ggml_transpose(self->tensors, rows)) : rows;
}

static void add_piece(device *self, const trip *job, piece part) {
    struct ggml_context *all = self->tensors;
    struct ggml_tensor *weights = weights_of(self, job, part, false),
                       *inputs = inputs_of(self, job, part, high_parts_at(job));
    struct ggml_tensor *sum = device_graph_product(self, weights, inputs);
    if (!job->work->weight.approximate) {
        struct ggml_tensor *rest = device_graph_product(self, weights, inputs_of(self, job, part, 0));
        if (part.weights->has_low_part)
            rest = ggml_add_inplace(all, rest, device_graph_product(self, weights_of(self, job, part, true), inputs));
        sum = ggml_add_inplace(all, sum, ggml_scale_inplace(all, rest, 1.0F / LOW_PART_SCALE));
    }
    sum = ggml_scale_inplace(all, sum, part.weights->unit);
    struct ggml_tensor *out = vectors_of(self, part, outputs_at(job), job->width, !job->work->backwards);
    bool adds = job->work->backwards && part.first_row > part.run->first_row;
    device_graph_add(self, adds ? ggml_add_inplace(all, out, sum) : ggml_cpy(all, sum, out));
}

static bool meet_slab(device *self, const trip *job, int64_t first_row, int64_t end_row) {
    slab weights = {0};
    for (const vector_run *run = job->runs; run < job->runs + job->run_count; run++) {
        int64_t first = MAX(first_row, run->first_row), end = MIN(end_row, run->first_row + job->work->rows);
        if (first >= end)
            continue;
        if (!weights.buffer) {
            if (!slab_of_weight(self, job->work->weight, first_row, &weights))
                return false;
            device_graph_begin(self);
        }
        add_piece(self, job, (piece){run, &weights, first, end - first});
    }
    return !weights.buffer || device_graph_finish(self);
}

static bool make_trip(device *self, void *user) {
    const trip *job = user;
    bool is_exact = !job->work->weight.approximate;
    int64_t floats =
        is_exact ? high_parts_at(job) + job->vectors * job->depth : job->vectors * (job->depth + job->width);
    if (!device_reserve(self, &self->activations, floats * sizeof(float)))
        return false;
    device_write(self->activations, job->staged, job->vectors * job->depth, &self->done.activation_bytes);
    if (is_exact && !split_inputs(self, job))
        return false;
    int64_t step = slab_rows(self, job->work->weight.tensor->shape[0]);
    int64_t end = job->runs[job->run_count - 1].first_row + job->work->rows;
    for (int64_t row = job->runs[0].first_row / step * step; row < end; row += step)
        if (!meet_slab(self, job, row, row + step))
            return false;
    device_read(self->activations, outputs_at(job), job->staged, job->vectors * job->width,
                &self->done.activation_bytes);
    self->done.trips++;
    return true;
}

/* Each vector has a unit of its own. One that is not finite goes up as zeros, and its unit makes its result NaN. */
static void stage_inputs(const row_kernels *kernels, const trip *job, float *units) {
    for (const vector_run *run = job->runs; run < job->runs + job->run_count; run++) {
        memset(job->staged + (run->place + run->count) * job->depth, 0,
               (run->padded - run->count) * job->depth * sizeof(float));
        for (int64_t i = 0; i < run->count; i++) {
            const float *x = job->work->x + (run->first_vector + i) * job->work->x_stride;
            float *staged = job->staged + (run->place + i) * job->depth;
            float unit = units[run->place + i] = unit_for_f16(x, job->depth);
            if (unit > 0)
                kernels->scale(staged, x, 1 / unit, 0, job->depth);
            else
                memset(staged, 0, job->depth * sizeof *staged);
        }
    }
}

static void deliver_outputs(const row_kernels *kernels, const trip *job, const float *units) {
    for (const vector_run *run = job->runs; run < job->runs + job->run_count; run++) {
        for (int64_t i = 0; i < run->count; i++) {
            float *out = job->work->out + (run->first_vector + i) * job->work->out_stride;
            const float *staged = job->staged + (run->place + i) * job->width;
            if (job->work->accumulate)
                kernels->add_scaled(out, staged, units[run->place + i], job->width);
            else
                kernels->scale(out, staged, units[run->place + i], 0, job->width);
        }
    }
}

static bool send_off(device *self, trip *job) {
    const row_kernels *kernels = KERNELS(row_kernels, self->context->cpu);
    int64_t floats = job->vectors * MAX(job->depth, job->width);
    if (!(job->staged = channel_enter(self, floats + job->vectors)))
        return false;
    stage_inputs(kernels, job, job->staged + floats);
    bool ok = device_run(self, make_trip, job);
    if (ok)
        deliver_outputs(kernels, job, job->staged + floats);
    channel_leave(self);
    job->vectors = job->run_count = 0;
    return ok;
}

bool device_multiply(snug_context *context, const device_product *work) {
    device *self = context->device;
    int64_t columns = work->weight.tensor->shape[0], vector = 0;
    trip job = {work, .depth = work->backwards ? work->rows : columns, .width = work->backwards ? columns : work->rows};
    int64_t most = slab_rows(self, MAX(job.depth, job.width));
    for (int64_t matrix = 0; matrix < work->matrices; matrix++) {
        for (int64_t left = work->counts[matrix]; left > 0;) {
            int64_t count = MIN(left, most - job.vectors), padded = round_up(count, VECTOR_STEP);
            job.runs[job.run_count++] =
                (vector_run){work->first_row + matrix * work->rows, vector, count, job.vectors, padded};
            job.vectors += padded;
            vector += count;
            left -= count;
            if ((job.vectors == most || job.run_count == MOST_RUNS) && !send_off(self, &job))
                return false;
        }
    }
    return job.run_count == 0 || send_off(self, &job);
}
