#include "kernel/packed.h"

#include "base/parallel.h"
#include "base/size.h"
#include "kernel/rows.h"
#include "os/host.h"

#include <stdlib.h>

/* A task's share of the right operand, for one step of depth, stays in the second cache. */
enum { TASK_ROWS = 512, TASK_COLUMNS = 384, STEP_BYTES = 1024 };
enum { USUAL_BLOCK = 128, FINE_LEVELS = 4095 };

/* NEON multiplies 16-bit numbers no faster than floats. */
static bool has_quick_pairs(const snug_context *context) {
    return context->cpu == CPU_AVX2 || context->cpu == CPU_AVX512;
}

integer_arithmetic integers_for(const snug_context *context, product_precision precision) {
    bool takes_bytes = precision == PRECISION_ROUGH && host_has_dot_products(context->cpu);
    if (precision == PRECISION_FULL || !(takes_bytes || has_quick_pairs(context)))
        return (integer_arithmetic){0};
    if (precision == PRECISION_FINE)
        return (integer_arithmetic){{USUAL_BLOCK, 2, FINE_LEVELS, false}, {USUAL_BLOCK, 2, FINE_LEVELS, false}};
    integer_form form = {USUAL_BLOCK, takes_bytes ? 1 : 2, INT8_MAX, false};
    return (integer_arithmetic){form, form};
}

integer_arithmetic integers_for_activations(const snug_context *context, int block) {
    block = has_quick_pairs(context) ? block : 0;
    return (integer_arithmetic){{block, 2, INT8_MAX, block == 32}, {block, 2, INT16_MAX, false}};
}

const char *rough_products_name(const snug_context *context) {
    return integers_for(context, PRECISION_ROUGH).left.block ? "int8" : "f32";
}

static int64_t panel_bytes(packed_matrix shape) {
    return divide_up(shape.depth, shape.form.block) * panel_block_bytes(shape.form);
}

uint64_t packed_bytes(packed_matrix shape) {
    return round_up(shape.vectors, PACKED_VECTOR_STEP) / PANEL_VECTORS * panel_bytes(shape);
}

static panel_block *block_at(packed_matrix matrix, int64_t vector, int64_t place) {
    return (void *)(matrix.bytes + vector / PANEL_VECTORS * panel_bytes(matrix) +
                    place / matrix.form.block * panel_block_bytes(matrix.form));
}

packed_matrix packed_vectors(packed_matrix whole, int64_t first, int64_t count) {
    return (packed_matrix){whole.form, count, whole.depth, (char *)block_at(whole, first, 0)};
}

/* Floats on their way into a left operand, a right one or both, which then have one shape. */
typedef struct {
    const integer_kernels *kernels;
    packed_matrix shape;
    char *left, *right;
    const float *values, *factors;
    int64_t stride;
    bool across;
    int64_t first_place; /* at which `values` start */
} packing;

static void pack_block(const packing *job, int64_t vector, int64_t place) {
    packed_matrix left = job->shape, right = job->shape;
    left.bytes = job->left;
    right.bytes = job->right;
    int64_t vectors = MAX(MIN(PANEL_VECTORS, job->shape.vectors - vector), 0);
    int64_t along = place - job->first_place, from = vectors ? vector : 0;
    job->kernels->pack(&(block_packing){
        job->shape.form, job->values + (job->across ? along * job->stride + from : from * job->stride + along),
        job->stride, job->across, (int)vectors, (int)MIN(job->shape.form.block, job->shape.depth - place),
        job->factors ? job->factors + along : NULL, job->left ? block_at(left, vector, place) : NULL,
        job->right ? block_at(right, vector, place) : NULL});
}

static bool pack_panel(void *user, int64_t panel, int worker) {
    (void)worker;
    const packing *job = user;
    for (int64_t place = 0; place < job->shape.depth; place += job->shape.form.block)
        pack_block(job, panel * PANEL_VECTORS, place);
    return true;
}

static bool pack_one_block_of_all(void *user, int64_t block, int worker) {
    (void)worker;
    const packing *job = user;
    for (int64_t vector = 0; vector < round_up(job->shape.vectors, PACKED_VECTOR_STEP); vector += PANEL_VECTORS)
        pack_block(job, vector, block * job->shape.form.block);
    return true;
}

void pack_vectors(const snug_context *context, packed_matrix into, int64_t first, int64_t count, const float *rows) {
    packed_matrix part = packed_vectors(into, first, count);
    packing job = {KERNELS(integer_kernels, context->cpu), part, NULL, part.bytes, rows, .stride = into.depth};
    for (int64_t panel = 0; panel < round_up(count, PACKED_VECTOR_STEP) / PANEL_VECTORS; panel++)
        pack_panel(&job, panel, 0);
}

