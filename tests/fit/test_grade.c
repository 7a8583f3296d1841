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
    const char *printed = run_ok(test, FIT "--bpw 3,9 -o set/ --card").out;
    assert_contains(printed, "Do not use this file. The smallest size that is predicted to be good is ");
    assert_contains(printed, "%  ruined\n");
    assert_contains(printed, "%  excellent\n");
    run_ok(test, "grep -q 'is ruined' set/README.md && "
                 "grep -q 'is ruined' set/report.html && ! grep -q 'take ..[^*]*3bpw' set/README.md");

    json_t *first = printed_json(test, run_ok(test, "cat set/fit.json"));
    double good = snug_result_number(first, "grade.good_bytes");
    assert_true(good > snug_result_number(first, "output.bytes"));
    json_t *second = printed_json(test, run_ok(test, FIT "--size %.0f -o good.gguf --json", good));
    assert_true(snug_result_number(second, "held_out.kld.mean") < 0.2);
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(a_ruined_file_is_written_and_called_so)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
