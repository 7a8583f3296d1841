/* `compare` and `gate` within a cap on memory. */
#include "base/result.h"
#include "support/gate_support.h"
#include "support/tiny_model.h"

#include <ggml.h>
#include <stdio.h>

static double cap_above_the_libraries(fixture *test, double more) {
    assert_refused(run(test, "snug compare m.gguf q.gguf --tokens 64 --memory 10MB"), "raise --memory");
    return children_peak_bytes() + more;
}

static void write_rows_of_many_lengths(const char *path) {
    FILE *file = fopen(path, "w");
    assert_non_null(file);
    for (int length = 1100; length <= 2048; length += 100)
        for (int i = 0; i < length; i++)
            fprintf(file, "%d%c", TINY_FIRST_BYTE + (i * length + i / 7) % 256, i + 1 < length ? ' ' : '\n');
    assert_int_equal(fclose(file), 0);
}

/* One test, since the peak is that of all commands so far. */
static void a_cap_is_kept(void **state) {
    skip_under_sanitizer();
    fixture *test = *state;
    tiny_model_write(test, "m.gguf", (tiny_model_options){.width = 32, .layers = 1});
    tiny_model_write(test, "q.gguf", (tiny_model_options){.width = 32, .layers = 1, .type = GGML_TYPE_Q8_0});
    write_rows_of_many_lengths("rows.ids");
    double cap = cap_above_the_libraries(test, 150e6);
    /* Each length has a graph of its own. */
    run_ok(test, "snug compare m.gguf q.gguf --text rows.ids -t 2 --memory %.0f", cap);
    assert_true(children_peak_bytes() <= cap);

    tiny_model_write(test, "m.gguf", (tiny_model_options){.layers = 48});
    tiny_model_write(test, "q.gguf", (tiny_model_options){.layers = 48, .type = GGML_TYPE_Q8_0});
    write_string("rule.json", "{\"intervals\": false, \"bounds\": {\"kld.mean\": 0.05}}");
    json_t *result =
        run_for_verdict(test, "PASS", "gate m.gguf q.gguf --rule rule.json -c 32 --tokens 256 -t 2 --memory %.0f", cap);
    assert_true(children_peak_bytes() <= cap);
    assert_check(result, "engine", "PASS");
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(a_cap_is_kept)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
