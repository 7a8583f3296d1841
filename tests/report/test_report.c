/* The page, the card and the plot, as a browser and a Markdown parser read them. */
#include "base/random.h"
#include "base/result.h"
#include "report/figure.h"
#include "support/programs.h"
#include "support/results.h"

#include <curl/curl.h>
#include <stdlib.h>
#include <string.h>

#define BROWSER                                                                                                        \
    "HOME=$PWD timeout 120 chromium --headless --no-sandbox --disable-gpu --disable-background-networking "            \
    "--disable-component-update --no-first-run --host-resolver-rules='MAP * ~NOTFOUND' --user-data-dir=profile "

static const char *write_all(fixture *test, const char *results, const char *shown) {
    run_ok(test, "snug report %s -o report.html -o README.md -o plot.svg --force --passages", results);
    return run_ok(test, "cat %s", shown).out;
}

static int occurrences(const char *whole, const char *part) {
    int count = 0;
    for (const char *at = whole; (at = strstr(at, part)); at++)
        count++;
    return count;
}

static void assert_points(const json_t *points, const json_t *compared) {
    assert_int_equal(json_array_size(points), 2);
    for (size_t i = 0; i < 2; i++) {
        const json_t *point = json_array_get(points, i);
        const json_t *candidate =
            result_get(compared, json_is_true(result_get(point, "ours")) ? "candidates.0" : "candidates.1");
        assert_near(snug_result_number(point, "megabytes") * 1e6 / snug_result_number(candidate, "bytes"), 1, 0.01);
        assert_near(snug_result_number(point, "kld") / snug_result_number(candidate, "kld.mean"), 1, 0.02);
    }
}

static void a_browser_shows_it_in_light_and_dark_wide_and_narrow(void **state) {
    fixture *test = *state;
    require_program(test, "chromium");
    write_all(test, ALL_RESULTS, "/dev/null");
    const char *encoded =
        run_ok(test,
               "cp '%s/tests/report/browser.html' . && " BROWSER "--allow-file-access-from-files --dump-dom "
               "\"file://$PWD/browser.html\" | sed -n 's/.*>found:\\([^<]*\\).*/\\1/p' | tr -d '\\n'",
               SOURCE_FOLDER)
            .out;
    char *decoded = curl_easy_unescape(NULL, encoded, 0, NULL);
    const json_t *views = printed_json(test, (outcome){0, decoded, ""});
    curl_free(decoded);
    assert_int_equal(json_array_size(views), 6);
    for (size_t i = 0; i < json_array_size(views); i++) {
        const json_t *view = json_array_get(views, i);
        assert_true(snug_result_number(view, "overflow") <= 0);
        assert_near(snug_result_number(view, "clipped") + snug_result_number(view, "recoloured"), 0, 0);
        assert_string_equal(snug_result_string(view, "faint"), "");
        assert_near(snug_result_number(view, "paper"), strcmp(snug_result_string(view, "scheme"), "light") == 0, 0.05);
        assert_near(snug_result_number(view, "foreign") + snug_result_number(view, "fetched"), 0, 0);
        assert_contains(snug_result_string(view, "text"), AWKWARD);
        assert_points(result_get(view, "points"), result_in(test, "compare.json"));
        if (strcmp(snug_result_string(view, "file"), "plot.svg") == 0)
            continue;
        assert_string_equal(snug_result_string(view, "headings"),
                            "Size and fidelity|Grades and answers|Verdict|The tail|The worst passages|Tensor by "
                            "tensor|Serving|Speed|Recipe|Reproduce and verify");
        assert_true(snug_result_number(view, "worst_tokens") >= 2);
        assert_contains(snug_result_string(view, "text"), "<script>");
    }
}

static void it_prints_whole(void **state) {
    fixture *test = *state;
    require_program(test, "chromium");
    require_program(test, "pdftotext");
    write_all(test, ALL_RESULTS, "/dev/null");
    const char *printed =
        run_ok(
            test, BROWSER
            "--print-to-pdf=report.pdf \"file://$PWD/report.html\" >&2 && pdftotext -raw report.pdf - | tr -d ' \\n'")
            .out;
    assert_contains(printed, "Sizeandfidelity");
    assert_contains(printed, snug_result_string(result_in(test, "fit.json"), "output.sha256"));
    assert_contains(printed, "Writtenbysnug");
}

