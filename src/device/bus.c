/* All that crosses the bus, and its count. */
#include "device/state.h"

/* Apart from the graph's terms, since room may have to be made while one is being built. */
static term all_of(ggml_backend_buffer_t buffer, size_t bytes) {
    term vector = {GGML_TYPE_I8, .ne = {(int64_t)bytes, 1, 1, 1}, .nb = {1, bytes, bytes, bytes}};
    ggml_backend_tensor_alloc(buffer, &vector, ggml_backend_buffer_get_base(buffer));
    return vector;
}

void device_write(device *self, ggml_backend_buffer_t buffer, uint64_t offset, const void *bytes, uint64_t size,
                  device_traffic kind) {
    term vector = all_of(buffer, offset + size);
    ggml_backend_tensor_set(&vector, bytes, offset, size);
    self->done.moved[kind] += size;
}

void device_read(device *self, ggml_backend_buffer_t buffer, uint64_t offset, void *bytes, uint64_t size,
                 device_traffic kind) {
    term vector = all_of(buffer, offset + size);
    ggml_backend_tensor_get(&vector, bytes, offset, size);
    self->done.moved[kind] += size;
}

device_traffic device_count_as(device *self, device_traffic kind) {
    device_traffic before = self->traffic;
    self->traffic = kind;
    return before;
}
