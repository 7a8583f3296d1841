#include "kernel/packed.h"

#include "base/parallel.h"
#include "base/size.h"
#include "kernel/rows.h"
#include "os/host.h"

#include <math.h>
#include <stdlib.h>

/* A task's share of the right operand, for one step of depth, stays in the second cache. */
enum { TASK_ROWS = 512, TASK_COLUMNS = 384, STEP_BYTES = 1024, PANELS_IN_A_RUN = 32 };
enum { USUAL_BLOCK = 128, FINE_LEVELS = 4095 };

/* NEON multiplies 16-bit numbers no faster than floats. */
static bool has_quick_pairs(const snug_context *context) {
    return context->cpu == CPU_AVX2 || context->cpu == CPU_AVX512;
}

integer_arithmetic integers_for(const snug_context *context, product_precision precision) {
    bool takes_bytes = precision == PRECISION_ROUGH && host_has_dot_products(context->cpu);
    if (precision == PRECISION_FULL || !(takes_bytes || has_quick_pairs(context)))
        return (integer_arithmetic){0};
    integer_form form = precision == PRECISION_FINE ? (integer_form){USUAL_BLOCK, 2, .levels = FINE_LEVELS}
                        : takes_bytes ? (integer_form){USUAL_BLOCK, 1, .levels = INT8_MAX}
                                      : (integer_form){USUAL_BLOCK, 1, SHORT_SUM_LEVELS, .short_sums = true};
    return (integer_arithmetic){form, form};
}

integer_arithmetic integers_for_activations(const snug_context *context, int block) {
    block = has_quick_pairs(context) ? block : 0;
    return (integer_arithmetic){{block, 2, INT8_MAX, .half_scale = block == 32}, {block, 2, .levels = INT16_MAX}};
}