static void the_card_stays_text(void **state) {
    fixture *test = *state;
    require_program(test, "cmark-gfm");
    json_t *fit = result_in(test, "fit.json");
    result_set(test->context, fit, "model.license", json_string("mit\"\n---\ntags: x"));
    result_set(test->context, fit, "model.hub_name", json_string("some/model"));
    result_set(test->context, fit, "recipe.recipe", json_string("```\n<img src=x>\n````"));
    json_dump_file(fit, "odd.json", 0);
    const char *card = write_all(
        test, "odd.json compare.json gate.json bisect.json ledger.json bench.json --title '1. # <b>'", "README.md");
    assert_contains(card, "---\nlicense: \"mit\\\"\\\\n---\\\\ntags: x\"\nbase_model: "
                          "\"some/model\"\nbase_model_relation: \"quantized\"\n");
    const char *shown =
        run_ok(test, "sed '1,/^---$/d' README.md | cmark-gfm --unsafe -e table -e autolink -e strikethrough").out;
    assert_contains(shown, "<h1>1. # &lt;b&gt;</h1>");
    assert_contains(shown, "<td>m-&lt;img src=x onerror=alert(1)&gt;&amp;amp;|*a*[b](c)`d`'$(touch run)'&quot;\\_e_ "
                           "www.example.org.gguf</td>");
    assert_contains(shown, "<td>b|c</td>");
    assert_contains(shown, "<img src=\"plot.svg\"");
    assert_int_equal(occurrences(shown, "<img"), 1);
    assert_contains(shown, "<a href=\"./m-%3Cimg%20src%3Dx");
    assert_int_equal(occurrences(shown, "<a "), 1);
    assert_int_equal(occurrences(shown, "<b>") + occurrences(shown, "<i>") + occurrences(shown, "<em>"), 0);
}

static void the_cards_commands_run_elsewhere(void **state) {
    fixture *test = *state;
    const char *card = write_all(test, ALL_RESULTS, "README.md report.html plot.svg");
    assert_null(strstr(card, test->folder));
    run_ok(test, "set -e; mkdir elsewhere; cp original.gguf text.panel m-Q4_0.gguf elsewhere; cd elsewhere\n"
                 "grep -E '^snug (fit|compare) ' ../README.md | bash -e; cmp \"$(cat ../ours)\" \"../$(cat ../ours)\"\n"
                 "llama-server() { test -f \"$2\"; }; eval \"$(grep '^llama-server ' ../README.md)\"; test ! -e run");
}

static void figures_of_different_text_never_share_a_plot(void **state) {
    fixture *test = *state;
    assert_int_equal(
        occurrences(write_all(test, "fit.json compare.json", "README.md"), "| Mean KLD | 95% interval | Same"), 1);
    run_ok(test, "snug compare original.gguf $(cat rival) m-repaired.gguf --text a.jsonl --json > other.json");
    assert_int_equal(occurrences(write_all(test, "fit.json other.json", "plot.svg"), "class=\"mark"), 2);
    assert_int_equal(
        occurrences(write_all(test, "fit.json other.json", "README.md"), "| Mean KLD | 95% interval | Same"), 2);
    assert_null(strstr(write_all(test, "fit.json other.json", "README.md"), "of the same size"));
    run_ok(test, "snug compare original.gguf original.gguf --panel text.panel --json > larger.json");
    assert_null(strstr(write_all(test, "fit.json larger.json", "README.md"), "Arithmetic: ."));
}

static void a_verdict_on_an_older_file_of_the_same_name_is_not_the_headline(void **state) {
    fixture *test = *state;
    assert_contains(write_all(test, "fit.json gate.json", "report.html"), "<dt>Verdict");
    run_ok(test, "sed 's/%s/0123456789abcdef/' gate.json > old.json",
           snug_result_string(result_in(test, "fit.json"), "output.sha256"));
    const char *page = write_all(test, "fit.json old.json", "report.html");
    assert_null(strstr(page, "<dt>Verdict"));
    assert_contains(page, ".gguf (01234567)");
    run_ok(test, "sed 's/%s/0123456789abcdef/' bench.json > old.json",
           snug_result_string(result_in(test, "bench.json"), "inputs.0.sha256"));
    assert_contains(write_all(test, "compare.json old.json", "report.html"), ".gguf (01234567)");
}

