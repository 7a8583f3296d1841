/* The model of a file's rates, against work that is counted by hand on tiny headers. */
#include "pace/pace.h"
#include "support/tiny_model.h"

typedef struct {
    model_file model;
    pace_model pace;
} subject;

static void open_subject(fixture *test, tiny_model_options options, subject *out) {
    options.header_only = true;
    tiny_model_write(test, "m.gguf", options);
    assert_ok(test, model_open(test->context, "m.gguf", MODEL_HEADER_ONLY, &out->model) &&
                        pace_model_make(&test->memory, &out->model, NULL, &out->pace));
}

/* For each weight of the tensor. */
static double time_of(const subject *self, processor cpu, const char *name, int type, pace_measure measure) {
    const model_tensor *tensor = model_find_tensor(&self->model, name);
    assert_non_null(tensor);
    return pace_of_tensor(&self->pace, cpu, tensor - self->model.tensors, type).of[measure] /
           (double)model_tensor_weights(tensor);
}

static void a_prompt_skips_the_head_and_the_last_feed_forward_layer(void **state) {
    processor cpu = processor_of_family(FAMILY_AVX512);
    kernel_time kernel = type_kernel_time(GGML_TYPE_Q4_K, cpu.family, 256, true);
    subject tied, untied;
    open_subject(*state, (tiny_model_options){0}, &tied);
    assert_near(time_of(&tied, cpu, "blk.0.ffn_up.weight", GGML_TYPE_Q4_K, PACE_PROMPT), kernel.batch, 1e-4);
    assert_near(time_of(&tied, cpu, "blk.1.attn_q.weight", GGML_TYPE_Q4_K, PACE_PROMPT), kernel.batch, 1e-4);
    assert_near(time_of(&tied, cpu, "blk.1.ffn_up.weight", GGML_TYPE_Q4_K, PACE_PROMPT), kernel.single / 512, 1e-4);
    assert_near(time_of(&tied, cpu, "token_embd.weight", GGML_TYPE_Q4_K, PACE_PROMPT), kernel.single / 512, 1e-4);
    assert_true(time_of(&tied, cpu, "token_embd.weight", GGML_TYPE_Q4_K, PACE_GENERATION) > kernel.single);
    model_close(&tied.model);

    open_subject(*state, (tiny_model_options){.untied = true}, &untied);
    assert_near(time_of(&untied, cpu, "token_embd.weight", GGML_TYPE_IQ3_S, PACE_GENERATION), 0, 0);
    assert_near(time_of(&untied, cpu, "output.weight", GGML_TYPE_Q4_K, PACE_MEMORY),
                1e12 * 4.5 / 8 / cpu.bytes_per_second, 1e-4);
    model_close(&untied.model);
}

static void experts_count_by_their_use_and_have_no_kernel_for_batches(void **state) {
    processor cpu = processor_of_family(FAMILY_AVX512);
    subject mixture;
    open_subject(*state, (tiny_model_options){.architecture = "qwen3moe", .experts = 8}, &mixture);
    assert_near(time_of(&mixture, cpu, "blk.0.ffn_up_exps.weight", GGML_TYPE_Q4_K, PACE_PROMPT),
                type_kernel_time(GGML_TYPE_Q4_K, cpu.family, 256, true).single * 2 / 8, 1e-4);
    model_close(&mixture.model);
}

static void generation_is_bound_by_arithmetic_on_few_cores_and_by_memory_on_many(void **state) {
    static const char NAME[] = "blk.0.attn_q.weight";
    processor few = processor_of_family(FAMILY_AVX2), many = few;
    many.cores = 64;
    subject dense;
    open_subject(*state, (tiny_model_options){0}, &dense);
    assert_true(time_of(&dense, few, NAME, GGML_TYPE_IQ3_S, PACE_GENERATION) >
                1.5 * time_of(&dense, few, NAME, GGML_TYPE_Q8_0, PACE_GENERATION));
    assert_near(time_of(&dense, many, NAME, GGML_TYPE_IQ3_S, PACE_GENERATION) /
                    time_of(&dense, many, NAME, GGML_TYPE_Q8_0, PACE_GENERATION),
                3.4375 / 8.5, 1e-3);
    model_close(&dense.model);
}

/* As in ggml_repack_get_optimal_repack_type. */
static void each_family_repacks_its_own_types(void **state) {
    (void)state;
    static const struct {
        int type;
        bool repacks[CPU_FAMILIES];
    } CASES[] = {{GGML_TYPE_Q4_K, {true, true, true}},
                 {GGML_TYPE_Q2_K, {false, true, false}},
                 {GGML_TYPE_Q6_K, {false, false, true}},
                 {GGML_TYPE_IQ4_XS, {false, false, false}}};
    for (size_t i = 0; i < COUNT_OF(CASES); i++)
        for (cpu_family family = 0; family < CPU_FAMILIES; family++)
            assert_int_equal(type_kernel_time(CASES[i].type, family, 256, true).batch <
                                 type_kernel_time(CASES[i].type, family, 256, false).batch,
                             CASES[i].repacks[family]);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_prompt_skips_the_head_and_the_last_feed_forward_layer),
        TEST(experts_count_by_their_use_and_have_no_kernel_for_batches),
        TEST(generation_is_bound_by_arithmetic_on_few_cores_and_by_memory_on_many),
        TEST(each_family_repacks_its_own_types),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
