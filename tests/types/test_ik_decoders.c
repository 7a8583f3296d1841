/* Decoders of ik_llama.cpp's types. Its own decoder is the judge where its cases are at hand. */
#include "support/support.h"

#include "base/random.h"
#include "format/model_file.h"
#include "kernel/round_one_lane.h"
#include "support/ik_cases.h"
#include "types/table.h"

#include "kernel/round_levels.h"

#include <stdlib.h>

enum { IQ6_K = 141, IQ2_KT = 153, IQ3_KT = 154, IQ4_KS_R4 = 344, READABLE_TYPES = 23 };

static void decoders_match_the_shared_cases(void **state) {
    ik_cases cases = ik_cases_read(*state);
    for (const ik_case *item = cases.items; item < cases.items + cases.count; item++)
        for (int row = 0; row < IK_CASE_ROWS; row++) {
            float values[IK_CASE_COLUMNS], multiplied[IK_CASE_COLUMNS];
            const float *expected = item->values + row * IK_CASE_COLUMNS;
            int id = item->type.id;
            ik_decode_row(&item->type, type_entry_of(id)->format, AS_DEQUANTIZED, item->bytes, row, values,
                          IK_CASE_COLUMNS);
            tensor_type_decode_row(&item->type, item->bytes, row, multiplied, IK_CASE_COLUMNS);
            double largest = 0, gain = id == IQ2_KT ? 1.05 : id == IQ3_KT ? 1.01 : 1;
            for (int j = 0; j < IK_CASE_COLUMNS; j++)
                largest = fmax(largest, fabsf(expected[j]));
            for (int j = 0; j < IK_CASE_COLUMNS; j++) {
                assert_near(values[j], expected[j], 3e-7 * largest);
                /* IQ6_K's products round each level, of at most 127, to a whole number. */
                assert_near(multiplied[j], gain * expected[j], (id == IQ6_K ? 0.6 / 121 : 3e-7) * largest);
            }
        }
}

static uint8_t *random_bytes(size_t size, uint64_t seed) {
    uint8_t *bytes = malloc(size);
    for (size_t i = 0; bytes && i < size; i++)
        bytes[i] = (uint8_t)random_next(&seed);
    return bytes;
}

/* So the planes leave no gap, and any bytes at all are a block. The sanitizer watches the ends. */
static void fields_and_units_hold_every_bit_of_a_matrix(void **state) {
    (void)state;
    enum { ROWS = 8, COLUMNS = 512 };
    int readable = 0;
    for (int id = 0; id < TENSOR_TYPE_ID_LIMIT; id++) {
        const ik_format *format = type_entry_of(id)->format;
        if (!format)
            continue;
        readable++;
        tensor_type type = tensor_type_of(id);
        size_t size = ROWS * tensor_type_row_bytes(&type, COLUMNS);
        uint8_t *bytes = random_bytes(size, id), *copy = random_bytes(size, 0);
        for (int row = 0; row < ROWS; row++) {
            tensor_type_decode_row(&type, bytes, row, (float[COLUMNS]){0}, COLUMNS);
            for (int block = 0; block < COLUMNS / type.block; block++) {
                ik_place place = ik_place_of(&type, COLUMNS, row, block);
                ik_fields fields;
                ik_read_fields(format, bytes + place.block, place.row_in_group, &fields);
                ik_write_fields(format, &fields, place.row_in_group, copy + place.block);
                memcpy(copy + place.unit, bytes + place.unit, place.unit_is_float ? 4 : 2);
            }
        }
        assert_memory_equal(copy, bytes, size);
        free(bytes);
        free(copy);
    }
    assert_int_equal(readable, READABLE_TYPES);
}

/* Four units, then the spans' bytes row by row, then four bytes of codes from each row in turn. */
static void a_model_gives_any_row_of_an_interleaved_matrix(void **state) {
    fixture *test = *state;
    uint8_t bytes[4 * (4 + 136)] = {0};
    memcpy(bytes, (float[]){1, 2, 0.5F, 4}, 16);
    bytes[16 + 2] = 2 * 65 + 1;
    bytes[16 + 32 + 2 * 4] = 0xf9;
    model_tensor tensor = {"w", tensor_type_of(IQ4_KS_R4), 2, {256, 4, 1, 1}, sizeof bytes, bytes};
    float values[256];
    assert_ok(test, model_read_rows(test->context, &tensor, 2, 1, values));
    assert_near(values[0], 0.5 * 3 * (13 + 4), 0);
    assert_near(values[8], 0.5 * 3 * (113 + 4), 0);
    assert_near(values[32], 0.5 * -127 * -127, 0);

    memcpy(bytes + 8, &(float){NAN}, 4);
    assert_fails(test, model_read_rows(test->context, &tensor, 2, 1, values), "holds a NaN");
    tensor.shape[1] = 3;
    assert_fails(test, model_read_rows(test->context, &tensor, 0, 1, values), "groups of 4");
}

static void each_curve_finds_the_nearest_level_of_its_table(void **state) {
    (void)state;
    int curves = 0;
    for (int id = 0; id < TENSOR_TYPE_ID_LIMIT; id++) {
        const type_entry *entry = type_entry_of(id);
        if (!entry->encoder || !entry->encoder->grid.curve)
            continue;
        curves++;
        const level_grid *grid = &entry->encoder->grid;
        const ik_scheme *scheme = entry->format->scheme;
        assert_near(grid->shift, scheme->shift, 0);
        for (int quarters = -601; quarters < 600; quarters += 2) {
            float x = (float)quarters / 4, nearest = INFINITY;
            for (int code = 0; code < 1 << scheme->code_bits; code++) {
                float level = (float)(scheme->levels[code] + scheme->shift);
                nearest = fabsf(level - x) < fabsf(nearest - x) ? level : nearest;
            }
            floats found = nearest_level(LEVELS_ON_CURVE, grid->curve, lanes_all(x), lanes_all(grid->shift),
                                         lanes_all(grid->lowest), lanes_all(grid->highest));
            assert_near(found[0], nearest, 0);
        }
    }
    assert_int_equal(curves, 16);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(decoders_match_the_shared_cases), TEST(each_curve_finds_the_nearest_level_of_its_table),
        TEST(fields_and_units_hold_every_bit_of_a_matrix), TEST(a_model_gives_any_row_of_an_interleaved_matrix)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
