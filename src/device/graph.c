/* Small ggml graphs over the device's buffers. */
#include "base/size.h"
#include "device/state.h"

#include <math.h>
#include <string.h>

float unit_for_f16(const float *values, int64_t count) {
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

void device_graph_begin(device *self) {
    ggml_reset(self->tensors);
    self->graph = ggml_new_graph_custom(self->tensors, DEVICE_GRAPH_NODES, false);
}

struct ggml_tensor *matrix_in(device *self, ggml_backend_buffer_t buffer, int64_t skipped, enum ggml_type type,
                              int64_t rows, int64_t columns) {
    struct ggml_tensor *matrix = ggml_new_tensor_2d(self->tensors, type, columns, rows);
    ggml_backend_tensor_alloc(buffer, matrix,
                              (char *)ggml_backend_buffer_get_base(buffer) + skipped * ggml_type_size(type));
    return matrix;
}

struct ggml_tensor *device_graph_product(device *self, struct ggml_tensor *a, struct ggml_tensor *b) {
    struct ggml_tensor *product = ggml_mul_mat(self->tensors, a, b);
    ggml_mul_mat_set_prec(product, GGML_PREC_F32);
    self->done.operations += 2.0 * (double)a->ne[0] * (double)ggml_nelements(product);
    return product;
}

struct ggml_tensor *device_graph_low_part(device *self, struct ggml_tensor *whole, struct ggml_tensor *high) {
    return ggml_scale_inplace(self->tensors, ggml_sub_inplace(self->tensors, whole, high), LOW_PART_SCALE);
}

void device_graph_add(device *self, struct ggml_tensor *result) {
    ggml_build_forward_expand(self->graph, result);
}

static uint64_t temporary_bytes(const device *self, struct ggml_tensor *tensor) {
    if (tensor->buffer || tensor->view_src)
        return 0;
    ggml_backend_buffer_type_t kind = ggml_backend_get_default_buffer_type(self->backend);
    return round_up((int64_t)ggml_backend_buft_get_alloc_size(kind, tensor),
                    (int64_t)ggml_backend_buft_get_alignment(kind));
}

static bool place_temporaries(device *self) {
    struct ggml_tensor *first = ggml_get_first_tensor(self->tensors);
    uint64_t bytes = 0, used = 0;
    for (struct ggml_tensor *tensor = first; tensor; tensor = ggml_get_next_tensor(self->tensors, tensor))
        bytes += temporary_bytes(self, tensor);
    if (bytes && !device_reserve(self, &self->temporaries, bytes))
        return false;
    for (struct ggml_tensor *tensor = first; tensor; tensor = ggml_get_next_tensor(self->tensors, tensor)) {
        uint64_t size = temporary_bytes(self, tensor);
        if (size)
            ggml_backend_tensor_alloc(self->temporaries, tensor,
                                      (char *)ggml_backend_buffer_get_base(self->temporaries) + used);
        else if (!tensor->buffer)
            ggml_backend_view_init(tensor);
        used += size;
    }
    return true;
}

/* ggml leaves freed buffers in bindings that it does not use, and lavapipe 22 reads them all the same. */
static bool clear_bindings(device *self) {
    if (!self->is_software || !self->has_freed)
        return true;
    ggml_backend_t fresh = ggml_backend_dev_init(self->handle, NULL);
    if (!fresh)
        return fail(self->context, "llama.cpp cannot start device %s again", self->name);
    ggml_backend_free(self->backend);
    self->backend = fresh;
    self->has_freed = false;
    return true;
}

bool device_graph_finish(device *self) {
    if (!place_temporaries(self) || !clear_bindings(self))
        return false;
    for (int i = 0; i < ggml_graph_n_nodes(self->graph); i++) {
        const struct ggml_tensor *node = ggml_graph_node(self->graph, i);
        if (!ggml_backend_supports_op(self->backend, node))
            return fail(self->context, "device %s lacks ggml's %s", self->name, ggml_op_desc(node));
    }
    enum ggml_status status = ggml_backend_graph_compute(self->backend, self->graph);
    return status == GGML_STATUS_SUCCESS || fail(self->context, "device %s failed (%s); --device cpu works without it",
                                                 self->name, ggml_status_to_string(status));
}
