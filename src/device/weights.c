/* Which weights go to the device, and their way up. */
#include "device/state.h"

#include <math.h>
#include <string.h>

/* Each takes terms of its own. */
enum { MOST_MATRICES = 1024 };

uint64_t device_new_key(snug_context *context) {
    return atomic_fetch_add(&context->device_keys, 1) + 1;
}

static device_work work_of(device_weight weight) {
    return weight.approximate ? WORK_APPROXIMATE : WORK_EXACT;
}

bool device_multiplies(const snug_context *context, bool approximate) {
    return context->device && context->device->does[approximate ? WORK_APPROXIMATE : WORK_EXACT];
}

uint64_t device_weight_bytes(const snug_context *context, device_weight weight) {
    const device *self = context->device;
    const model_tensor *tensor = weight.tensor;
    if (!self || !weight.key || !self->does[work_of(weight)] || !tensor_type_is_decodable(tensor->type.id))
        return 0;
    /* Vulkan wants each operand of a product to start on a boundary. */
    bool is_aligned =
        tensor->shape[0] % DEVICE_ROW_STEP == 0 && (tensor->shape[2] == 1 || tensor->shape[1] % DEVICE_ROW_STEP == 0);
    bool is_short = weight.approximate || tensor->type.id == GGML_TYPE_BF16 || tensor->type.id == GGML_TYPE_F16;
    uint64_t bytes = tensor->shape[0] * model_tensor_rows(tensor) * sizeof(ggml_fp16_t) * (is_short ? 1 : 2);
    return is_aligned && tensor->shape[2] <= MOST_MATRICES && tensor->shape[1] >= DEVICE_ROW_STEP &&
                   device_suits(self, bytes)
               ? bytes
               : 0;
}

static bool exceeds_11_bits(const float *values, int64_t count) {
    uint32_t all = 0;
#pragma omp simd reduction(| : all)
    for (int64_t i = 0; i < count; i++) {
        uint32_t bits;
        memcpy(&bits, values + i, sizeof bits);
        all |= bits;
    }
    return all & 0x1fff;
}

/* The power of two to divide by, for the largest of the values to lie just within f16's range. NaN unless finite. */
static float unit_for_f16(const float *values, int64_t count) {
    enum { TOP_EXPONENT = 15, LEAST_EXPONENT = -100 };
    /* As integers, which order magnitudes alike and put a NaN above them all. */
    int32_t top = 0;
#pragma omp simd reduction(max : top)
    for (int64_t i = 0; i < count; i++) {
        int32_t bits;
        memcpy(&bits, values + i, sizeof bits);
        top = MAX(top, bits & INT32_MAX);
    }
    float largest;
    memcpy(&largest, &top, sizeof largest);
    if (!isfinite(largest))
        return NAN;
    int exponent = 0;
    frexpf(largest, &exponent);
    return ldexpf(1, MAX(exponent, LEAST_EXPONENT) - TOP_EXPONENT);
}

static enum ggml_type slab_type(const device *self, const slab *weights) {
    return weights->kind == WORK_APPROXIMATE && self->prefers_bf16 ? GGML_TYPE_BF16 : GGML_TYPE_F16;
}

static slab slab_around(const device *self, device_weight weight, int64_t row) {
    int64_t step = slab_rows(self, weight.tensor->shape[0]), first = row / step * step;
    return (slab){work_of(weight), weight.key, first, MIN(step, model_tensor_rows(weight.tensor) - first), .unit = 1};
}

