/* Which weights go to the device, and their way up. */
#include "device/state.h"

#include <string.h>

/* Below this, as with a router, a product is not worth its trip. */
enum { LEAST_SIDE = 64 };

uint64_t device_new_key(snug_context *context) {
    return atomic_fetch_add(&context->device_keys, 1) + 1;
}

static device_work work_of(device_weight weight) {
    return weight.approximate ? WORK_APPROXIMATE : WORK_EXACT;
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
    return is_aligned && MIN(tensor->shape[0], tensor->shape[1]) >= LEAST_SIDE && device_suits(self, bytes) ? bytes : 0;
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

static bool split_incoming(device *self, const slab *out, int64_t columns) {
    struct ggml_context *all = self->tensors;
    int64_t low_at = slab_low_part_at(out, columns);
    device_graph_begin(self);
    struct ggml_tensor *whole = matrix_in(self, self->incoming, 0, GGML_TYPE_F32, out->rows, columns);
    whole = ggml_scale_inplace(all, whole, 1 / out->unit);
    struct ggml_tensor *high = ggml_cpy(all, whole, matrix_in(self, out->buffer, 0, GGML_TYPE_F16, out->rows, columns));
    device_graph_add(self, high);
    if (out->has_low_part)
        device_graph_add(self, ggml_cpy(all, device_graph_low_part(self, whole, ggml_cast(all, high, GGML_TYPE_F32)),
                                        matrix_in(self, out->buffer, low_at, GGML_TYPE_F16, out->rows, columns)));
    return device_graph_finish(self);
}

bool slab_of_weight(device *self, device_weight weight, int64_t first_row, slab *out) {
    int64_t columns = weight.tensor->shape[0];
    *out = (slab){work_of(weight), weight.key, first_row,
                  .rows = MIN(slab_rows(self, columns), model_tensor_rows(weight.tensor) - first_row)};
    if (slab_find(self, out))
        return true;
    int64_t count = out->rows * columns;
    /* In this order, since making room on the device may use the staging. */
    float *values = device_reserve(self, &self->incoming, count * sizeof(float))
                        ? device_reserve_staging(self, &self->staging, count)
                        : NULL;
    if (!values || !model_read_rows(self->context, weight.tensor, first_row, out->rows, values))
        return false;
    out->unit = unit_for_f16(values, count);
    out->has_low_part = !weight.approximate && exceeds_11_bits(values, count);
    device_write(self->incoming, values, count, &self->done.weight_bytes);
    int64_t halves = count + (out->has_low_part ? slab_low_part_at(out, columns) : 0);
    if (!slab_add(self, out, halves * sizeof(ggml_fp16_t)))
        return false;
    if (split_incoming(self, out, columns))
        return true;
    slab_drop_newest(self);
    return false;
}

static bool load_slabs(device *self, void *user) {
    const device_weight *weight = user;
    slab loaded;
    for (int64_t row = 0; row < model_tensor_rows(weight->tensor); row += loaded.rows)
        if (!slab_of_weight(self, *weight, row, &loaded))
            return false;
    return true;
}

bool device_load(snug_context *context, device_weight weight) {
    return device_run(context->device, load_slabs, &weight);
}