void pack_places(const snug_context *context, packed_matrix into, int64_t first, int64_t count, const float *rows) {
    packing job = {
        KERNELS(integer_kernels, context->cpu), into, NULL, into.bytes, rows, NULL, into.vectors, true, first};
    for (int64_t block = first / into.form.block; block * into.form.block < first + count; block++)
        pack_one_block_of_all(&job, block, 0);
}

typedef struct {
    const snug_context *context;
    packed_matrix left, right;
    float *c;
    int64_t c_stride;
    bool accumulate, lower_only;
} multiplication;

static bool multiply_task(void *user, int64_t index, int worker) {
    (void)worker;
    const multiplication *job = user;
    const integer_kernels *kernels = KERNELS(integer_kernels, job->context->cpu);
    integer_form form = job->right.form;
    int64_t across = divide_up(job->right.vectors, TASK_COLUMNS), step = STEP_BYTES / form.size;
    int64_t first_row = index / across * TASK_ROWS, end_row = MIN(first_row + TASK_ROWS, job->left.vectors);
    int64_t column = index % across * TASK_COLUMNS, end_column = MIN(column + TASK_COLUMNS, job->right.vectors);
    panel_product part = {form, .panel_bytes = panel_bytes(job->right), .c_stride = job->c_stride,
                          .has_dot_products = host_has_dot_products(job->context->cpu)};
    for (int64_t place = 0; place < job->right.depth; place += step) {
        part.right = block_at(job->right, column, place);
        part.depth = MIN(step, job->right.depth - place);
        part.accumulate = job->accumulate || place > 0;
        for (int64_t row = job->lower_only ? MAX(first_row, column) : first_row; row < end_row; row += PANEL_VECTORS) {
            part.left = block_at(job->left, row, place);
            part.rows = MIN(PANEL_VECTORS, end_row - row);
            part.columns = (job->lower_only ? MIN(end_column, row + part.rows) : end_column) - column;
            part.c = job->c + row * job->c_stride + column;
            kernels->multiply(&part);
        }
    }
    return true;
}

static bool multiply(snug_context *context, multiplication *job) {
    return parallel_for(context, divide_up(job->left.vectors, TASK_ROWS) * divide_up(job->right.vectors, TASK_COLUMNS),
                        multiply_task, job);
}

bool packed_multiply(snug_context *context, packed_product work) {
    if (work.rows == 0)
        return true;
    packed_matrix left = {work.a_form, work.rows, work.right.depth, NULL};
    if (!(left.bytes = aligned_alloc(64, packed_bytes(left))))
        return fail_out_of_memory(context);
    packing job = {KERNELS(integer_kernels, context->cpu), left, left.bytes, NULL, work.a, .stride = work.a_stride};
    bool ok =
        parallel_for(context, divide_up(work.rows, PANEL_VECTORS), pack_panel, &job) &&
        multiply(context, &(multiplication){context, left, work.right, work.c, work.c_stride, work.accumulate, false});
    free(left.bytes);
    return ok;
}

static bool add_float_gram(snug_context *context, const float *x, const float *factors, int64_t count, int64_t size,
                           float *gram) {
    float *scaled = factors ? malloc(count * size * sizeof *scaled) : NULL;
    if (factors && !scaled)
        return fail_out_of_memory(context);
    for (int64_t i = 0; factors && i < count; i++)
        KERNELS(row_kernels, context->cpu)->scale(scaled + i * size, x + i * size, factors[i], 0, size);
    bool ok = dense_add_gram(context, factors ? scaled : x, count, size, gram);
    free(scaled);
    return ok;
}

/* The sum is the exact Gram matrix of the rounded x, so it stays positive semi-definite. Rounding adds less than a
 * thousandth to the diagonal, which damping raises by far more. */
bool add_rough_gram(snug_context *context, const float *x, const float *factors, int64_t count, int64_t size,
                    float *gram) {
    packed_matrix left = {integers_for(context, PRECISION_ROUGH).left, size, count, NULL}, right = left;
    if (count == 0)
        return true;
    if (!left.form.block)
        return add_float_gram(context, x, factors, count, size, gram);
    if (!(left.bytes = aligned_alloc(64, 2 * packed_bytes(left))))
        return fail_out_of_memory(context);
    right.bytes = left.bytes + packed_bytes(left);
    packing job = {KERNELS(integer_kernels, context->cpu), left, left.bytes, right.bytes, x, factors, size, true, 0};
    bool ok = parallel_for(context, divide_up(count, left.form.block), pack_one_block_of_all, &job) &&
              multiply(context, &(multiplication){context, left, right, gram, size, true, true});
    free(left.bytes);
    return ok;
}