/* `values` lie in the staging, which making room on the device may use. */
static bool narrow_into_slab(device *self, slab *out, const float *values, int64_t columns) {
    struct ggml_context *all = device_terms(self);
    enum ggml_type type = slab_type(self, out);
    int64_t count = out->rows * columns, low_at = slab_low_part_at(out, columns);
    out->unit = type == GGML_TYPE_F16 ? unit_for_f16(values, count) : 1;
    out->has_low_part = out->kind == WORK_EXACT && exceeds_11_bits(values, count);
    device_traffic before = device_count_as(self, TRAFFIC_WEIGHTS);
    term *whole = ggml_scale(all, term_given(self, GGML_TYPE_F32, columns, out->rows, values), 1 / out->unit);
    if (!slab_add(self, out, (count + (out->has_low_part ? low_at : 0)) * sizeof(ggml_fp16_t)))
        return false;
    term *high = ggml_cpy(all, whole, matrix_in(self, out->buffer, 0, type, out->rows, columns));
    term_effect(self, high);
    if (out->has_low_part)
        term_store(self, term_low_part(self, whole, ggml_cast(all, high, GGML_TYPE_F32)),
                   matrix_in(self, out->buffer, low_at, type, out->rows, columns));
    bool ok = device_flush(self);
    device_count_as(self, before);
    if (!ok)
        slab_drop_newest(self);
    return ok;
}

static bool send_slab(device *self, const model_tensor *tensor, slab *out) {
    int64_t columns = tensor->shape[0], count = out->rows * columns;
    if (!device_flush(self))
        return false;
    if (tensor->type.id == GGML_TYPE_BF16 && slab_type(self, out) == GGML_TYPE_BF16) {
        if (!slab_add(self, out, count * sizeof(uint16_t)))
            return false;
        device_write(self, out->buffer, 0, tensor->data + out->first_row * columns * sizeof(uint16_t),
                     count * sizeof(uint16_t), TRAFFIC_WEIGHTS);
        return true;
    }
    float *values = device_reserve_staging(self, count * sizeof *values);
    const made_tensor *made = tensor->data ? NULL : (const made_tensor *)tensor;
    if (values && made)
        made->read(made, out->first_row, out->rows, values);
    return values && (made || model_read_rows(self->context, tensor, out->first_row, out->rows, values)) &&
           narrow_into_slab(self, out, values, columns);
}

bool device_hold(device *self, device_weight weight, int64_t first_row, int64_t rows) {
    for (int64_t row = first_row; row < first_row + rows;) {
        slab wanted = slab_around(self, weight, row);
        if (!slab_find(self, &wanted) && !send_slab(self, weight.tensor, &wanted))
            return false;
        row = wanted.first_row + wanted.rows;
    }
    return true;
}

split weight_rows(device *self, device_weight weight, int64_t first_row, int64_t end_row) {
    slab held = slab_around(self, weight, first_row);
    slab_find(self, &held);
    int64_t columns = weight.tensor->shape[0], skipped = (first_row - held.first_row) * columns;
    int64_t rows = MIN(end_row, held.first_row + held.rows) - first_row, low_at = slab_low_part_at(&held, columns);
    enum ggml_type type = slab_type(self, &held);
    return (split){matrix_in(self, held.buffer, skipped, type, rows, columns),
                   held.has_low_part ? matrix_in(self, held.buffer, low_at + skipped, type, rows, columns) : NULL,
                   .factor = held.unit};
}

static bool load_slabs(device *self, void *user) {
    const device_weight *weight = user;
    return device_hold(self, *weight, 0, model_tensor_rows(weight->tensor)) && device_commit(self);
}

bool device_load(snug_context *context, device_weight weight) {
    return device_run(context->device, load_slabs, &weight);
}

ggml_backend_buffer_t device_find_constant(device *self, uint64_t key, int64_t index) {
    slab wanted = {WORK_CONSTANTS, key, .first_row = index};
    return slab_find(self, &wanted) ? wanted.buffer : NULL;
}

ggml_backend_buffer_t device_add_constant(device *self, uint64_t key, int64_t index, const void *bytes, uint64_t size) {
    slab fresh = {WORK_CONSTANTS, key, .first_row = index};
    if (!slab_add(self, &fresh, size))
        return NULL;
    device_write(self, fresh.buffer, 0, bytes, size, TRAFFIC_WEIGHTS);
    return fresh.buffer;
}
