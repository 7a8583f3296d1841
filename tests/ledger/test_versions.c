/* What differs between the servers of llama.cpp's builds. Each test holds for whichever is linked. */
#include "base/result.h"
#include "support/server.h"
#include "support/tiny_model.h"

#include <string.h>

#define LEDGER "snug ledger m.gguf --json -t 1 --ram 16GB -dev none "

static double verified_compute_mebibytes(fixture *test, const char *flags) {
    json_t *result = printed_json(test, run_ok(test, LEDGER "--verify -c 4096 -np 16 -b 4096 -ub 4096 %s", flags));
    assert_true(json_is_true(result_get(result, "measured.agrees")));
    return snug_result_number(result, "total.compute_bytes") / 1048576;
}

/* The model is so narrow that logits are most of its compute buffer, as with a real vocabulary. */
static void logits_take_the_room_that_the_server_gives_them(void **state) {
    fixture *test = *state;
    tiny_model_write(test, "m.gguf", (tiny_model_options){.width = 32, .layers = 1, .head_size = 8});
    double few = verified_compute_mebibytes(test, ""),
           all = verified_compute_mebibytes(test, "-md m.gguf --spec-draft-n-max 255");
#ifdef LLAMA_HAS_OUTPUT_LIMIT
    assert_true(all > few + 1);
#else
    assert_near(all, few, 0);
#endif
}

static void the_printed_command_drafts_and_draws_no_warning(void **state) {
    fixture *test = *state;
    tiny_model_write(test, "m.gguf", (tiny_model_options){.width = 32, .layers = 1});
    json_t *planned = printed_json(test, run_ok(test, LEDGER "-c 256 -lm none -md m.gguf"));
    const char *flags = strchr(snug_result_string(planned, "command"), ' ');
    json_t *pasted = printed_json(test, run_ok(test, "snug ledger --json --ram 16GB %s", flags));
    assert_true(json_equal(result_get(pasted, "total"), result_get(planned, "total")));

    test_server server = server_start(test, "%s -lv 4", flags);
    server_stop(&server);
    const char *log = run_ok(test, "cat '%s'", server.log_path).out;
    assert_contains(log, "speculative decoding context initialized");
    assert_null(strstr(log, "DEPRECATED"));
    json_t *read = printed_json(test, run_ok(test, LEDGER "-md m.gguf --log '%s'", server.log_path));
    assert_true(json_is_false(result_get(read, "settings.mmap")));
}

static void what_snug_cannot_size_is_refused(void **state) {
    fixture *test = *state;
    tiny_model_write(test, "m.gguf", (tiny_model_options){.architecture = "gemma3", .header_only = true});
    assert_refused(run(test, LEDGER "-md m.gguf -devd CUDA0"), "the model's own devices");
    assert_refused(run(test, LEDGER "-lm fast"), "--load-mode takes");
    assert_refused(run(test, LEDGER "--spec-type draft-mtp"), "no multi-token prediction layer");
    assert_refused(run(test, LEDGER "-md m.gguf --spec-type none"), "cannot size --spec-type none with -md");
    assert_refused(run(test, LEDGER "-md m.gguf --spec-draft-n-max 99999999"), "--spec-draft-n-max must lie");
    assert_refused(run(test, "sed s/gemma3/eagle3/g m.gguf >draft.gguf; " LEDGER "-md draft.gguf"),
                   "of the kind eagle3");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(logits_take_the_room_that_the_server_gives_them),
        TEST(the_printed_command_drafts_and_draws_no_warning),
        TEST(what_snug_cannot_size_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
