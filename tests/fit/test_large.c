/* `fit` within a cap on memory, and into several parts. */
#include "base/result.h"
#include "support/tiny_model.h"

#include <ggml.h>
#include <stdlib.h>
#include <string.h>

#define SHORT "--tokens 256 --row-length 64 --held-out-tokens 128"

static void a_cap_is_kept_and_changes_no_byte(void **state) {
    skip_under_sanitizer();
    static const char FIT[] = "snug fit m.gguf --bpw 6 --types q4_0,q8_0 -t 2 --json " SHORT;
    fixture *test = *state;
    tiny_model_write(test, "m.gguf", (tiny_model_options){.layers = 32});
    outcome refused = run(test, "%s -o no.gguf --memory 30MB", FIT);
    assert_refused(refused, "and 30.0 MB may be used; raise --memory");
    assert_null(strstr(refused.err, "Calibrating"));

    double cap =
        snug_result_number(printed_json(test, run_ok(test, "%s --estimate", FIT)), "estimate.least_memory_bytes");
    /* Though the text is the first thing that does not fit. */
    refused = run(test, "seq 300000 > long.txt; %s -o no.gguf --memory 1MB --calibration long.txt", FIT);
    assert_refused(refused, "raise --memory to ");
    assert_true(1e6 * strtod(strstr(refused.err, "--memory to ") + strlen("--memory to "), NULL) >= cap);
    outcome capped = run_ok(test, "%s -o capped.gguf --memory %.0f", FIT, cap);
    assert_true(children_peak_bytes() <= cap);
    assert_contains(capped.err, "Estimate: ");
    assert_null(strstr(capped.err, "activations 0 "));
    json_t *result = printed_json(test, capped);
    assert_near(snug_result_number(result, "peak_memory_bytes"), children_peak_bytes(), 0.05 * cap);
    assert_true(snug_result_number(result, "estimate.memory_bytes") <= cap);

    result = printed_json(test, run_ok(test, "%s -o free.gguf && cmp capped.gguf free.gguf", FIT));
    assert_true(children_peak_bytes() > 1.2 * cap);
    double stated = snug_result_number(result, "estimate.memory_bytes");
    assert_true(stated >= children_peak_bytes() && stated < 2 * children_peak_bytes());
}

static void parts_are_those_of_the_stock_tool(void **state) {
    static const char FIT[] = "snug fit m.gguf --size 900kB --work work " SHORT;
    fixture *test = *state;
    tiny_model_write(test, "m.gguf", (tiny_model_options){0});
    json_t *result =
        printed_json(test, run_ok(test, "%s -o out.gguf --split-max-size 300kB --json | tee fit.json", FIT));
    const json_t *parts = result_get(result, "output.parts");
    const char *first = pool_format(&test->memory, "out-00001-of-%05zu.gguf", json_array_size(parts));
    assert_uint_in_range(json_array_size(parts), 3, 5);
    assert_string_equal(snug_result_string(result, "output.path"), first);
    assert_string_equal(run_ok(test, "find . -name '*out*.gguf*' '(' -size +300000c -o ! -name 'out-*' ')'").out, "");
    double bytes = strtod(run_ok(test, "cat out-*.gguf | wc -c").out, NULL);
    assert_near(snug_result_number(result, "output.bytes"), bytes, 0);
    assert_true(bytes <= 900000 && bytes > 890000);

    run_ok(test, "llama-completion -m %s -p hello -n 4 -no-cnv && llama-gguf-split --merge %s merged.gguf", first,
           first);
    json_t *compared = printed_json(test, run_ok(test, "snug compare m.gguf merged.gguf -c 64 --tokens 128 --json"));
    assert_near(snug_result_number(compared, "candidates.0.kld.mean"), snug_result_number(result, "held_out.kld.mean"),
                1e-7);
    run_ok(test, "snug report --verify fit.json");
    assert_int_equal(run(test, "echo >> out-00002-of-*; snug report --verify fit.json").status, SNUG_FAIL);

    outcome again = run(test, "%s -o out.gguf --split-max-size 300kB", FIT);
    assert_refused(again, "--force");
    assert_null(strstr(again.err, "Estimate"));
    run_ok(test, "%s -o one.gguf --split-max-size 1MB && test -e one.gguf", FIT);
    run_ok(test, "%s -o one.gguf --split-max-size 600kB --force", FIT);
    assert_string_equal(run_ok(test, "echo one*").out, "one-00001-of-00002.gguf one-00002-of-00002.gguf\n");
    run_ok(test, "%s -o one.gguf --split-max-size 1MB --force", FIT);
    assert_string_equal(run_ok(test, "echo one*").out, "one.gguf\n");
    assert_contains(run_ok(test, "%s -o many.gguf --split-max-size 40kB", FIT).err, "cannot be divided");
    run_ok(test, "llama-completion -m many-00001-* -p hello -n 4 -no-cnv");
    assert_string_equal(run_ok(test, "%s -o many.gguf --split-max-size 1MB --force >&2; echo many*", FIT).out,
                        "many.gguf\n");
}

static void a_lost_part_is_made_again_alone(void **state) {
    static const char FIT[] = "snug fit m.gguf --bpw 6 --types q4_0,q8_0 -o out.gguf --split-max-size 40kB " SHORT;
    static const char OTHERS[] = "stat -c '%i %y' out-0000[2-9]-*";
    fixture *test = *state;
    tiny_model_write(test, "m.gguf", (tiny_model_options){.width = 64});
    run_ok(test, "%s && sha256sum out-* > sums && rm out-00001-*", FIT);
    const char *before = run_ok(test, "%s", OTHERS).out;
    assert_refused(run(test, "%s --effort fast", FIT), "comes from another fit");
    assert_contains(run_ok(test, "%s && sha256sum --quiet -c sums", FIT).err, "Reusing the tensors of");
    assert_string_equal(run_ok(test, "%s", OTHERS).out, before);

    run_ok(test, "rm out-00001-*; printf damage | dd of=$(echo out-00002-*) bs=1 seek=9000 conv=notrunc");
    assert_refused(run(test, "%s", FIT), "is damaged");
    run_ok(test, "%s --force && sha256sum --quiet -c sums", FIT);
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(a_cap_is_kept_and_changes_no_byte), TEST(parts_are_those_of_the_stock_tool),
                                       TEST(a_lost_part_is_made_again_alone)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
