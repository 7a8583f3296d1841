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

typedef struct {
    far_sums sums;
    const block_factors *factors;
    int64_t *places; /* by index */
    float *products; /* [index][block] */
} far_factoring;

/* A span of L's columns, with a row for each index, so that it stays as it is while the order changes. */
static void read_lower(const made_tensor *tensor, int64_t first_row, int64_t rows, float *out) {
    const far_part *part = (const far_part *)tensor;
    const far_factoring *job = part->owner;
    int64_t span = job->sums.span;
    for (const int64_t *place = job->places + first_row; place < job->places + first_row + rows; place++, out += span) {
        if (*place < part->first + span)
            memset(out, 0, span * sizeof *out);
        else
            memcpy(out, job->factors->feedback + *place * job->factors->stride + part->first, span * sizeof *out);
    }
}

static bool explain_by_settled(void *user, int64_t first, float *explained) {
    far_factoring *job = user;
    const block_factors *a = job->factors;
    for (int64_t place = 0; place < a->padded; place++)
        job->places[a->order[place]] = place;
    device_product work = {job->sums.weights[0],
                           0,
                           a->padded,
                           a->block,
                           a->feedback + first * a->stride,
                           a->stride,
                           job->products,
                           a->block,
                           .turns_out = true,
                           .beside = job->sums.weights + 1,
                           .beside_count = first / job->sums.span - 1};
    if (!device_multiply(job->sums.context, &work))
        return false;
    for (int64_t place = first; place < a->padded; place++)
        memcpy(explained + (place - first) * a->block, job->products + a->order[place] * a->block,
               a->block * sizeof(float));
    return true;
}

bool far_cholesky(snug_context *context, block_factors *factors) {
    pool memory = {.context = context};
    far_factoring job = {.factors = factors};
    bool ok = start(&memory, factors->padded, factors->precision, read_lower, &job, &job.sums);
    for (int64_t i = 0; i < job.sums.count; i++) {
        job.sums.parts[i].tensor.shape.shape[0] = job.sums.span;
        job.sums.parts[i].tensor.shape.shape[1] = factors->padded;
    }
    int64_t indices = job.sums.span ? factors->padded : 0;
    ok = ok && (job.places = POOL_ARRAY(&memory, int64_t, indices)) &&
         (job.products = POOL_ARRAY(&memory, float, indices * factors->block)) &&
         cholesky_by_blocks(context, factors, (settled_columns){job.sums.span, explain_by_settled, &job});
    far_close(&job.sums);
    pool_free(&memory);
    return ok;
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
