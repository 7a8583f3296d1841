/* A refusal for memory names a cap. That cap must do, and must hold, on a long row too. */
#include "support/tiny_model.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void write_row(const char *path, int length) {
    FILE *file = fopen(path, "w");
    assert_non_null(file);
    for (int i = 0; i < length; i++)
        fprintf(file, "%d%c", TINY_FIRST_BYTE + (i * i + i / 7) % 251, i + 1 < length ? ' ' : '\n');
    assert_int_equal(fclose(file), 0);
}

static double run_at_stated_cap(fixture *test, const char *command) {
    static const char ADVICE[] = "raise --memory to ";
    outcome refused = run(test, "snug %s -t 2 --memory 20MB", command);
    assert_refused(refused, ADVICE);
    double cap = strtod(strstr(refused.err, ADVICE) + strlen(ADVICE), NULL) * 1e6;
    run_ok(test, "snug %s -t 2 --memory %.0f", command, cap);
    return cap;
}

/* The mask of such a row alone would take 604 MB. The peak is that of all commands so far, so the caps rise. */
static void the_stated_cap_does_and_holds(void **state) {
    skip_under_sanitizer();
    fixture *test = *state;
    tiny_model_write(test, "m.gguf", (tiny_model_options){.width = 32, .layers = 1});
    write_row("row.ids", 12288);
    double cap = run_at_stated_cap(test, "compare m.gguf m.gguf --text row.ids");
    assert_true(children_peak_bytes() <= cap && cap < 300e6);
    cap = run_at_stated_cap(test, "imatrix make m.gguf -f row.ids -c 12288 -o i.gguf");
    assert_true(children_peak_bytes() <= cap && cap < 300e6);
    run_ok(test, "snug fit m.gguf --bpw 9 --calibration row.ids --tokens 12288 --row-length 12288 --held-out-tokens 64 "
                 "-o q.gguf -t 2 --memory 350MB");
    assert_true(children_peak_bytes() <= 350e6);
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(the_stated_cap_does_and_holds)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
