#include "format/protected_tensor.h"
#include "support/support.h"
#include "types/kernel_times.h"
#include "types/table.h"

#include <math.h>

static tensor_type named(fixture *test, const char *name) {
    tensor_type type;
    assert_ok(test, tensor_type_parse(test->context, name, &type));
    return type;
}

static void sizes_rows_of_ik_types(void **state) {
    static const struct {
        const char *name;
        int id, bytes_for_4096, row_group;
    } cases[] = {
        {"iq3_ks", 156, 1634, 1},    {"IQ3_K_R4", 338, 1760, 4},  {"iq6_k", 141, 3392, 1},
        {"iq4_kss", 146, 2052, 1},   {"iq1_s_r4", 219, 770, 4},   {"iq2_bn", 135, 1028, 1},
        {"q8_kv", 151, 4104, 1},     {"q8_kv_r8", 398, 4100, 8},  {"mxfp4_r8", 353, 2176, 8},
        {"q8_k_r16", 397, 4128, 16}, {"bf16_r16", 230, 8192, 16}, {"q6_0", 133, 3328, 1},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        tensor_type type = named(*state, cases[i].name);
        assert_int_equal(type.id, cases[i].id);
        assert_int_equal(tensor_type_row_bytes(&type, 4096), cases[i].bytes_for_4096);
        assert_int_equal(type.row_group, cases[i].row_group);
        assert_false(type.standard);
    }
}

static void every_type_parses_from_its_spelling(void **state) {
    tensor_type type;
    for (int id = 0; id < TENSOR_TYPE_ID_LIMIT; id++)
        if (tensor_type_find(id, &type))
            assert_int_equal(named(*state, tensor_type_spelling(id)).id, id);
    assert_string_equal(tensor_type_spelling(GGML_TYPE_Q4_K), "q4_K");
    assert_string_equal(tensor_type_spelling(named(*state, "Q8_KV").id), "q8_KV");
}

/* What a new entry must get right. */
static void every_entry_is_whole(void **state) {
    (void)state;
    size_t listed = 0, found = 0;
    rounding_types_with_ik(&listed);
    for (int id = 0; id < TENSOR_TYPE_ID_LIMIT; id++) {
        const type_entry *entry = type_entry_of(id);
        tensor_type type = tensor_type_of(id);
        assert_false(type.standard && (entry->layout.block || entry->format || entry->activation_block));
        if (!entry->encoder)
            continue;
        found++;
        assert_true(tensor_type_is_decodable(id));
        assert_true(type_kernels_of(id).are_known && (type_is_timed(id) || !type.standard));
        assert_int_equal(type.block,
                         entry->encoder->grid.scales == SCALE_MULTIPLE ? SUPER_BLOCK_COLUMNS : BLOCK_COLUMNS);
        bool is_trellis = entry->format && entry->format->scheme->codes >= CODES_TRELLIS;
        assert_int_equal(tensor_type_activation_block(id), is_trellis ? BLOCK_COLUMNS : type.block);
    }
    assert_int_equal(found, listed);
}

static void a_type_that_was_not_measured_counts_as_slow_and_as_keeping_halves(void **state) {
    int unmeasured = named(*state, "iq2_bn").id;
    assert_false(tensor_type_is_decodable(unmeasured));
    assert_true(type_kernel_time(unmeasured, FAMILY_AVX2, 4096, true).single >=
                type_kernel_time(GGML_TYPE_IQ3_S, FAMILY_AVX2, 4096, true).single);
    assert_true(keeps_half_quantities(BACKEND_CUDA, unmeasured));
    assert_false(keeps_half_quantities(BACKEND_CUDA, GGML_TYPE_BF16));
    assert_int_equal(tensor_type_activation_block(GGML_TYPE_BF16), 0);
}

