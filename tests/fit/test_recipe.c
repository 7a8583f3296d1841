/* `fit` with what quant makers bring: recipes and importance matrices. */
#include "base/result.h"
#include "format/model_file.h"
#include "support/tiny_model.h"

#include <math.h>
#include <string.h>

#define SHORT_ROWS "--row-length 64 --held-out-tokens 512"
#define CALIBRATED "--tokens 1k --work work " SHORT_ROWS

static void assert_type(fixture *test, const char *path, const char *name, const char *type) {
    model_file model;
    assert_ok(test, model_open(test->context, path, MODEL_WITH_DATA, &model));
    assert_string_equal(model_find_tensor(&model, name)->type.name, type);
    model_close(&model);
}

static void assert_same_types(fixture *test, const char *first, const char *second) {
    json_t *compared = printed_json(test, run_ok(test, "snug recipe diff %s %s --json", first, second));
    assert_true(snug_result_number(compared, "same") > 0);
    assert_int_equal(json_array_size(result_get(compared, "changes")), 0);
}

static double measured_kld(fixture *test, const char *path) {
    outcome ran = run_ok(test, "snug compare m.gguf %s --text %s --tokens 512 -c 64 --json", path,
                         SOURCE_FOLDER "/data/held-out/prose");
    return snug_result_number(printed_json(test, ran), "candidates.0.kld.mean");
}

static void keeps_the_types_and_rounds_better_than_stock(void **state) {
    fixture *test = *state;
    tiny_model_write(test, "m.gguf", (tiny_model_options){.untied = true});
    write_string("recipe.txt", "blk\\.0\\.ffn_down=q6_k\nattn_v=q5_1\n^output=q8_0\n.*=q3_k\n");
    outcome ran = run_ok(test, "snug fit m.gguf --recipe recipe.txt -o ours.gguf " CALIBRATED);
    assert_contains(ran.out, "Never quantized, though a rule of the recipe takes them");
    assert_null(strstr(ran.err, "takes no tensor"));
    run_ok(test, "llama-quantize --tensor-type-file recipe.txt m.gguf stock.gguf Q8_0");
    assert_type(test, "ours.gguf", "blk.0.ffn_down.weight", "Q6_K");
    assert_same_types(test, "ours.gguf", "stock.gguf");
    assert_true(measured_kld(test, "ours.gguf") < measured_kld(test, "stock.gguf"));

    write_string("saved.txt",
                 "\xEF\xBB\xBF# mine\r\n blk\\.0\\.ffn_down = Q6_K \r\nattn_v=Q5_1,^output=Q8_0\r\n.*=Q3_K");
    run_ok(test, "snug fit m.gguf --recipe saved.txt -o again.gguf " CALIBRATED " && cmp ours.gguf again.gguf");
}

static void rules_pin_their_tensors_and_the_rest_is_allocated(void **state) {
    fixture *test = *state;
    tiny_model_write(test, "m.gguf", (tiny_model_options){0});
    json_t *result = printed_json(
        test, run_ok(test, "snug fit m.gguf --recipe 'ffn_up=q8_0 attn_v=q2_k' --bpw 5 -o o.gguf --json " CALIBRATED));
    assert_type(test, "o.gguf", "blk.1.ffn_up.weight", "Q8_0");
    assert_type(test, "o.gguf", "blk.0.attn_v.weight", "Q2_K");
    double used = snug_result_number(result, "output.bytes") / snug_result_number(result, "output.target_bytes");
    assert_true(used > 0.99 && used <= 1);
    assert_refused(run(test, "snug fit m.gguf --recipe ffn=q8_0 --bpw 4 -o no.gguf"), "smallest possible");
    write_string("slip.txt", "ffn=q8_0\nattn_vv=q8_0\n");
    assert_contains(run(test, "snug fit m.gguf --recipe slip.txt --bpw 4").err, "line 2 of slip.txt takes no tensor;");
}

