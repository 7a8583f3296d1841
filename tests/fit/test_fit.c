/* `fit` to a size: what it writes, what it says, and what it refuses. */
#include "base/result.h"
#include "format/model_file.h"
#include "support/tiny_model.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#define SHORT "--tokens 1k --row-length 64 --held-out-tokens 512"
#define LONGER "--tokens 1k --row-length 256 --held-out-tokens 1k --work work"
#define KEPT SHORT " --work work"

static json_t *fit(fixture *test, const char *words) {
    return printed_json(test, run_ok(test, "snug fit %s --json", words));
}

static double file_size(fixture *test, const char *path) {
    return strtod(run_ok(test, "wc -c < %s", path).out, NULL);
}

static void assert_only_the_model_is_here(fixture *test) {
    assert_string_equal(run_ok(test, "find . -name '*out.gguf*'").out, "");
    run_ok(test, "sha256sum -c sum");
}

static void write_model(fixture *test, tiny_model_options options) {
    tiny_model_write(test, "m.gguf", options);
    run_ok(test, "sha256sum m.gguf > sum");
}

/* Sets `count` weights of an F32 tensor, `step` apart. */
static void overwrite(fixture *test, const char *name, float value, int64_t count, int64_t step) {
    model_file model;
    assert_ok(test, model_open(test->context, "m.gguf", MODEL_WITH_DATA, &model));
    long start = model_find_tensor(&model, name)->data - model.parts[0].bytes;
    model_close(&model);
    FILE *file = fopen("m.gguf", "r+b");
    assert_non_null(file);
    for (int64_t i = 0; i < count; i++)
        assert_true(fseek(file, start + i * step * 4, SEEK_SET) == 0 && fwrite(&value, 4, 1, file) == 1);
    assert_int_equal(fclose(file), 0);
    run_ok(test, "sha256sum m.gguf > sum");
}

static void fills_each_size_and_gains_from_more_bytes(void **state) {
    fixture *test = *state;
    write_model(test, (tiny_model_options){.untied = true});
    double previous = INFINITY;
    for (int size = 450000; size <= 1050000; size += 300000) {
        json_t *result = fit(test, pool_format(&test->memory, "m.gguf --size %d -o out.gguf --force " KEPT, size));
        double bytes = snug_result_number(result, "output.bytes");
        double kld = snug_result_number(result, "held_out.kld.mean");
        assert_near(file_size(test, "out.gguf"), bytes, 0.5);
        assert_true(bytes <= size && bytes >= 0.995 * size);
        assert_true(kld > 0 && kld < previous / 2);
        previous = kld;
    }
    /* With bytes to spare, the source's own weights are best. */
    json_t *roomy = fit(test, "m.gguf --size 1GB -o out.gguf --force " KEPT);
    assert_true(snug_result_number(roomy, "held_out.kld.mean") < 1e-7);
}

static void beats_a_preset_of_the_same_size_and_reports_what_compare_does(void **state) {
    fixture *test = *state;
    write_model(test, (tiny_model_options){0});
    run_ok(test, "llama-quantize m.gguf preset.gguf Q4_K_M");
    json_t *result = fit(test, "m.gguf --like preset.gguf -o out.gguf " SHORT);
    assert_true(file_size(test, "out.gguf") <= file_size(test, "preset.gguf"));
    json_t *compared =
        printed_json(test, run_ok(test, "snug compare m.gguf out.gguf preset.gguf -c 64 --tokens 512 --json"));
    double ours = snug_result_number(compared, "candidates.0.kld.mean");
    assert_near(snug_result_number(result, "held_out.kld.mean"), ours, 1e-3 * ours);
    assert_true(ours < 0.7 * snug_result_number(compared, "candidates.1.kld.mean"));
    run_ok(test, "llama-completion -m out.gguf -p hello -n 4 -no-cnv </dev/null");
}

static void writes_the_same_bytes_on_any_threads(void **state) {
    fixture *test = *state;
    write_model(test, (tiny_model_options){.architecture = "granitemoe"});
    run_ok(test,
           "for t in 1 3; do snug fit m.gguf --bpw 4 -t $t -o $t.gguf " SHORT " || exit; done; cmp 1.gguf 3.gguf");
}