static void each_result_makes_a_page_alone(void **state) {
    static const char *const cases[][2] = {
        {"fit", "Types of"},         {"compare", "Paired difference"},   {"gate", "must be at most 0.02"},
        {"bisect", "before repair"}, {"sensitivity", "class=\"heat5\""}, {"inspect", ">Q4_0"},
        {"ledger", "KV cache"},      {"bench", "Run in turns"}};
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_contains(
            run_ok(*state, "snug report %s.json -o one.html --force --passages && cat one.html", cases[i][0]).out,
            cases[i][1]);
}

static void each_part_of_a_split_file_has_its_own_hash_and_size(void **state) {
    fixture *test = *state;
    run_ok(test, "snug fit original.gguf --bpw 8 --tokens 256 --row-length 128 --held-out text.panel --work w "
                 "--split-max-size 80kB -o split.gguf --json > split.json");
    const char *card = write_all(test, "split.json", "README.md");
    const json_t *parts = result_get(result_in(test, "split.json"), "output.parts");
    assert_true(json_array_size(parts) > 1);
    for (size_t i = 0; i < json_array_size(parts); i++) {
        const json_t *part = json_array_get(parts, i);
        assert_contains(card,
                        pool_format(&test->memory, "| %s | %s |", figure_whole(snug_result_number(part, "bytes")).text,
                                    snug_result_string(part, "sha256")));
    }
}

static void a_range_over_few_documents_is_not_called_an_interval(void **state) {
    run(*state, "head -3 a.jsonl > few.jsonl; "
                "snug gate original.gguf $(cat rival) --rule rule.json --text few.jsonl --json > few.json");
    const char *card = run_ok(*state, "snug report few.json -o few.md && cat few.md").out;
    assert_contains(card, "(by document: ");
    assert_null(strstr(card, "95%"));
}

static void a_result_names_the_gpu_that_made_it(void **state) {
    json_t *compared = result_in(*state, "compare.json");
    json_object_set_new(compared, "device", json_pack("{s:s}", "description", "Some Card"));
    json_dump_file(compared, "on-gpu.json", 0);
    assert_contains(write_all(*state, "on-gpu.json", "README.md"), ", on Some Card):");
}

static void bad_input_is_refused_and_nothing_is_written(void **state) {
    static const char *const cases[][2] = {
        {"fit.json", "name what to write"},
        {"fit.json -o new.pdf", "must end in .html"},
        {"absent.json -o new.html", "absent.json"},
        {"rule.json -o new.html", "rule.json is not a result"},
        {"ours -o new.html", "ours: damaged JSON"},
        {"<(sed 's|snug.fit/1|snug.fit/2|' fit.json) -o new.html", "needs a newer snug"},
        {"<(sed 's|snug.fit/1|snug.import/1|' fit.json) -o new.html", "a report draws the results of"},
        {"ledger.json -o new.html -o new.svg", "a plot needs a result of fit or compare"},
        {"fit.json -o new.html -o mine.md", "mine.md exists"},
        {"fit.json --verify -o new.html", "--verify writes nothing"},
    };
    write_string("mine.md", "mine");
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_refused(run(*state, "snug report %s", cases[i][0]), cases[i][1]);
    assert_string_equal(run_ok(*state, "test ! -e new.html && cat mine.md").out, "mine");
}

static void a_result_saved_on_windows_gives_the_same_page(void **state) {
    run_ok(*state, "mkdir dos && { printf '\\xef\\xbb\\xbf'; sed 's/$/\\r/' fit.json; } > dos/fit.json && "
                   "snug report fit.json -o a.html && snug report dos/fit.json -o b.html && cmp a.html b.html");
}

static json_t *odd_value(uint64_t *seed) {
    static const char *const ODD[] = {"null",
                                      "-1",
                                      "0",
                                      "1e300",
                                      "-1e300",
                                      "1e-300",
                                      "0.5",
                                      "[]",
                                      "{}",
                                      "[1e300, 0]",
                                      "\"\"",
                                      "true",
                                      "\"<script>\\u001b\\n\"",
                                      "\"blk.999999.<script>.weight\""};
    return json_loads(ODD[random_below(seed, COUNT_OF(ODD))], JSON_DECODE_ANY, NULL);
}

