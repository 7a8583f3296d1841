/* Which files a result speaks of: `report --verify`, and models in several parts. */
#include "base/result.h"
#include "support/results.h"

static void assert_verdict(fixture *test, const char *command, int status, const char *said) {
    outcome ran = run(test, "%s", command);
    assert_contains(ran.out, said);
    assert_int_equal(ran.status, status);
}

static void a_downloader_can_tell_whose_figures_they_are(void **state) {
    fixture *test = *state;
    assert_verdict(test, "snug report --verify " ALL_RESULTS, SNUG_PASS, "header matches");
    run_ok(test, "mkdir -p got/models && cp fit.json got");
    assert_verdict(test, "cd got; snug report --verify fit.json", SNUG_INCONCLUSIVE, "No file that fit.json measured");
    run_ok(test, "cp \"$(cat ours)\" got/models");
    assert_verdict(test, "cd got; snug report --verify fit.json models", SNUG_PASS, "matches         output");
    run_ok(test, "cp \"$(cat ours)\" got/renamed.gguf; echo 'Not found' > got/failed.gguf");
    assert_verdict(test, "cd got; snug report --verify fit.json renamed.gguf", SNUG_PASS, "renamed.gguf");
    assert_verdict(test, "cd got; snug report --verify fit.json renamed.gguf ../m-Q4_0.gguf", SNUG_FAIL,
                   "not recorded");
    assert_verdict(test, "cd got; snug report --verify fit.json failed.gguf", SNUG_FAIL, "not recorded");
    run_ok(test, "printf 'xx' | dd of=\"got/models/$(cat ours)\" bs=1 seek=30000 conv=notrunc");
    assert_verdict(test, "cd got; snug report --verify fit.json models", SNUG_FAIL, "differs         output");
    /* The recorded path of the original still leads to it, and a file beside the result must not hide behind that. */
    assert_verdict(test, "cd got; cp ../compare.json models; snug report --verify models/compare.json", SNUG_FAIL,
                   "differs         candidate");
    assert_refused(run(test, "snug report --verify original.gguf"), "--verify needs a result");
}

static void a_recorded_pipe_or_device_is_not_read(void **state) {
    write_string("pipe.json", "{\"schema\": \"snug.gate/1\", \"inputs\": [{\"role\": \"candidate\", \"path\": "
                              "\"pipe\", \"bytes\": 0, \"sha256\": \"0\"}]}");
    assert_verdict(*state, "mkfifo pipe; timeout 20 snug report --verify pipe.json", SNUG_INCONCLUSIVE, "absent");
}

static void a_card_is_not_taken_for_a_scored_folders_file(void **state) {
    run_ok(*state,
           "mkdir -p site/docs && cd site && echo 'Pears keep for months.' > docs/README.md && snug compare "
           "../original.gguf ../m-Q4_0.gguf --text docs --json --passages > r.json && snug report r.json -o README.md");
    assert_verdict(*state, "cd site; snug report --verify r.json", SNUG_PASS, "docs/README.md");
    assert_verdict(*state, "cd site; echo >> docs/README.md; snug report --verify r.json", SNUG_FAIL, "differs");
    assert_verdict(*state, "cd site; rm -r docs; snug report --verify r.json", SNUG_PASS, "absent");
}

static void split_models_that_share_a_part_stay_apart(void **state) {
    fixture *test = *state;
    run_ok(test, "set -e; mkdir split; cd split; cp ../m-Q4_0.gguf a.gguf\n"
                 "llama-quantize --tensor-type ffn_down=q8_0 ../original.gguf b.gguf Q4_0 1\n"
                 "for m in a b; do llama-gguf-split --no-tensor-first-split --split-max-tensors 15 $m.gguf $m; done\n"
                 "cmp a-00001-of-00003.gguf b-00001-of-00003.gguf; cp ../text.panel .\n"
                 "snug capture b-00001-* --panel text.panel -o b.ref\n"
                 "snug compare ../original.gguf a-00001-* b-00001-* b.ref --panel text.panel --json > both.json\n"
                 "snug compare ../original.gguf b-00001-* --panel text.panel --json > b.json");
    const json_t *both = result_in(test, "split/both.json");
    const char *hash = run_ok(test, "sha256sum split/b-*-of-*.gguf | cut -c1-64 | sha256sum | head -c 64").out;
    assert_string_equal(snug_result_string(both, "candidates.1.sha256"), hash);
    assert_string_equal(snug_result_string(both, "candidates.2.sha256"), hash);
    assert_contains(run_ok(test, "cd split; snug report both.json -o card.md && cat card.md").out,
                    "a-00001-of-00003 minus b-00001-of-00003");

    run_ok(test, "cd split; mkdir got; mv [ab]-* got");
    assert_verdict(test, "cd split; snug report --verify b.json got/b-00001-*", SNUG_PASS, "got/b-00003");
    assert_verdict(test, "cd split; snug report --verify b.json got/a-00001-*", SNUG_FAIL, "not recorded");
    assert_verdict(test, "cd split; truncate -s 100 got/b-00003-*; snug report --verify b.json got/b-00001-*",
                   SNUG_FAIL, "not recorded");
    assert_verdict(test, "cd split; rm got/b-00003-*; snug report --verify b.json got", SNUG_INCONCLUSIVE, "absent");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_downloader_can_tell_whose_figures_they_are),
        cmocka_unit_test(a_recorded_pipe_or_device_is_not_read),
        cmocka_unit_test(a_card_is_not_taken_for_a_scored_folders_file),
        cmocka_unit_test(split_models_that_share_a_part_stay_apart),
    };
    return cmocka_run_group_tests(tests, results_setup, fixture_teardown);
}