static void keeps_metadata_but_not_split_keys_and_names_a_preset(void **state) {
    fixture *test = *state;
    write_model(test, (tiny_model_options){.type = GGML_TYPE_BF16});
    run_ok(test, "llama-gguf-split --split-max-tensors 12 m.gguf part");
    json_t *result = fit(test, "part-00001-of-00002.gguf --bpw 4.9 --types q4_k,Q6_K " SHORT);
    const char *path = snug_result_string(result, "output.path");
    assert_contains(path, "-snug-Q4_K_M.gguf");
    model_file source, made;
    assert_ok(test, model_open(test->context, "m.gguf", MODEL_WITH_DATA, &source));
    assert_ok(test, model_open(test->context, path, MODEL_WITH_DATA, &made));
    for (const model_entry *entry = source.entries; entry < source.entries + source.entry_count; entry++) {
        const model_entry *kept = model_find_entry(&made, entry->key);
        assert_non_null(kept);
        if (strcmp(entry->key, "general.file_type") != 0)
            assert_memory_equal(kept->elements, entry->elements, entry->element_bytes);
    }
    assert_null(model_find_entry(&made, "split.count"));
    assert_int_equal(model_integer(&made, "general.file_type", -1), 15);
    assert_contains(model_string(&made, "snug.method", &test->memory), "16 rows of built-in text");
    for (size_t i = 0; i < made.tensor_count; i++) {
        int type = made.tensors[i].type.id;
        assert_true(made.tensors[i].dimensions == 1 ? type == GGML_TYPE_F32
                                                    : type == GGML_TYPE_Q4_K || type == GGML_TYPE_Q6_K);
    }
    model_close(&source);
    model_close(&made);
}

static void takes_a_quantized_source_and_text_of_ones_own(void **state) {
    fixture *test = *state;
    write_model(test, (tiny_model_options){.type = GGML_TYPE_Q8_0});
    const char *texts = "--calibration " SOURCE_FOLDER "/data/calibration/prose --held-out " SOURCE_FOLDER;
    json_t *result =
        fit(test, pool_format(&test->memory, "m.gguf --bpw 5 -o out.gguf " LONGER " %s/data/held-out/code", texts));
    assert_string_equal(snug_result_string(result, "held_out.exposure.label"), "held-out");
    result = fit(test,
                 pool_format(&test->memory, "m.gguf --bpw 5 -o same.gguf " LONGER " %s/data/calibration/prose", texts));
    assert_string_equal(snug_result_string(result, "held_out.exposure.label"), "calibration-domain");
}

static void effort_sets_the_tokens_and_the_search(void **state) {
    fixture *test = *state;
    write_model(test, (tiny_model_options){.layers = 1, .width = 64});
    json_t *fast = fit(test, "m.gguf --bpw 7 --effort fast --dry-run --row-length 64");
    assert_near(snug_result_number(fast, "calibration.tokens"), 8192, 0.5);
    /* With one type, and an importance matrix in place of tokens and correction, only the search can differ. */
    run_ok(test, "snug imatrix make m.gguf --tokens 512 -o i.gguf && echo '.*=q4_0' > recipe.txt");
    run_ok(test, "for e in fast default max; do snug fit m.gguf --recipe recipe.txt --imatrix i.gguf --effort $e "
                 "--held-out-tokens 128 -o $e.gguf && tail -c 8192 $e.gguf > $e.weights || exit; done");
    assert_int_equal(run(test, "cmp fast.weights default.weights").status, 1);
    assert_int_equal(run(test, "cmp default.weights max.weights").status, 1);
}

static void dead_and_tiny_weights_give_a_finite_model(void **state) {
    fixture *test = *state;
    write_model(test, (tiny_model_options){0});
    overwrite(test, "blk.0.attn_output.weight", 0, 256 * 256, 1);
    overwrite(test, "blk.1.attn_q.weight", 1e-11F, 256 * 256, 1);
    overwrite(test, "blk.1.ffn_gate.weight", 0.01F, 256 * 256, 1);
    overwrite(test, "blk.0.ffn_norm.weight", 0, 100, 2);
    json_t *result = fit(test, "m.gguf --bpw 5 -o out.gguf " SHORT);
    assert_true(snug_result_number(result, "held_out.kld.mean") < 0.1);
}

