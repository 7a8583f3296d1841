/* Every private name and text here holds the word "secret", and no published output may. */
#include "base/result.h"
#include "report/privacy.h"
#include "support/gate_support.h"
#include "support/loud_model.h"
#include "support/results.h"
#include "support/tiny_model.h"

#include <stdlib.h>
#include <string.h>

#define REPORTED "fit.json compare.json stored.json gate.json decided.json decisions.json bisect.json sensitivity.json"

static const char TEXTS[] = "mkdir -p secret-texts/secret-client hidden-models\n"
                            "for i in 1 2 3 4 5 6; do yes \"secret $i secret\" | head -$((i + 3)) > "
                            "secret-texts/secret-client/secret-$i.txt; done\n"
                            "yes 'a secret note' | head -40 > secret=note.txt; cp secret=note.txt secret-note.txt\n"
                            "echo '{\"bounds\": {\"kld.mean\": 0.02}}' > rule.json\n"
                            "sed -i 's/\"q/\"secret-/' secret-rows.jsonl; cp secret-rows.jsonl secret-arm.jsonl\n"
                            "mv m.gguf hidden-models; llama-quantize hidden-models/m.gguf hidden-models/q.gguf Q4_0 1";

static const char COMMANDS[] =
    "set -e; m=hidden-models/m.gguf q=hidden-models/q.gguf\n"
    "save() { out=$1; shift; snug \"$@\" -t 1 --json > $out.json || [ $? != 2 ]; }\n"
    "save built panel build $m secret-texts -o secret.panel\n"
    "save exported panel export secret.panel -o secret.plan\n"
    "save imported panel import secret.plan -o secret-again.panel\n"
    "save checked panel verify secret.panel -o secret.tsv\n"
    "save capture capture $m --panel secret.panel -o m.ref\n"
    "save imatrix imatrix make $m -f secret-note.txt -c 64 -o imatrix.gguf\n"
    "save stats imatrix stats imatrix.gguf\n"
    "save fit fit $m --bpw 8 --row-length 64 --tokens 256 --calibration secret=note.txt --held_out=secret-texts "
    "--work secret-work -o hidden-models\n"
    "save sensitivity inspect $m --sensitivity --row-length 64 --tokens 256 --calibration secret-note.txt\n"
    "save compare compare $m $q --text secret-texts --text legal=secret-note.txt --rows secret.jsonl\n"
    "save stored compare m.ref $q --calibration secret-note.txt\n"
    "save gate gate $m $q --rule rule.json --panel secret.panel --chosen-on secret-note.txt\n"
    "save decided gate $m $m --rule kev --decisions secret-rows.jsonl --red secret-arm.jsonl\n"
    "save decisions compare $m $q --decisions secret-rows.jsonl\n"
    "save bisect bisect $m $q --rule rule.json --text secret-texts -o repaired.gguf\n"
    "save ledger ledger $m -c 512 --ram 100MB\n"
    "save bench bench $q -c 256 -ub 64 -n 2 --rounds 2\n"
    "save verified report --verify compare.json\n"
    "snug compare $m $q --text secret-texts --passages --json > quoted";

static int setup(void **state) {
    if (fixture_setup(state) != 0)
        return -1;
    fixture *test = *state;
    tiny_model_write(test, "m.gguf", (tiny_model_options){.width = 64});
    write_decisions("secret-rows.jsonl", 6, "?", "\"labels\": [\"A\", \"B\"]");
    run_ok(test, "%s", TEXTS);
    run_ok(test, "%s", COMMANDS);
    return 0;
}

static void assert_nowhere(fixture *test, const char *pattern, const char *files) {
    outcome found = run(test, "grep -aoE '.{0,40}(%s).{0,20}' %s", pattern, files);
    assert_string_equal(found.out, "");
    assert_int_equal(found.status, 1);
}

static void results_neither_name_nor_quote(void **state) {
    fixture *test = *state;
    assert_nowhere(test, "secret|\"(next|document|reference_top)\":", "*.json");
    assert_nowhere(test, "secret|hidden-models", "hidden-models/m-snug*.gguf repaired.gguf imatrix.gguf");
    const json_t *compared = result_in(test, "compare.json");
    assert_true(snug_result_number(compared, "candidates.0.worst.0.kld") > 0);
    assert_null(result_get(compared, "candidates.0.worst.0.tokens"));
    assert_non_null(result_get(compared, "candidates.0.by_domain.legal"));
    assert_non_null(result_get(compared, "candidates.0.by_domain.domain 1"));
    assert_non_null(result_get(result_in(test, "fit.json"), "held_out.by_domain.domain 1"));
    assert_contains(run_ok(test, "cat decided.json").out, "arm 3 does not break the rule");
}

