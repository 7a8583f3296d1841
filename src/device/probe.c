/* Before a device is trusted with a kind of work, it does a little of it, on numbers that f16 could not hold: vectors
 * far too large and too small, and outliers that dwarf the elements which decide the result. */
#include "base/random.h"
#include "device/state.h"

#include <math.h>
#include <string.h>

enum { SIDE = 128, VECTORS = 64 };

/* Of an error, over the root of the summed squares of the terms. A product through f16 or tf32 errs by about 1e-3,
 * and one through bf16 by 1e-2. */
static const double TOLERANCES[WORK_KINDS] = {3e-5, 3e-2, 1e-1};
static const char *const NAMES[WORK_KINDS] = {"exact products", "calibration's products", "calibration's sums"};

typedef struct {
    float weights[SIDE][SIDE], x[VECTORS][SIDE], out[SIDE][SIDE];
} trial;

static void fill(trial *numbers, bool with_extremes) {
    static const float sizes[] = {1, 1e5F, 1e-12F};
    uint64_t seed = 1;
    for (int i = 0; i < SIDE; i++)
        for (int j = 0; j < SIDE; j++)
            numbers->weights[i][j] = (float)(random_uniform(&seed) - 0.5) * (i && j ? 1e-3F : 1e-7F);
    for (int i = 0; i < VECTORS; i++)
        for (int j = 0; j < SIDE; j++)
            numbers->x[i][j] = (float)(random_uniform(&seed) - 0.5) * (j ? 1 : 1e4F) * sizes[with_extremes ? i % 3 : 1];
    memset(numbers->out, 0, sizeof numbers->out);
}

static void note_error(double *worst, float value, const float *a, const float *b, int a_step, int b_step, int count) {
    double sum = 0, squares = 0;
    for (int k = 0; k < count; k++) {
        double part = (double)a[k * a_step] * b[k * b_step];
        sum += part;
        squares += part * part;
    }
    double error = fabs(value - sum) / sqrt(squares);
    *worst = isnan(error) ? INFINITY : fmax(*worst, error);
}

static bool try_products(snug_context *context, trial *numbers, bool approximate, double *worst) {
    model_tensor tensor = {"probe",
                           tensor_type_of(GGML_TYPE_F32),
                           2,
                           {SIDE, SIDE, 1, 1},
                           sizeof numbers->weights,
                           (const uint8_t *)numbers->weights};
    device_product work = {{&tensor, device_new_key(context), approximate},
                           .rows = SIDE,
                           .vectors = VECTORS,
                           .x = (const float *)numbers->x,
                           .x_stride = SIDE,
                           .out = (float *)numbers->out,
                           .out_stride = SIDE};
    fill(numbers, true);
    for (int backwards = 0; backwards < 2; backwards++) {
        work.backwards = backwards;
        if (!device_multiply(context, &work))
            return false;
        for (int i = 0; i < VECTORS; i++) {
            const float *matrix = (const float *)numbers->weights;
            for (int j = 1; j < SIDE; j++)
                note_error(worst, numbers->out[i][j], numbers->x[i], matrix + j * (backwards ? 1 : SIDE), 1,
                           backwards ? SIDE : 1, SIDE);
        }
    }
    return true;
}

static bool try_sums(snug_context *context, trial *numbers, double *worst) {
    const float *x = (const float *)numbers->x;
    /* Or the CPU would pass the test in its place. */
    if (!device_holds_sums(context, SIDE, 1))
        return fail_as(context, ERROR_OUT_OF_MEMORY, "device %s has no room for any; raise --device-memory",
                       context->device->name);
    fill(numbers, false);
    for (int half = 0; half < 2; half++)
        if (!device_add_gram(context, x + half * VECTORS / 2 * SIDE, NULL, VECTORS / 2, SIDE, (float *)numbers->out))
            return false;
    if (!device_collect_sums(context))
        return false;
    for (int i = 0; i < SIDE; i++)
        for (int j = 0; j <= i; j++)
            note_error(worst, numbers->out[i][j], x + i, x + j, SIDE, SIDE, VECTORS);
    return true;
}

static bool try_work(device *self, trial *numbers, device_work kind) {
    snug_context *context = self->context;
    double worst = 0;
    self->does[kind] = true;
    bool ran = kind == WORK_SUMS ? try_sums(context, numbers, &worst)
                                 : try_products(context, numbers, kind == WORK_APPROXIMATE, &worst);
    device_empty(context);
    if (self->is_lost || !context_running(context))
        return false;
    if (kind == WORK_EXACT)
        self->probe_error = ran ? worst : NAN;
    self->does[kind] =
        ran && (worst < TOLERANCES[kind] || fail(context, "on device %s they err by %.1e", self->name, worst));
    if (!self->does[kind])
        context_note(context, "The CPU keeps %s: %s.", NAMES[kind], context->error);
    context_forget_error(context);
    return true;
}

bool device_probe(device *self) {
    pool memory = {.context = self->context};
    trial *numbers = POOL_ARRAY(&memory, trial, 1);
    bool ok = numbers;
    for (int kind = 0; ok && kind < WORK_KINDS; kind++)
        ok = try_work(self, numbers, kind);
    memset(&self->done, 0, sizeof self->done);
    pool_free(&memory);
    return ok;
}
