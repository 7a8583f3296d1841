/* `capture` and `compare` on several ranks give the very bytes of a process alone. */
#include "base/result.h"
#include "support/measured.h"
#include "support/ranks.h"
#include "support/tiny_model.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Two ranks take its rows in several rounds. */
enum { MANY_DOCUMENTS = 400 };

static void write_files(fixture *test, int documents) {
    require_mpi(test);
    tiny_model_write(test, "a.gguf", (tiny_model_options){.width = 32, .layers = 1});
    tiny_model_write(test, "b.gguf", (tiny_model_options){.width = 32, .layers = 1, .seed = 2});
    measured_write_text(test, "text.jsonl", documents, 1);
}

static void assert_same_result(fixture *test, int ranks, const char *words, const char *file) {
    json_t *alone = printed_json(test, run_ok(test, "snug %s --json", words));
    json_t *split = printed_json(test, run_ok(test, MPIEXEC "%d " APART "snug %s --json", ranks, words));
    assert_near(snug_result_number(split, "ranks"), ranks, 0);
    json_object_del(split, "ranks");
    assert_true(json_equal(alone, split));
    run_ok(test, "cmp %s host0/%s && test ! -e host1/%s", file, file, file);
}

static void results_are_those_of_a_process_alone(void **state) {
    fixture *test = *state;
    write_files(test, 30);
    make_hosts(test, 3, "a.gguf b.gguf text.jsonl");
    assert_same_result(test, 3, "capture a.gguf --text text.jsonl --score-from 60 -o a.ref", "a.ref");
    assert_same_result(test, 2, "capture a.gguf --text text.jsonl -c 600 --format llama-perplexity -o a.kld", "a.kld");
    run_ok(test, "cp a.ref host1 && cp a.ref host2");
    assert_same_result(test, 3, "compare a.ref b.gguf a.gguf --rows rows.jsonl", "rows.jsonl");
    /* One row, so that the second rank has none. */
    assert_same_result(test, 2, "compare a.gguf b.gguf --text text.jsonl --tokens 64 --engine --rows one", "one");
}

static snug_result *capture(snug_context *context, char **words) {
    const char *text = "text.jsonl";
    return snug_capture(context, &(snug_capture_options){"a.gguf", words[0], .rows = {.text = {&text, 1}}});
}

static void a_capture_resumes_after_a_rank_died(void **state) {
    fixture *test = *state;
    write_files(test, MANY_DOCUMENTS);
    run_ok(test, "snug capture a.gguf --text text.jsonl -o expected.ref");
    int status = run(test, MPIEXEC "2 /proc/%d/exe 1 dies capturing 0.6 a.ref", getpid()).status;
    assert_true(status != 0 && status != 124);
    run_ok(test, "test ! -e a.ref");
    json_t *result =
        printed_json(test, run_ok(test, MPIEXEC "3 snug capture a.gguf --text text.jsonl -o a.ref --json"));
    assert_true(snug_result_number(result, "rows_resumed") > MANY_DOCUMENTS / 5.0);
    run_ok(test, "cmp a.ref expected.ref");
}

int main(int count, char **words) {
    const struct CMUnitTest tests[] = {
        TEST(results_are_those_of_a_process_alone),
        TEST(a_capture_resumes_after_a_rank_died),
    };
    return count > 1 ? run_as_rank(words + 1, capture) : cmocka_run_group_tests(tests, NULL, NULL);
}
