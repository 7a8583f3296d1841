/* Rows of ik_llama.cpp's types to floats. */
#include "types/ik/format.h"

#include <string.h>

static float read_unit(const uint8_t *matrix, ik_place place) {
    float unit;
    ggml_fp16_t half;
    if (place.unit_is_float) {
        memcpy(&unit, matrix + place.unit, sizeof unit);
        return unit;
    }
    memcpy(&half, matrix + place.unit, sizeof half);
    return ggml_fp16_to_fp32(half);
}

static void trellis_levels(const ik_scheme *scheme, const ik_fields *fields, int8_t *restrict levels) {
    int group = scheme->group, i = 0;
    for (int span = 0; span < IK_BLOCK / scheme->span; span++)
        for (; i * group < (span + 1) * scheme->span; i++)
            ik_trellis_levels(scheme, fields->of[SHIFT][span], fields->of[CODE_HIGH_BYTE][i] << 8 | fields->of[CODE][i],
                              levels + i * group);
    for (int j = 0; j < IK_BLOCK; j++)
        levels[j] = (int8_t)(fields->of[SIGN][j] ? -levels[j] : levels[j]);
}

/* Before their shifts. */
static void find_levels(const ik_scheme *scheme, const ik_fields *fields, int8_t *restrict levels) {
    const uint8_t *codes = fields->of[CODE];
    if (scheme->codes == CODES_EVEN)
        for (int j = 0; j < 32; j++)
            levels[j] = (int8_t)(codes[j] - 32);
    else if (scheme->codes == CODES_TABLE)
        for (int j = 0; j < IK_BLOCK; j++)
            levels[j] = scheme->levels[codes[j]];
    else if (scheme->codes == CODES_PAIRS)
        for (int j = 0; j < IK_BLOCK; j += 2)
            memcpy(levels + j, scheme->levels + 2 * codes[j / 2], 2);
    else
        trellis_levels(scheme, fields, levels);
}

static void decode_block(const ik_scheme *scheme, const float *cubic, const ik_fields *fields, float unit,
                         float *restrict values, int count) {
    enum { RUN = 16 };
    int8_t levels[IK_BLOCK] = {0};
    find_levels(scheme, fields, levels);
    for (int first = 0; first < count; first += RUN) {
        int span = first / scheme->span;
        float scale = unit * (float)ik_multiple(scheme, fields->of[MULTIPLE][span]);
        float shift = scheme->codes == CODES_TABLE ? (float)(fields->of[SHIFT][span] * scheme->shift) : 0;
        for (int j = 0; j < RUN; j++)
            values[first + j] = scale * ((float)levels[first + j] + shift);
        for (int j = first; cubic && j < first + RUN; j++) {
            float code = fields->of[CODE][j];
            values[j] = scale * (((cubic[3] * code + cubic[2]) * code + cubic[1]) * code + cubic[0] + shift);
        }
    }
}

void ik_decode_row(const tensor_type *type, const ik_format *format, ik_reading reading, const uint8_t *matrix,
                   int64_t row, float *values, int64_t columns) {
    const ik_scheme *scheme = format->scheme;
    float gain = reading == AS_MULTIPLIED && scheme->product_gain ? scheme->product_gain : 1;
    const float *cubic = reading == AS_DEQUANTIZED ? scheme->dequantizer_cubic : NULL;
    for (int64_t block = 0; block < columns / type->block; block++) {
        ik_place place = ik_place_of(type, columns, row, block);
        ik_fields fields;
        ik_read_fields(format, matrix + place.block, place.row_in_group, &fields);
        decode_block(scheme, cubic, &fields, gain * read_unit(matrix, place), values + block * type->block,
                     type->block);
    }
}
