/* What libllama logs about its caches is counted whole, or refused. */
#include "engine/sizes_caches.h"
#include "support/support.h"

static const char CACHE[] = "llama_kv_cache: layer   0: dev = CPU\n"
                            "llama_kv_cache:        CPU KV buffer size =     0.00 MiB\n";
static const char SIZE[] =
    "llama_kv_cache: size =    2.00 MiB ( 16384 cells,   1 layers,  1/1 seqs), K (f16): 1.00 MiB\n";
static const char STATE[] = "some_state: layer   0: dev = CPU\n"
                            "some_state:    CPU NEW state buffer size =     1.00 MiB\n"
                            "some_state:  CUDA0 NEW state buffer size =     2.00 MiB\n"
                            "some_state: size = 3.00 MiB\n";

static bool read_repeated(fixture *test, const char *first, const char *second, int times, context_log *out) {
    text log = {0};
    for (int i = 0; i < times; i++)
        text_printf(&log, "%s%s", first, second);
    *out = (context_log){0};
    bool ok = context_log_read(&test->memory, &log, out);
    text_free(&log);
    return ok;
}

static void any_number_of_caches_and_states_count(void **state) {
    fixture *test = *state;
    context_log log;
    assert_ok(test, read_repeated(test, CACHE, SIZE, 40, &log));
    assert_int_equal(log.cache_count, 40);
    assert_near(log.caches[39].bytes, 2 * MEBIBYTE, 0);
    assert_ok(test, read_repeated(test, STATE, "", 5, &log));
    assert_int_equal(log.cache_count, 5);
    assert_int_equal(context_log_state_bytes(&log), 15 * MEBIBYTE);
}

static void a_buffer_without_a_size_is_refused(void **state) {
    fixture *test = *state;
    context_log log;
    assert_fails(test, read_repeated(test, CACHE, "", 1, &log), "snug cannot read");
    assert_fails(test, read_repeated(test, STATE, "novel: CPU XY buffer size = 0.00 MiB\n", 1, &log),
                 "cannot size: novel: CPU XY");
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(any_number_of_caches_and_states_count),
                                       TEST(a_buffer_without_a_size_is_refused)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