static void refuses_rules_that_it_cannot_keep(void **state) {
    static const struct {
        const char *rules, *cause;
    } cases[] = {
        {"attn_q=q4_k\nffn_up=q4_k_r4\n.*=q8_0", "line 2: snug cannot encode Q4_K_R4; the nearest that it can is Q4_K"},
        {"attn_q=q4_k", "no rule of the recipe takes"},
        {"\nblk\\.(1=q4_k", "line 2"},
        {".*=q4k", "did you mean Q4_K"},
    };
    fixture *test = *state;
    tiny_model_write(test, "m.gguf", (tiny_model_options){.layers = 1});
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        write_string("recipe.txt", cases[i].rules);
        assert_refused(run(test, "snug fit m.gguf --recipe recipe.txt -o o.gguf"), cases[i].cause);
    }
    tiny_model_write(test, "narrow.gguf", (tiny_model_options){.layers = 1, .width = 64});
    assert_refused(run(test, "snug fit narrow.gguf --recipe '.*=q4_k' -o o.gguf"), "not whole blocks of Q4_K");
    assert_false(file_exists("o.gguf"));
}

static void a_dry_run_prints_the_recipe_of_the_real_one(void **state) {
    fixture *test = *state;
    tiny_model_write(test, "SOURCE.gguf", (tiny_model_options){.architecture = "granitemoe"});
    outcome dry = run_ok(test, "snug fit SOURCE.gguf --bpw 5.5 --dry-run -o o.gguf " CALIBRATED " | tee recipe.txt");
    assert_contains(dry.out, "# Predicted KLD 0.");
    assert_contains(dry.err, "snug imatrix make");
    assert_false(file_exists("o.gguf"));
    assert_refused(run(test, "snug fit SOURCE.gguf --bpw 5.5,7 --dry-run"), "one recipe");
    run_ok(test, "snug recipe check recipe.txt SOURCE.gguf --strict");
    run_ok(test, "snug fit SOURCE.gguf --bpw 5.5 -o o.gguf " CALIBRATED);
    assert_same_types(test, "recipe.txt", "o.gguf");

    const char *command = strstr(dry.err, "grep -v");
    assert_non_null(command);
    run_ok(test, "snug imatrix make SOURCE.gguf --tokens 256 -c 64 -o imatrix.gguf");
    run_ok(test, "%s", pool_string(&test->memory, command, strcspn(command, "\n")));
    assert_same_types(test, "OUTPUT.gguf", "o.gguf");
}

static void an_importance_matrix_stands_in_for_calibration(void **state) {
    fixture *test = *state;
    tiny_model_write(test, "m.gguf", (tiny_model_options){.architecture = "granitemoe"});
    run_ok(test, "snug imatrix make m.gguf --tokens 1k -c 64 -o i.gguf && snug imatrix convert i.gguf -o i.dat");
    run_ok(test, "llama-quantize m.gguf stock.gguf Q4_0");
    static const char *const matrices[] = {"i.gguf", "i.dat"};
    for (size_t i = 0; i < COUNT_OF(matrices); i++) {
        outcome ran = run_ok(
            test, "snug fit m.gguf --imatrix %s --like stock.gguf -o o.gguf --force --json " SHORT_ROWS, matrices[i]);
        json_t *result = printed_json(test, ran);
        assert_null(result_get(result, "calibration"));
        assert_null(strstr(ran.err, "Calibrating"));
        assert_true(snug_result_number(result, "output.bytes") <= snug_result_number(result, "output.target_bytes"));
        assert_true(measured_kld(test, "o.gguf") < measured_kld(test, "stock.gguf"));
    }
}

/* A good search alone beats the presets, so that does not show that the matrix is read. */
static void another_importance_matrix_gives_other_weights(void **state) {
    fixture *test = *state;
    tiny_model_write(test, "m.gguf", (tiny_model_options){.width = 64, .layers = 1});
    run_ok(test,
           "for n in 64 512; do snug imatrix make m.gguf --tokens $n -c 64 -o $n.dat && snug fit m.gguf --imatrix "
           "$n.dat --recipe '.*=q4_0' --held-out-tokens 128 -o $n.gguf && tail -c 8192 $n.gguf > $n.weights || exit; "
           "done");
    assert_int_equal(run(test, "cmp 64.weights 512.weights").status, 1);
}

