#include "kernel/quick.h"

/* Fine numbers err 32 times less than those of 8 bits. */
enum { FINE_GAIN = 16 };

product_precision precision_for_damping(const snug_context *context, double damping, double least_for_rough) {
    double coarseness = integers_for(context, PRECISION_ROUGH).left.short_sums ? 2 : 1;
    return damping >= coarseness * least_for_rough  ? PRECISION_ROUGH
           : damping * FINE_GAIN >= least_for_rough ? PRECISION_FINE
                                                    : PRECISION_FULL;
}

uint64_t quick_bytes(const snug_context *context, product_precision precision, int64_t vectors, int64_t depth) {
    integer_form form = integers_for(context, precision).left;
    return form.block ? packed_bytes((packed_matrix){form, vectors, depth, .side = LEFT_OPERAND}) : 0;
}

bool quick_start(pool *memory, product_precision precision, operand_side side, operand floats, int64_t vectors,
                 int64_t depth, quick_matrix *out) {
    integer_arithmetic integers = integers_for(memory->context, precision);
    *out = (quick_matrix){floats, {side == LEFT_OPERAND ? integers.left : integers.right, vectors, depth, NULL, side}};
    return !integers.left.block || (out->packed.bytes = pool_alloc(memory, packed_bytes(out->packed), 1));
}

void quick_refresh(const snug_context *context, const quick_matrix *matrix, extent vectors, extent depth) {
    if (matrix->packed.bytes)
        pack_part(context, packed_vectors(matrix->packed, vectors.first, vectors.count), depth.first, depth.count,
                  operand_from(matrix->floats, vectors.first, depth.first));
}

void quick_swap(const quick_matrix *matrix, int64_t a, int64_t b, int64_t count, int64_t depth) {
    if (matrix->packed.bytes)
        packed_swap(matrix->packed, a, b, count, depth);
}

bool quick_multiply(snug_context *context, quick_product work) {
    return quick_multiply_from(context, 0, work);
}

bool quick_multiply_from(snug_context *context, int64_t from, quick_product work) {
    int64_t depth = work.depth - from;
    if (from && depth == 0)
        return true;
    if (work.left->packed.bytes)
        return multiply_packed(
            context,
            (packed_product){packed_from(packed_vectors(work.left->packed, work.rows.first, work.rows.count), from),
                             packed_from(packed_vectors(work.right->packed, 0, work.columns), from), depth, work.c,
                             work.c_stride, from > 0});
    return dense_product(context, (matrix_product){work.rows.count, work.columns, depth,
                                                   operand_from(work.left->floats, work.rows.first, from),
                                                   turned(operand_from(work.right->floats, 0, from)), work.c,
                                                   work.c_stride, .accumulate = from > 0});
}