static void reports_hold_no_folders_either(void **state) {
    fixture *test = *state;
    run_ok(test, "snug report " REPORTED " ledger.json bench.json quoted -o page.html -o card.md -o plot.svg");
    assert_nowhere(test, "secret|hidden-models|worst passages", "page.html card.md plot.svg");
    assert_contains(run_ok(test, "cat card.md").out, "snug compare m.gguf q.gguf --text PRIVATE --text legal=PRIVATE");
}

static void passages_are_there_when_asked_for(void **state) {
    fixture *test = *state;
    const json_t *quoted = result_in(test, "quoted");
    assert_string_equal(snug_result_string(quoted, "inputs.2.path"), "secret-texts/secret-client/secret-1.txt");
    assert_non_null(snug_result_string(quoted, "candidates.0.worst.0.context"));
    const char *page = run_ok(test, "snug report quoted --passages -o quoted.html && cat quoted.html").out;
    assert_contains(page, "The worst passages");
    assert_contains(page, "secret-client");
}

static void the_terminal_and_built_in_text_lose_nothing(void **state) {
    fixture *test = *state;
    const char *shown = run_ok(test, "snug compare m.ref hidden-models/q.gguf").out;
    assert_contains(shown, "secret-client");
    assert_contains(strstr(shown, "Worst positions"), "secret");
    assert_contains(run_ok(test, "snug compare hidden-models/[mq].gguf --tokens 256 -c 64 --json > own && "
                                 "snug report own -o own.html && cat own.html")
                        .out,
                    "The worst passages");
}

static void the_built_in_text_is_named_as_such(void **state) {
    fixture *test = *state;
    json_t *mixed = printed_json(test, run_ok(test, "snug compare hidden-models/[mq].gguf --text built-in --text "
                                                    "secret-note.txt --tokens 256 -c 64 -t 1 --json"));
    assert_string_equal(snug_result_string(mixed, "arguments.3"), "built-in");
    assert_string_equal(snug_result_string(mixed, "arguments.5"), "PRIVATE");
    assert_non_null(result_get(mixed, "candidates.0.by_domain.built-in-prose"));
    assert_null(result_get(mixed, "candidates.0.worst.0.context"));
    run_ok(test, "set -e; make='snug imatrix make hidden-models/m.gguf --tokens 128 -c 64 -t 1'; $make -o usual.gguf; "
                 "$make -f built-in -o named.gguf; cmp usual.gguf named.gguf");
    json_t *fitted = printed_json(
        test, run_ok(test, "snug fit hidden-models/m.gguf --bpw 8 --tokens 128 --row-length 64 --calibration "
                           "built-in --held-out built-in --held-out-tokens 128 -o own.gguf -t 1 --json"));
    assert_true(json_is_true(result_get(fitted, "settings.calibration.built_in")));
    assert_true(json_is_true(result_get(fitted, "settings.built_in_held_out")));
    run_ok(test, "grep -aq 'rows of built-in text' own.gguf");
}

static void an_unnamed_text_is_verified_by_its_hash(void **state) {
    fixture *test = *state;
    const char *shown = run_ok(test, "snug report --verify compare.json hidden-models secret-texts/secret-client").out;
    assert_contains(shown, "matches         text             secret-texts/secret-client/secret-6.txt");
    assert_contains(shown, "absent          text             PRIVATE");
}

static void results_of_the_first_release_are_reported_safely(void **state) {
    fixture *test = *state;
    run_ok(
        test,
        "old='%s'/tests/report/released/0.1.0; set -- \"$old\"/fit.json \"$old\"/compare.json \"$old\"/gate.json "
        "\"$old\"/bisect.json; snug report \"$@\" -o old.html -o old.md && snug report \"$@\" --passages -o all.html",
        SOURCE_FOLDER);
    assert_nowhere(test, "crates|a\\.jsonl|text\\.panel|worst passages", "old.html old.md");
    run_ok(test, "grep -q crates all.html && grep -q 'text\\.panel' all.html");
}

static void the_library_has_the_same_switch(void **state) {
    fixture *test = *state;
    snug_compare_options options = {"m.ref", .candidates = {(const char *[]){"hidden-models/q.gguf"}, 1}};
    for (int passages = 0; passages < 2; passages++) {
        assert_ok(test, snug_configure(test->context, &(snug_settings){.threads = 1, .passages = passages}));
        snug_result *result = snug_compare(test->context, &options);
        assert_ok(test, result);
        char *printed = snug_result_json(result);
        assert_int_equal(strstr(printed, "secret") != NULL, passages);
        assert_string_equal(snug_result_string(result, "panel.domains.0.name"), "secret-client");
        free(printed);
        snug_result_free(result);
    }
}