static void damage(json_t *value, double share, uint64_t *seed) {
    for (size_t i = 0; i < json_array_size(value); i++) {
        if (random_uniform(seed) < share)
            json_array_set_new(value, i, odd_value(seed));
        else
            damage(json_array_get(value, i), share, seed);
    }
    for (void *at = json_object_iter(value); at; at = json_object_iter_next(value, at)) {
        const char *key = json_object_iter_key(at);
        if (random_uniform(seed) < share && strcmp(key, "schema") != 0 && strcmp(key, "inputs") != 0)
            json_object_iter_set_new(value, at, odd_value(seed));
        else
            damage(json_object_iter_value(at), share, seed);
    }
}

static void damaged_results_still_make_a_harmless_report(void **state) {
    static const char *const NAMES[] = {"fit",         "compare", "gate",   "bisect",
                                        "sensitivity", "inspect", "ledger", "bench"};
    fixture *test = *state;
    const char *paths[COUNT_OF(NAMES)], *outputs[] = {"damaged.html", "damaged.md"};
    assert_ok(test, snug_configure(test->context, &(snug_settings){.force = true}));
    for (uint64_t round = 0, seed = 1; round < 40; round++) {
        for (size_t i = 0; i < COUNT_OF(NAMES); i++) {
            json_t *result = json_load_file(pool_format(&test->memory, "%s.json", NAMES[i]), 0, NULL);
            damage(result, 0.02 * (double)(1 + round % 10), &seed);
            paths[i] = pool_format(&test->memory, "damaged-%s.json", NAMES[i]);
            json_dump_file(result, paths[i], 0);
            json_decref(result);
        }
        snug_result *written = snug_report(
            test->context, &(snug_report_options){.results = {paths, COUNT_OF(paths)}, .outputs = {outputs, 2}});
        assert_ok(test, written);
        snug_result_free(written);
        const char *page = run_ok(test, "cat damaged.html").out;
        assert_int_equal(occurrences(page, "<script") + occurrences(page, "\x1b") + occurrences(page, "nan\"") +
                             occurrences(page, "nan%") + occurrences(page, "inf\""),
                         0);
        written = snug_verify(test->context, (snug_strings){paths, COUNT_OF(paths)});
        assert_ok(test, written);
        snug_result_free(written);
    }
}

static void references_of_different_arithmetic_never_share_a_table(void **state) {
    run_ok(*state,
           "snug capture original.gguf --panel text.panel --engine --cache-type-k q8_0 --flash-attn off -o k8.ref && "
           "snug compare k8.ref m-repaired.gguf --panel text.panel --json > k8.json");
    const char *card = write_all(*state, "compare.json k8.json", "README.md");
    assert_int_equal(occurrences(card, "| Mean KLD | 95% interval | Same"), 2);
    assert_int_equal(occurrences(card, "The arithmetic of the reference"), 1);
}

static void a_repair_shows_both_of_its_judgements(void **state) {
    const char *card = run_ok(*state, "snug report bisect.json -o repair.md && cat repair.md").out;
    assert_contains(card, "# original.gguf");
    assert_contains(card, "on the rows that chose it");
    assert_contains(card, "on held-out rows");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_browser_shows_it_in_light_and_dark_wide_and_narrow),
        cmocka_unit_test(it_prints_whole),
        cmocka_unit_test(the_card_stays_text),
        cmocka_unit_test(the_cards_commands_run_elsewhere),
        cmocka_unit_test(figures_of_different_text_never_share_a_plot),
        cmocka_unit_test(a_verdict_on_an_older_file_of_the_same_name_is_not_the_headline),
        cmocka_unit_test(each_result_makes_a_page_alone),
        cmocka_unit_test(each_part_of_a_split_file_has_its_own_hash_and_size),
        cmocka_unit_test(a_range_over_few_documents_is_not_called_an_interval),
        cmocka_unit_test(a_result_names_the_gpu_that_made_it),
        cmocka_unit_test(bad_input_is_refused_and_nothing_is_written),
        cmocka_unit_test(a_result_saved_on_windows_gives_the_same_page),
        cmocka_unit_test(damaged_results_still_make_a_harmless_report),
        cmocka_unit_test(references_of_different_arithmetic_never_share_a_table),
        cmocka_unit_test(a_repair_shows_both_of_its_judgements),
    };
    return cmocka_run_group_tests(tests, results_setup, fixture_teardown);
}
