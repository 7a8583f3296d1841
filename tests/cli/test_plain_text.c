/* Names from users and strangers reach the terminal, tables and printed commands as text, whichever command shows them.
 */
#include "support/tiny_model.h"

#include <string.h>

/* In the shell, $x is a name that would retitle a terminal, break a table's row, and run a command. */
#define NAME "x=$'\\e]0;\\a\\t\\xc2\\x9b\\xe2\\x80\\xae $(touch ran)\\'\\nforged'; "

static void assert_plain(const char *command, const char *printed) {
    static const char *const HARMFUL[] = {"\x1b", "\a", "\xc2\x9b", "\xe2\x80\xae", "\nforged"};
    for (size_t i = 0; i < COUNT_OF(HARMFUL); i++)
        if (strstr(printed, HARMFUL[i]))
            fail_msg("snug %s printed harmful text, number %zu", command, i);
}

static void assert_all_plain(fixture *test, const char *const *commands, size_t count) {
    for (size_t i = 0; i < count; i++) {
        outcome ran = run(test, NAME "snug %s -t 1", commands[i]);
        if (ran.status == SNUG_ERROR || ran.status > SNUG_INCONCLUSIVE)
            fail_msg("snug %s: %s", commands[i], ran.err);
        assert_plain(commands[i], ran.out);
        assert_plain(commands[i], ran.err);
    }
}

static void names_of_files_and_their_text(void **state) {
    static const char *const COMMANDS[] = {
        "import \"$x.gguf\" -o \"$x-copy.gguf\"",
        "inspect \"$x.gguf\" --hash",
        "panel build \"$x.gguf\" \"$x.txt\" -c 16 -o \"$x.panel\"",
        "panel verify \"$x.panel\" -o \"$x.tsv\"",
        "panel export \"$x.panel\" -o \"$x.json\"",
        "imatrix make \"$x.gguf\" -f \"$x.txt\" -c 32 -o \"$x.dat\"",
        "imatrix stats \"$x.dat\" \"$x.gguf\"",
        "imatrix merge \"$x.dat\" \"$x.dat\" -o \"$x-merged.gguf\"",
        "fit \"$x.gguf\" --ram 4GB -c 256 --types q4_0 --imatrix \"$x.dat\" --held-out \"$x.txt\" -o \"$x-q.gguf\"",
        "recipe show \"$x-q.gguf\" -o \"$x.rules\"",
        "recipe check \"$x.rules\" \"$x.gguf\"",
        "recipe diff \"$x-q.gguf\" \"$x.gguf\"",
        "capture \"$x.gguf\" --panel \"$x.panel\" -o \"$x.ref\"",
        "compare \"$x.ref\" \"$x-q.gguf\" \"$x.gguf\"",
        "gate \"$x.gguf\" \"$x-q.gguf\" --rule \"$x.rule\" --panel \"$x.panel\"",
        "bisect \"$x.gguf\" \"$x-q.gguf\" --rule \"$x.rule\" --panel \"$x.panel\"",
        "bench \"$x-q.gguf\" -c 256 -ub 128 -n 1",
        "ledger \"$x-q.gguf\" -c 256 --ram 16GB --json > \"$x-ledger.json\"",
        "report \"$x-ledger.json\" -o \"$x.md\"",
        "report --verify \"$x-ledger.json\"",
    };
    fixture *test = *state;
    tiny_model_write(test, "m.gguf", (tiny_model_options){.layers = 1, .width = 64});
    run_ok(test, NAME "mv m.gguf \"$x.gguf\"; for i in $(seq 8); do echo \"$((i * 7919)) $x\"; done > \"$x.txt\"; "
                      "echo '{\"bounds\": {\"kld.mean\": 0.001}}' > \"$x.rule\"");
    assert_all_plain(test, COMMANDS, COUNT_OF(COMMANDS));
    assert_plain("panel verify", run_ok(test, NAME "cat \"$x.tsv\" \"$x.md\"").out);
    assert_string_equal(run_ok(test, NAME "awk -F'\\t' '{print NF}' \"$x.tsv\" | sort -u | wc -l").out, "1\n");
    run_ok(test,
           NAME "llama-server() { test \"$2\" = \"$x-q.gguf\"; }; "
                "line=$(snug ledger \"$x-q.gguf\" -c 256 --ram 16GB | grep '^ *llama-server ') && eval \"$line\"");
    run_ok(test, NAME "llama-quantize() { [[ \"$*\" = *\"$x-again.rules\"* ]]; }; "
                      "line=$(snug recipe show \"$x-q.gguf\" -o \"$x-again.rules\" 2>&1 | grep -o 'llama-quantize "
                      "-.*') && eval \"$line\"");
    run_ok(test, "test ! -e ran");
    assert_plain("inspect", run(test, NAME "snug inspect \"$x-absent.gguf\"").err);
}

static void names_within_files(void **state) {
    static const char *const COMMANDS[] = {
        "inspect odd.gguf",
        "recipe show odd.gguf",
        "recipe diff odd.gguf m.gguf",
        "recipe check odd.rules",
        "recipe check odd.rules odd.gguf",
        "recipe check 'attn=q4_0' odd.gguf",
    };
    fixture *test = *state;
    tiny_model_write(test, "m.gguf", (tiny_model_options){.layers = 1, .width = 64, .type = 8});
    run_ok(test, "LC_ALL=C sed 's/attn_q\\./a\\x1b[2Jq./; s/llama/l\\x1b[2J/' m.gguf > odd.gguf; "
                 "printf 'a\\033.2J=q4_0\\nb\\302\\233=q8_0\\n' > odd.rules");
    for (size_t i = 0; i < COUNT_OF(COMMANDS); i++) {
        outcome ran = run(test, "snug %s", COMMANDS[i]);
        assert_true(ran.status <= SNUG_ERROR && (*ran.out || *ran.err));
        assert_plain(COMMANDS[i], ran.out);
        assert_plain(COMMANDS[i], ran.err);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(names_of_files_and_their_text), TEST(names_within_files)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
