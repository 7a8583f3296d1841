/* A newcomer's whole path on a real model, by the commands of docs/reports.md: fit to a machine, compare with two
 * presets, gate, serve, bench, publish. Only the amounts of work are cut. */
#include "base/result.h"
#include "support/real_model.h"
#include "support/server.h"

#include <string.h>

static const char FEWER_TOKENS[] =
    "snug() { case $1 in\n"
    "  fit) command snug \"$@\" --tokens 512 --row-length 128 --held-out-tokens 384 --types q4_0,q5_0,q8_0 --answers "
    "0;;\n"
    "  compare) command snug \"$@\" --tokens 384 -c 128 --answers 0;;\n"
    "  gate) command snug \"$@\" --tokens 1k -c 32;;\n"
    "  bench) case $2 in\n"
    "    http*) command snug \"$@\" --rounds 1 -n 4 --streams 2 --prompt-tokens 32 --depth 64;;\n"
    "    *) command snug \"$@\" -c 64 -ub 32 -n 2;; esac;;\n"
    "  *) command snug \"$@\";;\n"
    "esac; }\n";

static json_t *saved(fixture *test, const char *path) {
    return printed_json(test, run_ok(test, "cat %s", path));
}

static void serve_with_the_cards_command(fixture *test) {
    const char *flags = run_ok(test, "sed -n 's/^llama-server //p' README.md | tr -d '\\n'").out;
    assert_contains(snug_result_string(saved(test, "fit.json"), "ledger.command"), flags);
    test_server server = server_start(test, "%s", flags);
    outcome ran = run(test,
                      "set -e\n%seval \"$(sed -n '/^Work in/,/^##/s/^    //p' '%s/docs/reports.md' | "
                      "sed -E 's|http://[^ ]*|%s|')\"",
                      FEWER_TOKENS, SOURCE_FOLDER, server.url);
    server_stop(&server);
    assert_int_equal(ran.status, SNUG_PASS);
    assert_true(snug_result_number(saved(test, "server.json"), "arms.0.rate") > 0);
    const char *page = run_ok(test, "cat served.html").out;
    assert_contains(page, "A running server");
    assert_null(strstr(page, "127.0.0.1"));
}

static void from_a_name_to_a_report(void **state) {
    fixture *test = *state;
    real_model_path(test);
    run_ok(test,
           "set -e; export XDG_CACHE_HOME='%s'\n%s"
           "eval \"$(sed -n '/^## From a model/,/^Work in/s/^    //p' '%s/docs/reports.md')\"",
           REAL_MODEL_CACHE, FEWER_TOKENS, SOURCE_FOLDER);
    const json_t *fit = saved(test, "fit.json"), *compared = saved(test, "compare.json");
    assert_true(json_is_true(result_get(fit, "ledger.fits")));
    assert_string_equal(snug_result_string(fit, "held_out.panel.sha256"), snug_result_string(compared, "panel.sha256"));
    assert_near(snug_result_number(compared, "candidates.0.kld.mean"), snug_result_number(fit, "held_out.kld.mean"),
                1e-6);
    assert_true(snug_result_number(compared, "candidates.0.kld.mean") <
                snug_result_number(compared, "candidates.1.kld.mean"));
    const char *card = run_ok(test, "cat README.md").out;
    assert_contains(card, "---\nlicense: \"apache-2.0\"\nbase_model: \"" REAL_MODEL_NAME "\"\n");
    assert_null(strstr(card, "As measured by fit"));
    assert_contains(card, "PASS: small.gguf");
    assert_contains(card, "| Q5_K_M.gguf | 112.1 MB |");
    assert_contains(card, snug_result_string(fit, "output.sha256"));
    assert_contains(run_ok(test, "cat plot.svg").out, "class=\"frontier");
    serve_with_the_cards_command(test);
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(from_a_name_to_a_report)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
