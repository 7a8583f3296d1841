/* An open device. Private to the device files. */
#pragma once

#include "base/size.h"
#include "device/arithmetic.h"

#include <pthread.h>

typedef enum { WORK_EXACT, WORK_APPROXIMATE, WORK_SUMS, WORK_KINDS, WORK_CONSTANTS = WORK_KINDS } device_work;

enum { MOST_TERMS = 1 << 15, MOST_TRIP_FLOATS = 8 << 20 };

/* A run of a weight's rows, as its high and then its low part; or of a sum's, up to the diagonal; or a constant. */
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

/* A term that crosses the bus with its graph. */
typedef struct {
    term *value;
    uint64_t offset; /* among those that go the same way */
    char *to;        /* NULL on the way up */
    int64_t columns; /* of the rows that go there, `stride` bytes apart */
    size_t stride;
    bool adds;
} crossing;

typedef struct {
    struct ggml_context *terms;
    struct ggml_cgraph *graph;
    term *accepted; /* the last term of the last op that was */
    pool memory;    /* of what follows */
    term **results; /* of the op under way */
    crossing *crossings;
    int result_count, crossing_count, crossings_accepted;
    char *given; /* from malloc, and kept for the next graph */
    uint64_t given_room, given_bytes, taken_bytes;
} pending_graph;

typedef struct {
    uint64_t trips, ops_on_cpu, moved[TRAFFIC_KINDS], peak_bytes;
    double operations;
} device_counts;

struct device {
    snug_context *context;
    ggml_backend_dev_t handle;
    const char *name;
    char identity[256];
    uint64_t capacity;   /* its whole memory, or the user's cap */
    int64_t slab_floats; /* the most in a slab */
    bool is_software;
    bool does[WORK_KINDS];
    double probe_error; /* of its exact products */
    bool prefers_bf16;  /* for approximate ones */
    product_speeds speeds;
    bool is_timed;

    pthread_mutex_t lock; /* over all that follows */
    bool is_lost;
    bool has_freed; /* a buffer, since the last graph */
    ggml_backend_t backend;
    pending_graph pending;
    ggml_backend_buffer_t arena, temporaries;
    ggml_backend_buffer_t staging; /* on the host */
    device_traffic traffic;        /* what given and taken terms count as */
    slab *slabs;
    size_t slab_count;
    uint64_t budget, held;
    uint64_t clock, committed_at, pinned_after; /* slabs that were used since then are in the pending graph */
    device_counts done;
};

/* Fills `does`. What fails or errs is left to the CPU, with a note. False if the device is lost. */
bool device_probe(device *self);

/* The rows in each slab of a matrix. */
int64_t slab_rows(const device *self, int64_t columns);
/* The most vectors of this length that the host sends or gets at once. */
int64_t trip_vectors(const device *self, int64_t length);
/* Whether something this large leaves room for the rest of its block. */
bool device_suits(const device *self, uint64_t bytes);

/* The rest is for use within a step. */

/* These two lose the buffer's contents if they must enlarge it. */
bool device_reserve(device *self, ggml_backend_buffer_t *buffer, uint64_t bytes);
void *device_reserve_staging(device *self, uint64_t bytes);
/* The slab of that kind, key and first row. One that is found or added stays until its graph has run. */
bool slab_find(device *self, slab *wanted);
bool slab_add(device *self, slab *fresh, uint64_t bytes);
bool slab_send_home(device *self, const slab *sums);
void slab_remove(device *self, slab *gone);
/* For one that could not be filled. */
void slab_drop_newest(device *self);
void device_free_buffers(device *self);

/* The rows from `first_row` to at most `end_row` that lie in one slab of a weight that is held. */
split weight_rows(device *self, device_weight weight, int64_t first_row, int64_t end_row);

/* Forgets the pending graph, and all terms. */
void pending_reset(device *self);
/* Has it computed in memory of its own, and gives the term that owns that memory. */
term *term_pinned_down(device *self, term *value);
/* Gives every term of the pending graph its memory. */
bool pending_place(device *self);
/* Around a graph's run. */
void crossings_send(device *self);
bool crossings_receive(device *self);
uint64_t device_aligned(const device *self, uint64_t bytes);
/* A matrix that lies in `buffer`, `skipped` elements in. */
term *matrix_in(device *self, ggml_backend_buffer_t buffer, int64_t skipped, enum ggml_type type, int64_t rows,
                int64_t columns);