static void ids_are_hashed_once_even_within_errors(void **state) {
    (void)state;
    static const char ABC[] = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
    json_t *result = json_pack("{s:[s], s:[{s:s}, {s:s}]}", "missing_rows", "abc", "checks", "note",
                               "q.gguf has a NaN at row abc, position 3", "note", "q.gguf, row abc: a NaN");
    for (int pass = 0; pass < 2; pass++) {
        assert_true(privacy_remove(result));
        assert_string_equal(snug_result_string(result, "missing_rows.0"), ABC);
        assert_contains(snug_result_string(result, "checks.0.note"), "f20015ad, position 3");
        assert_contains(snug_result_string(result, "checks.1.note"), "f20015ad: a NaN");
    }
    json_decref(result);
}

static void no_wording_of_an_error_leaks_an_id(void **state) {
    (void)state;
    static const char *const NOTES[][2] = {
        {"q.gguf gives NaN for row abc", "q.gguf gives NaN for row ba7816bf"},
        {"q.gguf gives NaN for row 'secret's'", "q.gguf gives NaN for row "},
        {"q.gguf: the hidden states of row abc are not finite", "f20015ad are not finite"},
        {"q.gguf: row abc, position 3: it overflows", "f20015ad, position 3: it overflows"},
        {"row secret, position 3: it overflows", "row "},
        {"q.gguf, row secret at row 1, position secret: a NaN", ": a NaN"},
        {"q.gguf, row secret: a NaN at row abc, position 3", "f20015ad, position 3"},
        {"some new error in row secret, and so on", "some new error in row "},
        {"a row run again is bit-equal; no row is known; every row chose",
         "again is bit-equal; no row is known; every row chose"},
    };
    for (size_t i = 0; i < COUNT_OF(NOTES); i++) {
        json_t *result =
            json_pack("{s:[{s:s}], s:[{s:s}]}", "checks", "note", NOTES[i][0], "red_arms", "note", NOTES[i][0]);
        for (int pass = 0; pass < 4; pass++) {
            assert_true(privacy_remove(result));
            const char *note = snug_result_string(result, pass % 2 ? "checks.0.note" : "red_arms.0.note");
            assert_contains(note, NOTES[i][1]);
            assert_null(strstr(note, "secret"));
        }
        json_decref(result);
    }
}

static void a_gate_that_meets_a_nan_hides_the_row(void **state) {
    fixture *test = *state;
    loud_model_write(test, "loud.gguf", (tiny_model_options){0}, LOUD_VALUES);
    run_ok(test, "llama-quantize --pure loud.gguf overflowing.gguf Q4_1 1");
    static const char *const FLAGS[] = {"--activations float", "--activations q8"};
    for (size_t i = 0; i < COUNT_OF(FLAGS); i++) {
        outcome ran = run(
            test, "snug gate loud.gguf overflowing.gguf --rule kev --decisions secret-rows.jsonl --json %s", FLAGS[i]);
        const json_t *finite = find_named(result_get(printed_json(test, ran), "checks"), "finite");
        assert_contains(snug_result_string(finite, "note"), " row ");
        assert_null(strstr(ran.out, "secret"));
    }
}

static void a_name_on_the_hub_is_no_folder(void **state) {
    fixture *test = *state;
    json_t *result = json_deep_copy(result_in(test, "compare.json"));
    assert_true(
        snug_result_add_arguments(result, (snug_strings){(const char *[]){"maker/model", "hidden-models/q"}, 2}));
    assert_int_equal(json_dump_file(result, "hub", 0), 0);
    json_decref(result);
    assert_contains(run_ok(test, "snug report hub -o hub.md && cat hub.md").out, "snug compare maker/model q\n");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(results_neither_name_nor_quote),
        cmocka_unit_test(reports_hold_no_folders_either),
        cmocka_unit_test(passages_are_there_when_asked_for),
        cmocka_unit_test(the_terminal_and_built_in_text_lose_nothing),
        cmocka_unit_test(the_built_in_text_is_named_as_such),
        cmocka_unit_test(an_unnamed_text_is_verified_by_its_hash),
        cmocka_unit_test(results_of_the_first_release_are_reported_safely),
        cmocka_unit_test(the_library_has_the_same_switch),
        cmocka_unit_test(ids_are_hashed_once_even_within_errors),
        cmocka_unit_test(no_wording_of_an_error_leaks_an_id),
        cmocka_unit_test(a_gate_that_meets_a_nan_hides_the_row),
        cmocka_unit_test(a_name_on_the_hub_is_no_folder),
    };
    return cmocka_run_group_tests(tests, setup, fixture_teardown);
}
