/* An open device. Private to the device files.
 *
 * Given f32 matrices, CUDA multiplies them as tf32, and Metal and most Vulkan drivers as f16: 11 bits, and nothing past
 * 65,504. All of them multiply f16 numbers exactly, though, and can sum in f32. So each operand is scaled by a power of
 * two into f16's range and split as high + low / 2048, and an exact product is three of theirs: all but low · low.
 * A BF16 or F16 weight has no low part. An approximate product takes the high ones alone. */
#pragma once

#include "base/size.h"
#include "device/device.h"

#include <ggml-backend.h>
#include <pthread.h>

typedef enum { WORK_EXACT, WORK_APPROXIMATE, WORK_SUMS, WORK_KINDS } device_work;

enum { LOW_PART_SCALE = 2048, DEVICE_CHANNELS = 8, DEVICE_GRAPH_NODES = 2048 };

/* A run of a weight's rows, as its high and then its low part; or of a sum's, up to the diagonal. */
typedef struct {
    device_work kind;
    uint64_t key;
    int64_t first_row, rows;
    float unit; /* that a weight's values are in */
    bool has_low_part;
    float *home; /* of a whole sum of this size */
    int64_t size;
    ggml_backend_buffer_t buffer;
    uint64_t used_at;
} slab;

/* Rounded up, so that the low part starts on a boundary too. */
static inline int64_t slab_low_part_at(const slab *weights, int64_t columns) {
    return round_up(weights->rows, DEVICE_ROW_STEP) * columns;
}

static inline int64_t slab_row_length(const slab *sums) {
    return sums->first_row + sums->rows;
}

static inline float *slab_home_row(const slab *sums, int64_t row) {
    return sums->home + (sums->first_row + row) * sums->size;
}

/* Pinned memory, in which one thread scales its activations while another has the device. */
typedef struct {
    pthread_mutex_t lock;
    ggml_backend_buffer_t staging;
} channel;

typedef struct device {
    snug_context *context;
    ggml_backend_dev_t handle;
    const char *name;
    char identity[256];
    uint64_t capacity;   /* its whole memory, or the user's cap */
    int64_t slab_floats; /* the most in a slab, or in the activations of one trip */
    bool is_software;
    bool does[WORK_KINDS];
    double probe_error; /* of its exact products */
    channel channels[DEVICE_CHANNELS];

    pthread_mutex_t lock; /* over all that follows */
    bool is_lost;
    bool has_freed; /* a buffer, since the last graph */
    ggml_backend_t backend;
    struct ggml_context *tensors;
    struct ggml_cgraph *graph;
    ggml_backend_buffer_t activations, incoming, temporaries;
    ggml_backend_buffer_t staging; /* on the host, for slabs */
    slab *slabs;
    size_t slab_count;
    uint64_t budget, held, clock;
    struct {
        uint64_t trips, weight_bytes, sum_bytes, activation_bytes, peak_bytes;
        double operations;
    } done;
} device;

/* Runs `step` under the lock. If ggml aborts or throws within it, that is an error, and the device is lost for good. */
typedef bool device_step(device *self, void *user);
bool device_run(device *self, device_step *step, void *user);
/* Fills `does`. What fails or errs is left to the CPU, with a note. False if the device is lost. */
bool device_probe(device *self);

/* This thread's channel with room for `floats`, locked until channel_leave. NULL on failure, and then not locked. */
float *channel_enter(device *self, int64_t floats);
void channel_leave(device *self);
/* The power of two to divide by, for the largest of the values to lie just within f16's range. NaN unless finite. */
float unit_for_f16(const float *values, int64_t count);
/* The rows in each slab of a matrix. */
int64_t slab_rows(const device *self, int64_t columns);
/* Whether something this large leaves room for the rest of its block. */
bool device_suits(const device *self, uint64_t bytes);

/* The rest is for use within a step. */

/* These two lose the buffer's contents if they must enlarge it. */
bool device_reserve(device *self, ggml_backend_buffer_t *buffer, uint64_t bytes);
float *device_reserve_staging(device *self, ggml_backend_buffer_t *buffer, int64_t floats);
/* The slab of that kind, key and first row. The last one found or added is never evicted. */
bool slab_find(device *self, slab *wanted);
bool slab_add(device *self, slab *fresh, uint64_t bytes);
/* For one that could not be filled. */
void slab_drop_newest(device *self);
/* The slab of a weight that starts at this row, sent up if it is not there. */
bool slab_of_weight(device *self, device_weight weight, int64_t first_row, slab *out);
void device_free_buffers(device *self);

/* Starts a graph, and forgets all earlier tensors. */
void device_graph_begin(device *self);
/* A matrix that lies in `buffer`, `skipped` elements in. */
struct ggml_tensor *matrix_in(device *self, ggml_backend_buffer_t buffer, int64_t skipped, enum ggml_type type,
                              int64_t rows, int64_t columns);
/* Each of b's rows times each of a's, summed in f32. */
struct ggml_tensor *device_graph_product(device *self, struct ggml_tensor *a, struct ggml_tensor *b);
/* What `high` lacks of `whole`, times LOW_PART_SCALE, in the place of `whole`. */
struct ggml_tensor *device_graph_low_part(device *self, struct ggml_tensor *whole, struct ggml_tensor *high);
void device_graph_add(device *self, struct ggml_tensor *result);
bool device_graph_finish(device *self);
/* Both add the bytes that they move to `counter`. */
void device_write(ggml_backend_buffer_t buffer, const float *values, int64_t count, uint64_t *counter);
void device_read(ggml_backend_buffer_t buffer, int64_t skipped, float *values, int64_t count, uint64_t *counter);
