#include "device/state.h"

enum { LOW_PART_SCALE = 2048, SUMMED_BLOCK = 32 };
/* No element of a vector exceeds the sum of their magnitudes, which so becomes the top of f16's range. */
static const float UNIT_SHARE = 0x1p-15F;
/* A matrix's unit is squared in a sum, and must stay a normal number. */
static const float LEAST_UNIT = 0x1p-120F, LEAST_MATRIX_UNIT = 0x1p-60F;

split_parts device_parts(const device *self, bool approximate) {
    return !approximate ? PARTS_HIGH_AND_LOW : self->prefers_bf16 ? PARTS_BF16 : PARTS_HIGH;
}

/* Of each run of `length` elements. */
static term *pooled(device *self, term *value, enum ggml_op_pool how, int64_t length) {
    term *runs = term_shaped(self, value, length, ggml_nelements(value) / length, 1, 1);
    return ggml_pool_2d(device_terms(self), runs, how, (int)length, 1, (int)length, 1, 0, 0);
}

/* One thread walks each run, so a long one goes in two steps. */
static term *largest_of(device *self, term *value, int64_t length) {
    if (length > 2 * SUMMED_BLOCK && length % SUMMED_BLOCK == 0)
        return pooled(self, pooled(self, value, GGML_OP_POOL_MAX, SUMMED_BLOCK), GGML_OP_POOL_MAX,
                      length / SUMMED_BLOCK);
    return pooled(self, value, GGML_OP_POOL_MAX, length);
}

term *term_peaks(device *self, term *value) {
    return largest_of(self, ggml_abs(device_terms(self), term_plain(self, value)), value->ne[0]);
}

term *term_block_sum_peaks(device *self, term *value) {
    struct ggml_context *all = device_terms(self);
    int64_t padded = round_up(value->ne[0], SUMMED_BLOCK);
    if (padded > value->ne[0])
        value = ggml_pad(all, term_plain(self, value), (int)(padded - value->ne[0]), 0, 0, 0);
    term *means = ggml_abs(all, pooled(self, value, GGML_OP_POOL_AVG, SUMMED_BLOCK));
    return ggml_scale(all, largest_of(self, means, padded / SUMMED_BLOCK), SUMMED_BLOCK);
}

static term *through_f16(device *self, term *value) {
    return ggml_cast(device_terms(self), ggml_cast(device_terms(self), value, GGML_TYPE_F16), GGML_TYPE_F32);
}

term *term_rounded_to_8_bits(device *self, term *value, int block) {
    struct ggml_context *all = device_terms(self);
    term *blocks = term_shaped(self, value, block, ggml_nelements(value) / block, 1, 1);
    term *step = ggml_scale_bias(all, term_peaks(self, blocks), 1.0F / 127, LEAST_UNIT);
    term *levels = ggml_round(all, ggml_div(all, blocks, step));
    return term_shaped_like(self, ggml_mul(all, levels, block == 32 ? through_f16(self, step) : step), value);
}

/* Not every back end can copy from bf16, but all can look it up. */
term *term_from_bf16(device *self, term *value) {
    struct ggml_context *all = device_terms(self);
    int64_t rows = ggml_nrows(value);
    term *each = ggml_cast(all, ggml_arange(all, 0, (float)rows, 1), GGML_TYPE_I32);
    return term_shaped_like(self, ggml_get_rows(all, term_shaped(self, value, value->ne[0], rows, 1, 1), each), value);
}

term *term_low_part(device *self, term *whole, term *high) {
    return ggml_scale(device_terms(self), ggml_sub(device_terms(self), whole, high), LOW_PART_SCALE);
}

/* A mean, since some back ends give each row of a sum a whole group of threads. */
static term *mean_magnitudes(device *self, term *value) {
    struct ggml_context *all = device_terms(self);
    term *magnitudes = ggml_abs(all, value);
    int64_t length = value->ne[0];
    if (length % SUMMED_BLOCK == 0) {
        magnitudes = pooled(self, magnitudes, GGML_OP_POOL_AVG, SUMMED_BLOCK);
        length /= SUMMED_BLOCK;
    }
    return length > 1 ? pooled(self, magnitudes, GGML_OP_POOL_AVG, length) : magnitudes;
}

split split_matrices(device *self, term *value, split_parts parts) {
    struct ggml_context *all = device_terms(self);
    value = term_plain(self, value);
    if (parts == PARTS_BF16)
        return (split){ggml_cast(all, value, GGML_TYPE_BF16), .factor = 1};
    term *unit = ggml_scale_bias(all, largest_of(self, mean_magnitudes(self, value), value->ne[1]),
                                 UNIT_SHARE * (float)value->ne[0], LEAST_MATRIX_UNIT);
    unit = term_shaped(self, unit, 1, 1, value->ne[2], value->ne[3]);
    term *scaled = ggml_div(all, value, unit), *high = ggml_cast(all, scaled, GGML_TYPE_F16);
    if (parts == PARTS_HIGH)
        return (split){high, NULL, unit, 1};
    term *low = term_low_part(self, scaled, ggml_cast(all, high, GGML_TYPE_F32));
    return (split){high, ggml_cast(all, low, GGML_TYPE_F16), unit, 1};
}

/* They stay in f32, which is the one type that every back end takes on the right. */
split split_vectors(device *self, term *value, split_parts parts) {
    struct ggml_context *all = device_terms(self);
    value = term_plain(self, value);
    if (parts == PARTS_BF16)
        return (split){value, .factor = 1};
    term *unit = ggml_scale_bias(all, mean_magnitudes(self, value), UNIT_SHARE * (float)value->ne[0], LEAST_UNIT);
    unit = term_shaped(self, unit, 1, value->ne[1], value->ne[2], value->ne[3]);
    term *scaled = ggml_div(all, value, unit);
    if (parts == PARTS_HIGH)
        return (split){scaled, NULL, unit, 1};
    term *high = through_f16(self, scaled);
    return (split){high, term_low_part(self, scaled, high), unit, 1};
}

split split_part(device *self, split vectors, int axis, int64_t first, int64_t count) {
    term **parts[] = {&vectors.high, &vectors.low, &vectors.unit};
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        if (*parts[i] && (*parts[i])->ne[axis] > 1)
            *parts[i] = term_plain(self, term_part(self, *parts[i], axis, first, count));
    return vectors;
}

static term *summed_in_f32(device *self, term *a, term *b) {
    term *product = ggml_mul_mat(device_terms(self), a, b);
    if (a->type != GGML_TYPE_BF16)
        ggml_mul_mat_set_prec(product, GGML_PREC_F32);
    return product;
}

term *term_product(device *self, split matrices, split vectors) {
    struct ggml_context *all = device_terms(self);
    term *sum = summed_in_f32(self, matrices.high, vectors.high);
    if (vectors.low) {
        term *rest = summed_in_f32(self, matrices.high, vectors.low);
        if (matrices.low)
            rest = ggml_add(all, rest, summed_in_f32(self, matrices.low, vectors.high));
        sum = ggml_add(all, sum, ggml_scale(all, rest, 1.0F / LOW_PART_SCALE));
    }
    if (!vectors.unit)
        return sum;
    return ggml_mul(all, sum,
                    matrices.unit ? ggml_mul(all, vectors.unit, matrices.unit)
                                  : ggml_scale(all, vectors.unit, matrices.factor));
}
