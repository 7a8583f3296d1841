/* A GPU of ggml's. Weights and running sums stay on it for as long as it has room. This header serves code whose
 * vectors lie on the host; terms.h serves code that keeps them on the device. What the device is given depends only on
 * shapes and on its whole memory, so the bits depend neither on threads nor on how much of it is free. */
#pragma once

#include "base/result.h"
#include "format/model_file.h"

/* Chooses the device of the context's settings, opens it and checks its arithmetic, unless that is done already. */
bool device_start(snug_context *context);
/* What sets its arithmetic apart, for the names of stored work. Empty on the CPU. */
const char *device_identity(const snug_context *context);
bool device_multiplies(const snug_context *context, bool approximate);
/* The number format of calibration's products, or NULL if the CPU does them. */
const char *device_calibrates(const snug_context *context);
/* Ends a command: adds `settings.device` and what the device did to the result, and empties the device. */
bool device_record(snug_context *context, json_t *result);
/* Bytes for weights, sums and the values of a stage. UINT64_MAX on the CPU. */
uint64_t device_room(const snug_context *context);

/* Operations in a second, on large products. */
typedef struct {
    double exact, approximate;
} product_speeds;

/* On all of the context's threads. */
bool cpu_speeds(snug_context *context, product_speeds *out);
/* Zero for products that no device does. */
bool device_speeds(snug_context *context, product_speeds *out);

/* A tensor without data must be the start of one of these. `read` fills out[rows × columns], under the device's lock,
 * whenever those rows must go up. */
typedef struct made_tensor made_tensor;
typedef void tensor_maker(const made_tensor *self, int64_t first_row, int64_t rows, float *out);
struct made_tensor {
    model_tensor shape;
    tensor_maker *read;
};

typedef struct {
    const model_tensor *tensor;
    uint64_t key;     /* from device_new_key: one key, one set of values. 0 keeps it on the CPU */
    bool approximate; /* 8 or 11 bits in place of f32's 24 */
} device_weight;

uint64_t device_new_key(snug_context *context);
/* The most that it would take there, or 0 if its products belong on the CPU. */
uint64_t device_weight_bytes(const snug_context *context, device_weight weight);
/* Sends it now, decoded on all cores, rather than at its first product. */
bool device_load(snug_context *context, device_weight weight);
void device_forget(snug_context *context, uint64_t key);
/* Frees all that it holds. Weights go up again when next used; sums are lost. */
void device_empty(snug_context *context);

enum { DEVICE_ROW_STEP = 32 };

/* out = x Wᵀ, or backwards x W, for some rows of a weight. */
typedef struct {
    device_weight weight;
    int64_t first_row, rows; /* the first is a multiple of DEVICE_ROW_STEP */
    int64_t vectors;
    const float *x;
    int64_t x_stride;
    float *out;
    int64_t out_stride;
    bool backwards, accumulate;
    bool turns_in, turns_out; /* a vector is a column there, and their number a multiple of 16 */
    /* Forwards, weights with the same rows, whose columns follow the first one's. */
    const device_weight *beside;
    int64_t beside_count;
} device_product;

/* Any thread may call it, for a weight whose device_weight_bytes is not 0. */
bool device_multiply(snug_context *context, const device_product *work);

/* For a triangular factor of this size: the columns that are worth a trip together. 0 if it belongs on the CPU. */
int64_t device_span(const snug_context *context, int64_t size, bool approximate);

/* Whether the sums of so many matrices of this size may lie on the device together. */
bool device_holds_sums(const snug_context *context, int64_t size, int64_t matrices);
/* As an approximate dense_add_gram, but gram[size × size] may move to the device, and is then out of date until
 * device_collect_sums. A traversal calls that before its observer's `end` and its keeper's `save`. */
bool device_add_gram(snug_context *context, const float *x, const float *factors, int64_t count, int64_t size,
                     float *gram);
bool device_collect_sums(snug_context *context);
/* Ends a pass. Sums must not outlive their place in memory, so those of one that failed are dropped. */
bool device_end_sums(snug_context *context, bool passed);
