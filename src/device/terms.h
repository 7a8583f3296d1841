/* Building work for the device. A term is a node of a ggml graph that has not run yet. Terms are built op by op, and
 * many ops run as one graph. All of this is for use within a step, and a term lasts until the next flush. */
#pragma once

#include "device/device.h"

#include <ggml-backend.h>

typedef struct device device;
typedef struct ggml_tensor term;

/* Runs `step` under the device's lock, and then flushes. If ggml aborts or throws within it, that is an error, and the
 * device is lost for good. */
typedef bool device_step(device *self, void *user);
bool device_run(device *self, device_step *step, void *user);

/* These three may be asked outside a step. */
uint64_t device_capacity(const device *self);
uint64_t device_largest_arena(const device *self);
/* An op should make no term much larger than this, if it has the choice. */
int64_t device_working_floats(const device *self);

struct ggml_context *device_terms(device *self);
/* Whether the device has all that the op under way needs. If not, the op is forgotten. */
bool device_accepts(device *self);
/* Ends an op, which the device must have. It may flush. */
bool device_commit(device *self);
/* Runs all that is pending. */
bool device_flush(device *self);
void device_note_op_on_cpu(device *self);

/* Memory that keeps its contents between steps, until a larger one is asked for. */
ggml_backend_buffer_t device_arena(device *self, uint64_t bytes);
/* Bytes that stay until device_forget(key), unless they must make way. NULL if they are not there, or on failure. */
ggml_backend_buffer_t device_find_constant(device *self, uint64_t key, int64_t index);
ggml_backend_buffer_t device_add_constant(device *self, uint64_t key, int64_t index, const void *bytes, uint64_t size);
/* Keeps these rows on the device for the op under way. It may flush, so it comes before that op's terms. */
bool device_hold(device *self, device_weight weight, int64_t first_row, int64_t rows);

typedef enum { TRAFFIC_WEIGHTS, TRAFFIC_SUMS, TRAFFIC_ACTIVATIONS, TRAFFIC_PRODUCTS, TRAFFIC_KINDS } device_traffic;

/* Every byte that crosses the bus does so through these two, at once. */
void device_write(device *self, ggml_backend_buffer_t buffer, uint64_t offset, const void *bytes, uint64_t size,
                  device_traffic kind);
void device_read(device *self, ggml_backend_buffer_t buffer, uint64_t offset, void *bytes, uint64_t size,
                 device_traffic kind);
/* For the given and taken terms of this step's flushes; at first TRAFFIC_ACTIVATIONS. Gives the kind before. */
device_traffic device_count_as(device *self, device_traffic kind);

/* A copy of `values`, which goes up with the graph. For BF16 they are floats. */
term *term_given(device *self, enum ggml_type type, int64_t columns, int64_t rows, const void *values);
/* The same for floats whose rows lie apart. Rows of zeros follow, up to `padded`. */
term *term_given_rows(device *self, int64_t columns, int64_t rows, int64_t padded, const float *values, int64_t stride);
/* At the flush, its rows are written to the host, or added there, `stride` elements apart. BF16 arrives as floats. */
void term_take(device *self, term *value, void *to, int64_t stride, bool adds);

/* Without `nb`, it is contiguous. */
term *term_in(device *self, ggml_backend_buffer_t buffer, uint64_t offset, enum ggml_type type, const int64_t *ne,
              const size_t *nb);
term *term_view(device *self, term *whole, const int64_t *ne, const size_t *nb, size_t offset);
term *term_part(device *self, term *whole, int axis, int64_t first, int64_t count);
/* Contiguous and aligned, as most of ggml's kernels want it. It is a copy only if it must be. */
term *term_plain(device *self, term *value);
term *term_shaped(device *self, term *value, int64_t ne0, int64_t ne1, int64_t ne2, int64_t ne3);
term *term_shaped_like(device *self, term *value, const term *shape);
/* Each matrix transposed. */
term *term_turned(device *self, term *value);

/* These take effect in the order of the calls. `place` has as many elements as `value`, and any strides. */
void term_store(device *self, term *value, term *place);
void term_add_to(device *self, term *value, term *place);
void term_clear(device *self, term *place);
/* Of an op of ggml's that works in place. */
void term_effect(device *self, term *result);
