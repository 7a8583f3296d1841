#include "rounding/far.h"

#include "base/size.h"
#include "rounding/tile.h"

#include <string.h>

/* Sending a factor up costs about as much as feeding back this share of a span's rows on the CPU. */
enum { LEAST_ROWS_PART = 2 };

struct far_part {
    made_tensor tensor;
    const void *owner;
    int64_t first; /* of its span's columns */
};

static bool start(pool *memory, int64_t size, product_precision precision, tensor_maker *read, const void *owner,
                  far_sums *self) {
    bool approximate = precision == PRECISION_ROUGH;
    *self = (far_sums){memory->context, .span = device_span(memory->context, size, approximate)};
    int64_t count = self->span ? divide_up(size, self->span) : 0;
    self->parts = POOL_ARRAY(memory, far_part, count);
    self->weights = POOL_ARRAY(memory, device_weight, count);
    for (; !memory->failed && self->count < count; self->count++) {
        far_part *part = &self->parts[self->count];
        *part = (far_part){
            {{.type = tensor_type_of(GGML_TYPE_F32), .shape = {1, 1, 1, 1}}, read}, owner, self->count * self->span};
        self->weights[self->count] = (device_weight){&part->tensor.shape, device_new_key(memory->context), approximate};
    }
    return !memory->failed;
}

void far_close(far_sums *self) {
    for (int64_t i = 0; i < self->count; i++)
        device_forget(self->context, self->weights[i].key);
}

/* A row for each column of a span, of what it receives from all earlier spans. In squares, to stay in the cache. */
static void read_passed(const made_tensor *tensor, int64_t first_row, int64_t rows, float *out) {
    const far_part *part = (const far_part *)tensor;
    const feedback *columns = part->owner;
    const float *passed = columns->passed + part->first + first_row;
    for (int64_t top = 0; top < rows; top += BLOCK_COLUMNS)
        for (int64_t from = 0; from < part->first; from++)
            for (int64_t to = top; to < MIN(top + BLOCK_COLUMNS, rows); to++)
                out[to * part->first + from] = passed[from * columns->stride + to];
}

bool far_feedback_open(pool *memory, const feedback *columns, int64_t rows, int64_t bands, far_sums *out) {
    int64_t span =
        columns->passed ? device_span(memory->context, columns->size, columns->precision == PRECISION_ROUGH) : 0;
    *out = (far_sums){0};
    if (!span || rows < span / LEAST_ROWS_PART)
        return true;
    if (!start(memory, columns->size, columns->precision, read_passed, columns, out))
        return false;
    for (far_part *part = out->parts; part < out->parts + out->count; part++) {
        part->tensor.shape.shape[0] = part->first;
        part->tensor.shape.shape[1] = MIN(span, columns->size - part->first);
    }
    return (out->received = POOL_ARRAY(memory, float, bands * span * TILE_ROWS));
}

bool far_feedback(const far_sums *self, int64_t band, const float *errors, extent columns, float *out) {
    float *received = self->received + band * self->span * TILE_ROWS;
    int64_t within = columns.first % self->span;
    device_weight weight = self->weights[columns.first / self->span];
    device_product work = {weight,   0,         weight.tensor->shape[1], TILE_ROWS,        errors, TILE_ROWS,
                           received, TILE_ROWS, .turns_in = true,        .turns_out = true};
    if (within == 0 && !device_multiply(self->context, &work))
        return false;
    memcpy(out, received + within * TILE_ROWS, columns.count * TILE_ROWS * sizeof *out);
    return true;
}
