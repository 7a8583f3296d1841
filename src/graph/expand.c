#include "graph/expand.h"

#include "base/parallel.h"
#include "base/size.h"
#include "format/protected_tensor.h"

#include <stdlib.h>

enum { RELEASED_BYTES = 16 << 20 };

expanded_weight weight_as_floats(const model_tensor *tensor, int64_t rows) {
    return (expanded_weight){.rows = rows, .columns = tensor->shape[0], .matrices = model_tensor_rows(tensor) / rows};
}

/* A router's small errors would change its choices, and it costs little. */
expanded_weight weight_for_products(const snug_context *context, const model_tensor *tensor, int64_t rows,
                                    product_needs needs) {
    expanded_weight shape = weight_as_floats(tensor, rows);
    int block = needs.activations == ACTIVATIONS_Q8 ? runtime_activation_block(needs.runtime, tensor->type.id) : 0;
    if (block && !needs.reverses)
        shape.integers = integers_for_activations(context, block);
    else if (!block && !tensor_protection(tensor))
        shape.integers = integers_for(context, needs.precision);
    shape.forwards = true;
    shape.backwards = needs.reverses;
    return shape;
}

static packed_matrix packed_shape(const expanded_weight *weight, bool forwards) {
    return (packed_matrix){weight->integers.right, forwards ? weight->rows : weight->columns,
                           forwards ? weight->columns : weight->rows, .side = RIGHT_OPERAND};
}

static uint64_t forward_bytes(const expanded_weight *weight) {
    return weight->forwards ? packed_bytes(packed_shape(weight, true)) : 0;
}

static uint64_t matrix_bytes(const expanded_weight *weight) {
    if (!weight_is_packed(weight))
        return weight->rows * weight->columns * sizeof(float);
    return forward_bytes(weight) + (weight->backwards ? packed_bytes(packed_shape(weight, false)) : 0);
}

uint64_t expanded_bytes(const expanded_weight *shape) {
    return shape->matrices * matrix_bytes(shape);
}

static packed_matrix packed_part(const expanded_weight *weight, int64_t matrix, bool forwards) {
    packed_matrix part = packed_shape(weight, forwards);
    part.bytes = weight->data + matrix * matrix_bytes(weight) + (forwards ? 0 : forward_bytes(weight));
    return part;
}

/* A strip is as many rows as one task takes. Backwards, they make up one block. */
typedef struct {
    snug_context *context;
    const model_tensor *tensor;
    const expanded_weight *into;
    int64_t first_row, strip_rows, strips_of_matrix, first_strip;
    float *decoded; /* a strip for each worker */
} expansion;

static int64_t row_of_strip(const expansion *job, int64_t strip) {
    return strip / job->strips_of_matrix * job->into->rows + strip % job->strips_of_matrix * job->strip_rows;
}

static bool expand_strip(void *user, int64_t index, int worker) {
    const expansion *job = user;
    const expanded_weight *into = job->into;
    int64_t row = row_of_strip(job, job->first_strip + index), matrix = row / into->rows, within = row % into->rows;
    int64_t count = MIN(job->strip_rows, into->rows - within);
    float *values = job->decoded ? job->decoded + worker * job->strip_rows * into->columns
                                 : (float *)into->data + row * into->columns;
    if (!model_read_rows(job->context, job->tensor, job->first_row + row, count, values))
        return false;
    if (job->decoded && into->forwards)
        pack_part(job->context, packed_vectors(packed_part(into, matrix, true), within, count), 0, into->columns,
                  plain(values, into->columns));
    if (job->decoded && into->backwards)
        pack_part(job->context, packed_part(into, matrix, false), within, count, transposed(values, into->columns));
    return true;
}

bool expand_rows(snug_context *context, const model_tensor *tensor, int64_t first, const expanded_weight *into,
                 bool releases_pages) {
    bool packs = weight_is_packed(into);
    int64_t strip_rows = packs && into->backwards ? into->integers.right.block : PACKED_VECTOR_STEP;
    expansion job = {context, tensor, into, first, strip_rows, divide_up(into->rows, strip_rows), 0, NULL};
    if (packs && !(job.decoded = malloc(parallel_workers(context) * strip_rows * into->columns * sizeof(float))))
        return fail_out_of_memory(context);
    int64_t strips = into->matrices * job.strips_of_matrix, stored_row = tensor->bytes / model_tensor_rows(tensor);
    int64_t step = MAX(RELEASED_BYTES / (strip_rows * stored_row + 1), parallel_workers(context));
    bool ok = true;
    for (; ok && job.first_strip < strips; job.first_strip += step) {
        int64_t end = MIN(job.first_strip + step, strips);
        ok = parallel_for(context, end - job.first_strip, expand_strip, &job);
        /* From the start, since a page fault maps its neighbours on both sides. */
        if (releases_pages)
            file_release_pages(tensor->data, (first + row_of_strip(&job, end)) * stored_row);
    }
    free(job.decoded);
    return ok;
}

bool expand_tensor(pool *memory, const model_tensor *tensor, bool releases_pages, expanded_weight *shape) {
    expanded_weight whole = *shape;
    if (!(whole.data = pool_alloc(memory, expanded_bytes(shape), 1)) ||
        !expand_rows(memory->context, tensor, 0, &whole, releases_pages))
        return false;
    *shape = whole;
    return true;
}

bool multiply_by_weight(snug_context *context, const expanded_weight *weight, int64_t matrix, int64_t first,
                        bool forwards, matrix_product work) {
    if (!weight_is_packed(weight)) {
        const float *values = (const float *)weight->data + (matrix * weight->rows + first) * weight->columns;
        work.b = (forwards ? transposed : plain)(values, weight->columns);
        return dense_product(context, work);
    }
    packed_matrix right = packed_vectors(packed_part(weight, matrix, forwards), first, work.columns);
    return multiply_by_packed(context, work, weight->integers.left, right);
}
