/* How fast the device and the CPU multiply. Each is timed for a few hundredths of a second. */
#include "device/state.h"
#include "kernel/packed.h"
#include "os/host.h"

#include <math.h>

enum { FIRST_SIDE = 128, LAST_SIDE = 2048, VECTORS_PER_SIDE = 2, MOST_REPEATS = 64 };
/* The next trial is at most eight times as long. */
static const double LONG_ENOUGH = 0.008;

static bool time_cpu(snug_context *context, product_precision precision, double *per_second) {
    enum { SIDE = 384, TRIES = 8 };
    pool memory = {.context = context};
    float *values = POOL_ARRAY(&memory, float, 2 * SIDE * SIDE);
    bool ok = values;
    for (int i = 0; ok && i < SIDE * SIDE; i++)
        values[i] = 1;
    double least = INFINITY;
    for (int i = 0; ok && i < TRIES; i++) {
        double started = host_seconds();
        ok = multiply_at(context, precision,
                         (matrix_product){SIDE, SIDE, SIDE, plain(values, SIDE), transposed(values, SIDE),
                                          values + SIDE * SIDE, .c_stride = SIDE});
        least = fmin(least, host_seconds() - started);
    }
    *per_second = 2.0 * SIDE * SIDE * SIDE / fmax(least, 1e-6) * MIN(context->threads, host_cores());
    pool_free(&memory);
    return ok;
}

bool cpu_speeds(snug_context *context, product_speeds *out) {
    return time_cpu(context, PRECISION_FULL, &out->exact) && time_cpu(context, PRECISION_ROUGH, &out->approximate);
}

typedef struct {
    bool approximate;
    int64_t side, repeats;
} trial;

static term *filled(device *self, int64_t columns, int64_t rows) {
    return ggml_fill(device_terms(self), ggml_new_tensor_2d(device_terms(self), GGML_TYPE_F32, columns, rows), 1);
}

/* As in a stage: nothing crosses the bus, and each product scales its own vectors. */
static bool multiply(device *self, void *user) {
    const trial *job = user;
    split_parts parts = device_parts(self, job->approximate);
    split weight = split_matrices(self, filled(self, job->side, job->side), parts);
    term *vectors = filled(self, job->side, VECTORS_PER_SIDE * job->side);
    for (int64_t i = 0; i < job->repeats; i++)
        term_effect(self, term_product(self, weight, split_vectors(self, vectors, parts)));
    return true;
}

/* The first run of each size allocates, and may compile a kernel. */
static bool time_device(device *self, bool approximate, double *per_second) {
    trial job = {approximate, FIRST_SIDE, 1};
    for (;;) {
        if (!device_run(self, multiply, &job))
            return false;
        double started = host_seconds();
        if (!device_run(self, multiply, &job))
            return false;
        double seconds = fmax(host_seconds() - started, 1e-6);
        *per_second = 2.0 * VECTORS_PER_SIDE * pow((double)job.side, 3) * (double)job.repeats / seconds;
        if (seconds > LONG_ENOUGH || job.repeats == MOST_REPEATS)
            return true;
        if (job.side < LAST_SIDE && 4 * VECTORS_PER_SIDE * job.side * job.side <= self->slab_floats)
            job.side *= 2;
        else
            job.repeats *= 4;
    }
}

bool device_speeds(snug_context *context, product_speeds *out) {
    device *self = context->device;
    *out = (product_speeds){0};
    if (!self)
        return true;
    if (!self->is_timed) {
        device_counts before = self->done;
        self->is_timed = (!self->does[WORK_EXACT] || time_device(self, false, &self->speeds.exact)) &&
                         (!self->does[WORK_APPROXIMATE] || time_device(self, true, &self->speeds.approximate));
        self->done = before;
    }
    *out = self->speeds;
    return self->is_timed;
}
