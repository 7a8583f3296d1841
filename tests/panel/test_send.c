/* `snug panel send` to a real llama-server. */
#include "panel/panel.h"
#include "support/measured.h"
#include "support/server.h"
#include "support/tiny_model.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>

static double tokens_evaluated(fixture *test, const test_server *server) {
    const char *sum =
        run_ok(test, "sed -nE 's|.*prompt eval time.*/ +([0-9]+) tokens.*|\\1|p' '%s' | awk '{s += $1} END {print s}'",
               server->log_path)
            .out;
    return strtod(sum, NULL);
}

static void every_token_of_every_row_is_evaluated(void **state) {
    fixture *test = *state;
    tiny_model_write(test, "model.gguf", (tiny_model_options){.width = 64});
    /* Rows that share a prefix, which the server would gladly take from its cache; the last has no BOS. */
    write_string("rows.ids", "0 9 9 9 9 9 9 10\n0 9 9 9 9 9 9 11 12\n20 21 22\n");
    run_ok(test, "snug panel build model.gguf rows.ids -o my.panel");
    test_server server = server_start(test, "-m model.gguf -c 256 -np 1 --api-key sesame");
    outcome ran = run_ok(test, "LLAMA_API_KEY=sesame snug panel send my.panel %s --json", server.url);
    assert_null(strstr(ran.out, "sesame"));
    json_t *result = printed_json(test, ran);
    assert_near(snug_result_number(result, "sent.tokens"), 20, 0);
    assert_near(snug_result_number(result, "sent.confirmed_rows"), 3, 0);
    assert_contains(
        run_ok(test, "snug panel send my.panel %s/completion --api-key sesame --first-row 1", server.url).out,
        "Sent 2 rows, 12 tokens");

    assert_refused(run(test, "snug panel send my.panel %s", server.url), "401");
    assert_refused(run(test, "snug panel send my.panel %s --first-row 3", server.url), "0 to 2");
    run_ok(test, "{ echo 5 6; seq -s ' ' 300; } > long.ids; snug panel build model.gguf long.ids -o long.panel");
    assert_refused(run(test, "snug panel send long.panel %s --api-key sesame", server.url), "go on with --first-row 1");
    panel foreign;
    assert_ok(test, panel_from_rows(test->context, &(token_row){(int32_t[]){1, 2}, 2}, NULL, 1, 999, NULL, &foreign) &&
                        panel_save(test->context, &foreign, "foreign.panel"));
    panel_free(&foreign);
    assert_refused(run(test, "snug panel send foreign.panel %s --api-key sesame", server.url), "different tokenizer");

    kill(server.process, SIGSTOP);
    ran = run(test, "timeout 60 snug panel send my.panel %s --api-key sesame --timeout 0.5", server.url);
    kill(server.process, SIGCONT);
    assert_refused(ran, server.url);

    server_stop(&server);
    assert_near(tokens_evaluated(test, &server), 20 + 12 + 2, 0);
    assert_refused(run(test, "snug panel send my.panel %s", server.url), server.url);

    run_ok(test, "mkdir models && cp *.gguf models/m.gguf");
    server = server_start(test, "--models-dir models -dev none -c 512 --grammar 'root ::= [a-z ]+'");
    assert_refused(run(test, "snug panel send foreign.panel %s -m m", server.url), "different tokenizer");
    server_stop(&server);
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(every_token_of_every_row_is_evaluated)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