static void finds_the_nearest_type_that_fits(void **state) {
    static const int offered[] = {GGML_TYPE_IQ4_NL, GGML_TYPE_Q3_K, GGML_TYPE_Q4_K,
                                  GGML_TYPE_IQ4_XS, GGML_TYPE_Q6_K, GGML_TYPE_Q8_0};
    static const struct {
        const char *wanted;
        int64_t columns;
        int nearest;
    } cases[] = {{"iq3_k_r4", 256, GGML_TYPE_Q3_K},    {"iq4_k", 256, GGML_TYPE_Q4_K},
                 {"iq4_nl_r4", 256, GGML_TYPE_IQ4_NL}, {"iq4_ks", 256, GGML_TYPE_IQ4_XS},
                 {"iq3_k", 576, GGML_TYPE_IQ4_NL},     {"iq6_k", 100, -1}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        tensor_type type = named(*state, cases[i].wanted);
        assert_int_equal(
            tensor_type_nearest(&type, (int64_t[]){cases[i].columns, 64, 1, 1}, offered, COUNT_OF(offered)),
            cases[i].nearest);
    }
}

static const char *protection_of(const char *name, int64_t rows, int type) {
    const char *what = tensor_protection(&(model_tensor){name, tensor_type_of(type), 2, {256, rows, 1, 1}, 0, NULL});
    return what ? what : "";
}

static void knows_what_is_never_quantized(void **state) {
    (void)state;
    assert_string_equal(protection_of("blk.0.attn_q.weight", 8, GGML_TYPE_BF16), "");
    assert_string_equal(protection_of("blk.0.ssm_x.weight", 8, GGML_TYPE_BF16), "");
    assert_string_equal(protection_of("blk.0.attn_q.weight", 1, GGML_TYPE_F32), "a vector");
    assert_string_equal(protection_of("blk.0.ssm_norm.weight", 8, GGML_TYPE_F32), "a norm");
    assert_string_equal(protection_of("blk.0.ffn_gate_inp.weight", 8, GGML_TYPE_F32), "a router");
    assert_string_equal(protection_of("blk.0.ssm_conv1d_k.weight", 8, GGML_TYPE_F32), "a convolution");
    assert_string_equal(protection_of("position_embd.weight", 8, GGML_TYPE_F32), "a position table");
    assert_string_equal(protection_of("blk.0.ffn_gate_tid2eid.weight", 8, GGML_TYPE_I32), "a table of integers");
    assert_contains(protection_of("blk.0.ffn_up_exps.bias", 8, GGML_TYPE_F32), "a bias");
}

static void a_value_that_is_not_finite_is_found_at_any_place(void **state) {
    (void)state;
    static const int TYPES[] = {GGML_TYPE_F32, GGML_TYPE_F16, GGML_TYPE_BF16};
    static const float PLANTED[] = {NAN, INFINITY, -INFINITY, -65504};
    enum { COUNT = 37 };
    for (size_t i = 0; i < COUNT_OF(TYPES) * COUNT_OF(PLANTED) * (COUNT + 1); i++) {
        int type = TYPES[i % COUNT_OF(TYPES)];
        size_t place = i / COUNT_OF(TYPES) / COUNT_OF(PLANTED);
        float values[COUNT + 1] = {0}, stored[COUNT + 1];
        values[place] = PLANTED[i / COUNT_OF(TYPES) % COUNT_OF(PLANTED)];
        ggml_quantize_chunk(type, values, stored, 0, 1, COUNT + 1, NULL);
        assert_int_equal(tensor_type_all_finite(type, stored, COUNT), place == COUNT || isfinite(values[place]));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_value_that_is_not_finite_is_found_at_any_place),
                                       TEST(every_entry_is_whole),
                                       TEST(a_type_that_was_not_measured_counts_as_slow_and_as_keeping_halves),
                                       TEST(sizes_rows_of_ik_types),
                                       TEST(every_type_parses_from_its_spelling),
                                       TEST(finds_the_nearest_type_that_fits),
                                       TEST(knows_what_is_never_quantized)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
