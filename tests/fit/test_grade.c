/* A fit's grades and answers, in its result, its text, its card and its page. */
#include "support/measured.h"
#include "support/tiny_model.h"

#define FIT                                                                                                            \
    "snug fit m.gguf --types q2_k,q4_0,q8_0 --calibration a.jsonl --tokens 256 --row-length 64 --held-out b.jsonl "    \
    "--held-out-tokens 128 --effort fast --work work "

static void a_ruined_file_is_written_and_called_so(void **state) {
    fixture *test = *state;
    tiny_model_write(test, "m.gguf", (tiny_model_options){.layers = 1});
    measured_write_text(test, "a.jsonl", 4, 1);
    measured_write_text(test, "b.jsonl", 4, 2);
    assert_refused(run(test, FIT "--bpw 3 --answers 17"), "--answers must be from 0 to 16");
    const char *printed = run_ok(test, FIT "--bpw 3,9 --answers 1 -o set/ --card").out;
    assert_contains(printed, "Do not use this file. The smallest size that is predicted to be good is ");
    assert_contains(printed, "  > What is the capital of Italy?\n");
    assert_contains(printed, "%  ruined\n");
    assert_contains(printed, "%  excellent\n");
    run_ok(test, "grep -q 'is ruined' set/README.md && grep -q 'capital of Italy' set/README.md && "
                 "grep -q 'capital of Italy' set/report.html && ! grep -q 'take ..[^*]*3bpw' set/README.md");

    /* The second fit finds the original's answer kept. */
    json_t *first = printed_json(test, run_ok(test, "cat set/fit.json"));
    double good = snug_result_number(first, "grade.good_bytes");
    assert_true(good > snug_result_number(first, "output.bytes"));
    run_ok(test, "grep -rqa 'answer 0' work");
    json_t *second = printed_json(test, run_ok(test, FIT "--size %.0f --answers 1 -o good.gguf --json", good));
    assert_true(snug_result_number(second, "held_out.kld.mean") < 0.2);
    assert_string_equal(snug_result_string(second, "grade.answers.0.reference.text"),
                        snug_result_string(first, "grade.answers.0.reference.text"));
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(a_ruined_file_is_written_and_called_so)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
