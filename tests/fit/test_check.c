/* Models on which the quadratic cost misleads: `fit` keeps within it, or notices and mends the file. */
#include "base/result.h"
#include "support/edited_model.h"
#include "support/ranks.h"
#include "support/tiny_model.h"

#include <string.h>

#define SHORT "--tokens 512 --row-length 64 --held-out-tokens 256"

static double engine_kld(fixture *test, const char *path) {
    return snug_result_number(
        printed_json(test, run_ok(test, "snug compare m.gguf %s --engine --tokens 512 --row-length 64 --json", path)),
        "candidates.0.kld.mean");
}

/* As in OLMo 2: a norm runs across all of Q, and most of its gains are nearly zero. */
static void rows_that_a_norm_silences_do_not_ruin_the_file(void **state) {
    fixture *test = *state;
    tiny_model_write(test, "m.gguf", (tiny_model_options){.architecture = "olmo2"});
    scale_weights(test, "m.gguf", "blk.0.attn_q_norm.weight", 64, 256, 1e-20F);
    /* Small rows have small gradients through the norm too. */
    scale_weights(test, "m.gguf", "blk.0.attn_q.weight", 64 * 256, INT64_MAX, 0.01F);
    run_ok(test, "llama-quantize m.gguf preset.gguf Q4_K_M");
    json_t *result = printed_json(test, run_ok(test, "snug fit m.gguf --like preset.gguf -o out.gguf --json " SHORT));
    assert_true(engine_kld(test, "out.gguf") < engine_kld(test, "preset.gguf"));
    /* Rounding was right the first time. */
    assert_true(snug_result_number(result, "self_check.first_kld") < 2 * snug_result_number(result, "predicted_kld"));
    assert_near(snug_result_number(result, "self_check.first_kld"), snug_result_number(result, "self_check.kld"), 0);
}

/* Attention so sharp that no gradient reaches Q and K, while any error in them moves it to another token. */
static void write_saturated_model(fixture *test) {
    tiny_model_write(test, "m.gguf", (tiny_model_options){.layers = 3});
    scale_weights(test, "m.gguf", "blk.1.attn_q.weight", 0, INT64_MAX, 1000);
    scale_weights(test, "m.gguf", "blk.1.attn_k.weight", 0, INT64_MAX, 1000);
}

static void saturated_attention_is_found_and_mended(void **state) {
    fixture *test = *state;
    write_saturated_model(test);
    outcome ran = run_ok(test, "snug fit m.gguf --bpw 5.5 -o out.gguf --json " SHORT);
    json_t *result = printed_json(test, ran), *tensors = result_get(result, "tensors");
    assert_contains(ran.err, "Looking for the tensors to blame");
    assert_true(snug_result_number(result, "self_check.kld") < snug_result_number(result, "self_check.first_kld") / 2);
    assert_true(snug_result_number(result, "output.bytes") <= snug_result_number(result, "output.target_bytes"));
    int mended = 0;
    for (size_t i = 0; i < json_array_size(tensors); i++) {
        const char *name = snug_result_string(json_array_get(tensors, i), "name");
        if (strcmp(name, "blk.1.attn_q.weight") == 0 || strcmp(name, "blk.1.attn_k.weight") == 0)
            mended += json_is_true(result_get(json_array_get(tensors, i), "repriced"));
    }
    assert_int_equal(mended, 2);

    /* Held-out rows take no part, and neither do threads, nor what the work folder keeps. */
    write_string("other.txt", "The ferry left at dawn, and nobody on the quay waved to it. Rain followed by noon, "
                              "and the gulls went inland to wait in the ploughed fields until the wind had turned. The "
                              "harbour master counted the boats twice, and then went home.");
    ran = run_ok(
        test,
        "snug fit m.gguf --bpw 5.5 -o again.gguf --tokens 512 --row-length 64 --held-out other.txt -t 1 --keep little");
    assert_contains(ran.out, "Priced again");
    assert_string_equal(run_ok(test, "cmp out.gguf again.gguf && find . -name '*partial'").out, "");
}

static void mending_holds_for_one_file(void **state) {
    fixture *test = *state;
    write_saturated_model(test);
    run_ok(test, "snug fit m.gguf --bpw 7 -o alone.gguf --work work " SHORT);
    json_t *both = printed_json(test, run_ok(test, "snug fit m.gguf --bpw 5,7 -o both.gguf --work work --json " SHORT));
    assert_true(snug_result_number(both, "self_check.kld") < snug_result_number(both, "self_check.first_kld"));
    run_ok(test, "cmp alone.gguf both-7bpw.gguf");
}

static void a_file_that_cannot_be_mended_is_refused(void **state) {
    fixture *test = *state;
    write_saturated_model(test);
    scale_weights(test, "m.gguf", "blk.1.attn_output.weight", 0, INT64_MAX, 4);
    assert_refused(run(test, "snug fit m.gguf --bpw 6 --types q5_0 -o out.gguf " SHORT), "the file would be ruined");
    assert_string_equal(run_ok(test, "find . -name '*out.gguf*'").out, "");
}

static void ranks_mend_too(void **state) {
    fixture *test = *state;
    require_mpi(test);
    write_saturated_model(test);
    json_t *result = printed_json(
        test, run_ok(test, MPIEXEC "2 snug fit m.gguf --bpw 5.5 -o out.gguf -t 1 --effort max --json " SHORT));
    assert_true(snug_result_number(result, "self_check.kld") < snug_result_number(result, "self_check.first_kld") / 2);
    assert_true(json_is_true(result_get(result, "held_out.confirmed.agrees")));
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(rows_that_a_norm_silences_do_not_ruin_the_file),
                                       TEST(saturated_attention_is_found_and_mended), TEST(mending_holds_for_one_file),
                                       TEST(a_file_that_cannot_be_mended_is_refused), TEST(ranks_mend_too)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