static void refuses_bad_input_and_leaves_nothing(void **state) {
    static const struct {
        const char *words, *cause;
    } cases[] = {
        {"m.gguf --size 10kB -o out.gguf", "the smallest possible is"},
        {"m.gguf --bpw 4 -o m.gguf --force", "input"},
        {"m.gguf --bpw 4 -o taken", "--force"},
        {"m.gguf --bpw 4 --size 1MB -o out.gguf", "one target"},
        {"m.gguf --bpw 4 --effort most -o out.gguf", "fast, default or max"},
        {"m.gguf --bpw four -o out.gguf", "--bpw needs"},
        {"m.gguf --bpw 4 --types q4_kk -o out.gguf", "Q4_K"},
        {"m.gguf --bpw 4 --calibration taken -o out.gguf", "2048"},
        {"cut.gguf --bpw 4 -o out.gguf", "cut.gguf"},
        {"taken --bpw 4 -o out.gguf", "GGUF"},
    };
    fixture *test = *state;
    write_model(test, (tiny_model_options){0});
    run_ok(test, "echo 'a few words' > taken; head -c 500000 m.gguf > cut.gguf");
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        outcome ran = run(test, "snug fit %s", cases[i].words);
        assert_refused(ran, cases[i].cause);
        assert_null(strstr(ran.err, "Calibrating"));
    }
    assert_only_the_model_is_here(test);
}

static void names_a_tensor_that_is_not_finite(void **state) {
    fixture *test = *state;
    write_model(test, (tiny_model_options){0});
    overwrite(test, "blk.1.ffn_up.weight", NAN, 1, 1);
    assert_refused(run(test, "snug fit m.gguf --bpw 4 -o out.gguf " SHORT), "blk.1.ffn_up.weight");
    overwrite(test, "blk.1.ffn_up.weight", 3e38F, 256, 1);
    assert_refused(run(test, "snug fit m.gguf --bpw 4 -o out.gguf " SHORT), "after tensor blk.1.ffn_up.weight");
    assert_only_the_model_is_here(test);
}

static void a_full_disk_or_an_interrupt_leaves_no_output(void **state) {
    fixture *test = *state;
    write_model(test, (tiny_model_options){.type = GGML_TYPE_Q8_0});
    assert_refused(run(test, "ulimit -f 100; snug fit m.gguf --bpw 4 -o out.gguf " KEPT), "cannot write");
    assert_refused(run(test, "ulimit -f 4000; snug fit m.gguf --recipe '.*=f32' -o out.gguf " KEPT),
                   "cannot write work/");
    /* A shell starts its background jobs deaf to SIGINT; snug listens all the same. */
    outcome stopped = run(test, "snug fit m.gguf --bpw 4 -o out.gguf 2>log & "
                                "until grep -q Calibrating log || ! kill -0 $!; do sleep 0.02; done; "
                                "kill -INT $!; wait $!; echo $?; cat log >&2");
    assert_string_equal(stopped.out, "130\n");
    assert_contains(stopped.err, "interrupted");
    assert_only_the_model_is_here(test);
}

static void float_activations_cost_nothing_and_score_the_proof(void **state) {
    fixture *test = *state;
    write_model(test, (tiny_model_options){0});
    json_t *rounded = fit(test, "m.gguf --recipe '.*=q6_k' -o q8.gguf " KEPT);
    json_t *floats = fit(test, "m.gguf --recipe '.*=q6_k' -o out.gguf --activations float " KEPT);
    assert_string_equal(snug_result_string(rounded, "settings.activations"), "q8");
    assert_true(snug_result_number(floats, "predicted_kld") < 0.95 * snug_result_number(rounded, "predicted_kld"));
    json_t *compared =
        printed_json(test, run_ok(test, "snug compare m.gguf out.gguf -c 64 --tokens 512 --activations float --json"));
    double expected = snug_result_number(compared, "candidates.0.kld.mean");
    assert_near(snug_result_number(floats, "held_out.kld.mean"), expected, 1e-3 * expected);
    assert_int_equal(json_dump_file(floats, "fit.json", 0), 0);
    assert_contains(run_ok(test, "snug report fit.json -o card.md && cat card.md").out,
                    "Arithmetic: float activations");
    assert_refused(run(test, "snug fit m.gguf --bpw 5 --activations q4"), "q8 or float");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(fills_each_size_and_gains_from_more_bytes),
        TEST(beats_a_preset_of_the_same_size_and_reports_what_compare_does),
        TEST(writes_the_same_bytes_on_any_threads),
        TEST(keeps_metadata_but_not_split_keys_and_names_a_preset),
        TEST(takes_a_quantized_source_and_text_of_ones_own),
        TEST(effort_sets_the_tokens_and_the_search),
        TEST(dead_and_tiny_weights_give_a_finite_model),
        TEST(refuses_bad_input_and_leaves_nothing),
        TEST(names_a_tensor_that_is_not_finite),
        TEST(a_full_disk_or_an_interrupt_leaves_no_output),
        TEST(float_activations_cost_nothing_and_score_the_proof),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