static void refuses_a_matrix_that_does_not_serve(void **state) {
    fixture *test = *state;
    tiny_model_write(test, "m.gguf", (tiny_model_options){.width = 64});
    tiny_model_write(test, "other.gguf", (tiny_model_options){.width = 96});
    run_ok(test, "snug imatrix make m.gguf --tokens 128 -c 64 -o i.dat && head -c 1000 i.dat > cut.dat");
    assert_refused(run(test, "snug fit other.gguf --imatrix i.dat --bpw 8 -o o.gguf"), "for blk.0.attn_k.weight");
    assert_refused(run(test, "snug fit m.gguf --imatrix cut.dat --bpw 8 -o o.gguf"), "ends within blk.0.");
    assert_refused(run(test, "snug fit m.gguf --imatrix i.dat --vocab-sweep --bpw 8 -o o.gguf"), "stands in");
    assert_refused(run(test, "snug fit m.gguf --imatrix i.dat --bpw 8 -o i.dat --force"), "input");
    assert_false(file_exists("o.gguf"));
}

static void a_sweep_reaches_the_experts_that_text_misses(void **state) {
    fixture *test = *state;
    tiny_model_write(test, "m.gguf",
                     (tiny_model_options){.architecture = "granitemoe", .width = 64, .layers = 1, .experts = 24});
    run_ok(test, "yes a | head -c 2000 > text.txt");
    const char *fit = "snug fit m.gguf --calibration text.txt --tokens 128 --bpw 7 -o o.gguf --force --json";
    json_t *plain = printed_json(test, run_ok(test, "%s " SHORT_ROWS, fit));
    json_t *swept = printed_json(test, run_ok(test, "%s --vocab-sweep " SHORT_ROWS, fit));
    assert_true(snug_result_number(plain, "experts.unreached") > 0);
    assert_near(snug_result_number(swept, "experts.unreached"), 0, 0);
}

static void sensitivity_predicts_a_tensor_alone(void **state) {
    static const char *const names[] = {"blk.0.attn_v.weight", "blk.1.attn_q.weight", "blk.1.ffn_down.weight"};
    fixture *test = *state;
    tiny_model_write(test, "m.gguf", (tiny_model_options){.width = 64});
    const char *inspect = "snug inspect m.gguf --sensitivity --tokens 1k --row-length 64 --work work";
    outcome table = run_ok(test, "%s", inspect);
    assert_contains(table.out, "ffn_down");
    assert_contains(table.out, "\nall ");
    const json_t *tensors = result_get(printed_json(test, run_ok(test, "%s --json", inspect)), "tensors");
    assert_int_equal(json_array_size(tensors), 1 + 2 * 7);
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        double predicted = NAN;
        for (size_t k = 0; k < json_array_size(tensors); k++)
            if (strcmp(snug_result_string(json_array_get(tensors, k), "name"), names[i]) == 0)
                predicted = snug_result_number(json_array_get(tensors, k), "sensitivity");
        outcome ran =
            run_ok(test, "snug fit m.gguf --recipe '%s=q4_0 .*=f32' -o o.gguf --force --json " CALIBRATED, names[i]);
        assert_contains(ran.err, "Using the curvature");
        assert_near(log2(snug_result_number(printed_json(test, ran), "held_out.kld.mean") / predicted), 0, 1);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(keeps_the_types_and_rounds_better_than_stock),
        TEST(rules_pin_their_tensors_and_the_rest_is_allocated),
        TEST(refuses_rules_that_it_cannot_keep),
        TEST(a_dry_run_prints_the_recipe_of_the_real_one),
        TEST(an_importance_matrix_stands_in_for_calibration),
        TEST(another_importance_matrix_gives_other_weights),
        TEST(refuses_a_matrix_that_does_not_serve),
        TEST(a_sweep_reaches_the_experts_that_text_misses),
        TEST(sensitivity_predicts_a_tensor_alone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
