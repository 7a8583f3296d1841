/* Crashes that no screening foresaw. Every damage that is known is refused first, so ggml is misused here directly. */
#include "../../cli/crash.c" // NOLINT(bugprone-suspicious-include): the command's code is in no library

#include "support/tiny_model.h"

#include <ggml.h>
#include <pthread.h>

static void *crash(void *kind) {
    if (strcmp(kind, "address") == 0)
        ggml_nelements(NULL);
    else if (strcmp(kind, "check") == 0)
        GGML_ABORT("on purpose");
    raise(SIGFPE);
    return NULL;
}

static int crash_on_a_worker(char *kind) {
    pthread_t worker;
    crashes_explain();
    return pthread_create(&worker, NULL, crash, kind) || pthread_join(worker, NULL);
}

static outcome run_crash(fixture *test, const char *kind) {
    return run(test, "ulimit -c 0; GGML_NO_BACKTRACE=1 /proc/%d/exe %s", getpid(), kind);
}

static void a_crash_in_ggml_is_an_error_and_one_elsewhere_stays_a_crash(void **state) {
    assert_refused(run_crash(*state, "address"), "snug: llama.cpp crashed with a bad address");
    assert_refused(run_crash(*state, "check"), "snug: llama.cpp crashed with a failed check");
    outcome own = run_crash(*state, "own");
    assert_contains(own.err, "a bug in snug");
    assert_true(own.status != 0 && own.status != SNUG_ERROR);
}

/* The text comes through a pipe, which holds the command back once it has mapped the model. */
static void a_model_that_shrinks_while_it_is_read_is_an_error(void **state) {
    tiny_model_write(*state, "m.gguf", (tiny_model_options){.width = 64});
    assert_refused(run(*state, "mkfifo a.txt; snug capture m.gguf --text a.txt -o m.ref & "
                               "{ : > m.gguf; seq 50; } > a.txt; wait $!"),
                   "has shrunk");
    run_ok(*state, "test ! -e m.ref");
}

int main(int count, char **words) {
    const struct CMUnitTest tests[] = {TEST(a_crash_in_ggml_is_an_error_and_one_elsewhere_stays_a_crash),
                                       TEST(a_model_that_shrinks_while_it_is_read_is_an_error)};
    return count > 1 ? crash_on_a_worker(words[1]) : cmocka_run_group_tests(tests, NULL, NULL);
}