const char *rough_products_name(const snug_context *context) {
    integer_form form = integers_for(context, PRECISION_ROUGH).left;
    return form.short_sums ? "int7" : form.block ? "int8" : "f32";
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

packed_matrix packed_from(packed_matrix whole, int64_t place) {
    whole.bytes = (char *)block_at(whole, 0, place);
    return whole;
}

packed_matrix packed_vectors(packed_matrix whole, int64_t first, int64_t count) {
    return (packed_matrix){whole.form, count, whole.depth, (char *)block_at(whole, first, 0), whole.side};
}

/* Floats on their way into one operand, or into a left and a right one of one shape. */
typedef struct {
    const integer_kernels *kernels;
    packed_matrix into;
    char *twin_bytes; /* of the right one, if `into` is the left */
    operand from;
    const float *factors;
    int64_t first, count; /* places */
} packing;

static void pack_block(const packing *job, int64_t vector, int64_t along) {
    const packed_matrix *into = &job->into;
    int64_t vectors = MAX(MIN(PANEL_VECTORS, into->vectors - vector), 0);
    panel_block *block = block_at(*into, vector, job->first + along);
    panel_block *twin = job->twin_bytes ? (void *)(job->twin_bytes + ((char *)block - into->bytes)) : NULL;
    job->kernels->pack(&(block_packing){
        into->form, operand_from(job->from, vectors ? vector : 0, along).values, job->from.stride, job->from.transposed,
        (int)vectors, (int)MIN(into->form.block, job->count - along), job->factors ? job->factors + along : NULL,
        into->side == LEFT_OPERAND ? block : NULL, into->side == LEFT_OPERAND ? twin : block});
}

static int64_t panels_to_fill(const packing *job) {
    bool in_runs = job->into.side == RIGHT_OPERAND || job->twin_bytes;
    return round_up(job->into.vectors, in_runs ? PACKED_VECTOR_STEP : PANEL_VECTORS) / PANEL_VECTORS;
}

/* A step takes floats that lie together: a panel's rows, or one block of a run of the columns. */
static int64_t packing_steps(const packing *job) {
    return job->from.transposed
               ? divide_up(job->count, job->into.form.block) * divide_up(panels_to_fill(job), PANELS_IN_A_RUN)
               : panels_to_fill(job);
}

static bool pack_step(void *user, int64_t step, int worker) {
    (void)worker;
    const packing *job = user;
    int64_t block = job->into.form.block;
    int64_t runs = divide_up(panels_to_fill(job), PANELS_IN_A_RUN), first = step % runs * PANELS_IN_A_RUN;
    for (int64_t panel = first; job->from.transposed && panel < MIN(first + PANELS_IN_A_RUN, panels_to_fill(job));
         panel++)
        pack_block(job, panel * PANEL_VECTORS, step / runs * block);
    for (int64_t along = 0; !job->from.transposed && along < job->count; along += block)
        pack_block(job, step * PANEL_VECTORS, along);
    return true;
}

void pack_part(const snug_context *context, packed_matrix into, int64_t first, int64_t count, operand from) {
    packing job = {KERNELS(integer_kernels, context->cpu), into, NULL, from, NULL, first, count};
    for (int64_t step = 0; step < packing_steps(&job); step++)
        pack_step(&job, step, 0);
}

/* A block's scales and offsets are laid out as its words are. */
void packed_swap(packed_matrix matrix, int64_t a, int64_t b, int64_t count, int64_t depth) {
    enum { WORD = sizeof(int32_t), LINE = PANEL_VECTORS * WORD };
    int64_t bytes = depth / matrix.form.block * panel_block_bytes(matrix.form);
    bool in_panels = (a | b | count) % PANEL_VECTORS == 0;
    for (int64_t i = 0; i < count; i += in_panels ? PANEL_VECTORS : 1) {
        char *first = (char *)block_at(matrix, a + i, 0) + (a + i) % PANEL_VECTORS * WORD;
        char *second = (char *)block_at(matrix, b + i, 0) + (b + i) % PANEL_VECTORS * WORD;
        if (in_panels)
            swap_bytes(first, second, bytes);
        for (int64_t at = 0; !in_panels && at < bytes; at += LINE)
            swap_bytes(first + at, second + at, WORD);
    }
}

typedef struct {
    const snug_context *context;
    packed_product work;
    bool lower_only;
} multiplication;

static bool multiply_task(void *user, int64_t index, int worker) {
    (void)worker;
    const multiplication *job = user;
    const packed_product *work = &job->work;
    const integer_kernels *kernels = KERNELS(integer_kernels, job->context->cpu);
    int64_t across = divide_up(work->right.vectors, TASK_COLUMNS), step = STEP_BYTES / work->right.form.size;
    int64_t first_row = index / across * TASK_ROWS, end_row = MIN(first_row + TASK_ROWS, work->left.vectors);
    int64_t column = index % across * TASK_COLUMNS, end_column = MIN(column + TASK_COLUMNS, work->right.vectors);
    /* Fewer columns leave room for more depth. */
    step *= TASK_COLUMNS / round_up(MIN(work->right.vectors, TASK_COLUMNS), PACKED_VECTOR_STEP);
    panel_product part = {work->right.form, .panel_bytes = panel_bytes(work->right), .c_stride = work->c_stride,
                          .has_dot_products = host_has_dot_products(job->context->cpu)};
    for (int64_t place = 0; place < work->depth; place += step) {
        part.right = block_at(work->right, column, place);
        part.depth = MIN(step, work->depth - place);
        part.accumulate = work->accumulate || place > 0;
        for (int64_t row = job->lower_only ? MAX(first_row, column) : first_row; row < end_row; row += PANEL_VECTORS) {
            part.left = block_at(work->left, row, place);
            part.rows = MIN(PANEL_VECTORS, end_row - row);
            part.columns = (job->lower_only ? MIN(end_column, row + part.rows) : end_column) - column;
            part.c = work->c + row * work->c_stride + column;
            kernels->multiply(&part);
        }
    }
    return true;
}

static bool multiply(snug_context *context, packed_product work, bool lower_only) {
    return parallel_for(context, divide_up(work.left.vectors, TASK_ROWS) * divide_up(work.right.vectors, TASK_COLUMNS),
                        multiply_task, &(multiplication){context, work, lower_only});
}

bool multiply_packed(snug_context *context, packed_product work) {
    return multiply(context, work, false);
}

bool multiply_by_packed(snug_context *context, matrix_product work, integer_form form, packed_matrix right) {
    if (work.rows == 0)
        return true;
    packed_matrix left = {form, work.rows, work.depth, NULL, LEFT_OPERAND};
    if (!(left.bytes = aligned_alloc(64, packed_bytes(left))))
        return fail_out_of_memory(context);
    packing job = {KERNELS(integer_kernels, context->cpu), left, NULL, work.a, NULL, 0, work.depth};
    bool ok =
        parallel_for(context, packing_steps(&job), pack_step, &job) &&
        multiply(context, (packed_product){left, right, work.depth, work.c, work.c_stride, work.accumulate}, false);
    free(left.bytes);
    return ok;
}

bool multiply_at(snug_context *context, product_precision precision, matrix_product work) {
    integer_arithmetic integers = integers_for(context, precision);
    if (!integers.left.block || work.columns == 0 || work.depth == 0)
        return dense_product(context, work);
    packed_matrix right = {integers.right, work.columns, work.depth, NULL, RIGHT_OPERAND};
    if (!(right.bytes = aligned_alloc(64, packed_bytes(right))))
        return fail_out_of_memory(context);
    packing job = {KERNELS(integer_kernels, context->cpu), right, NULL, turned(work.b), NULL, 0, work.depth};
    bool ok = parallel_for(context, packing_steps(&job), pack_step, &job) &&
              multiply_by_packed(context, work, integers.left, right);
    free(right.bytes);
    return ok;
}

bool add_scaled_gram(snug_context *context, gram_adder *add, const float *x, const float *factors, int64_t count,
                     int64_t size, float *gram) {
    float *scaled = factors ? malloc(count * size * sizeof *scaled) : NULL;
    if (factors && !scaled)
        return fail_out_of_memory(context);
    for (int64_t i = 0; factors && i < count; i++)
        KERNELS(row_kernels, context->cpu)->scale(scaled + i * size, x + i * size, factors[i], 0, size);
    bool ok = add(context, factors ? scaled : x, count, size, gram);
    free(scaled);
    return ok;
}

static float loudness(const snug_context *context, const float *x, const float *factors, int64_t row, int64_t size) {
    activation_peaks peaks = {0};
    KERNELS(row_kernels, context->cpu)->raise_peaks(&peaks, x + row * size, size);
    return peaks.value * (factors ? fabsf(factors[row]) : 1);
}

/* A text's first token is often thousands of times as large as the rest, which would round to nothing beside it. */
static bool first_drowns_others(const snug_context *context, const float *x, const float *factors, int64_t count,
                                int64_t size) {
    enum { OTHERS = 8, TIMES = 8 };
    float loudest = 0;
    for (int64_t row = 1; row < MIN(count, 1 + OTHERS); row++)
        loudest = fmaxf(loudest, loudness(context, x, factors, row, size));
    return count > 1 && loudness(context, x, factors, 0, size) > TIMES * loudest;
}

/* The sum is the exact Gram matrix of the rounded x, so it stays positive semi-definite. Rounding adds less than a
 * thousandth to the diagonal, which damping raises by far more. */
static bool add_packed_gram(snug_context *context, integer_form form, const float *x, const float *factors,
                            int64_t count, int64_t size, float *gram) {
    packed_matrix left = {form, size, count, NULL, LEFT_OPERAND};
    if (!(left.bytes = aligned_alloc(64, 2 * packed_bytes(left))))
        return fail_out_of_memory(context);
    packed_matrix right = {form, size, count, left.bytes + packed_bytes(left), RIGHT_OPERAND};
    packing job = {KERNELS(integer_kernels, context->cpu), left, right.bytes, transposed(x, size), factors, 0, count};
    bool ok = parallel_for(context, packing_steps(&job), pack_step, &job) &&
              multiply(context, (packed_product){left, right, count, gram, size, true}, true);
    free(left.bytes);
    return ok;
}

bool add_rough_gram(snug_context *context, const float *x, const float *factors, int64_t count, int64_t size,
                    float *gram) {
    if (count == 0)
        return true;
    integer_form form = integers_for(context, PRECISION_ROUGH).left;
    if (!form.block)
        return add_scaled_gram(context, dense_add_gram, x, factors, count, size, gram);
    int64_t apart = first_drowns_others(context, x, factors, count, size);
    return (!apart || add_packed_gram(context, form, x, factors, 1, size, gram)) &&
           add_packed_gram(context, form, x + apart * size, factors ? factors + apart : NULL, count - apart, size,
                           gram);
}
