/* Downloads, against mock servers on loopback. */
#include "base/result.h"
#include "support/mock_hub.h"
#include "support/tiny_checkpoint.h"

#include <stdlib.h>
#include <string.h>

#define COMMIT "1111111111111111111111111111111111111111"
#define LATER_COMMIT "2222222222222222222222222222222222222222"
#define LISTING "site/api/models/owner/model/tree/" COMMIT "/.list"
#define FILES "site/owner/model/resolve/" COMMIT
#define IMPORT "snug import owner/model -o out.gguf --force"
#define IMPORT_AND_CHECK IMPORT " && cmp out.gguf wanted.gguf"

static mock_hub hub, storage;

static int set_up(void **state) {
    if (fixture_setup(state) != 0)
        return -1;
    mock_hub_start(&hub);
    mock_hub_start(&storage);
    return setenv("HF_ENDPOINT", hub.address, 1);
}

static int tear_down(void **state) {
    mock_hub_stop(&hub);
    mock_hub_stop(&storage);
    return fixture_teardown(state);
}

static void publish(fixture *test, int shards) {
    tiny_checkpoint_write(test, tiny_checkpoint_case(test, "llama"), "model", shards);
    run_ok(test,
           "mkdir model/additional_chat_templates; echo a > model/chat_template.jinja; echo > model/training.bin; "
           "echo b > model/additional_chat_templates/tool_use.jinja; snug import model -o wanted.gguf");
    mock_hub_publish(test, "model", "main", COMMIT);
}

static void a_model_is_fetched_once_and_then_works_offline(void **state) {
    fixture *test = *state;
    publish(test, 3);
    run_ok(test, IMPORT_AND_CHECK);
    assert_null(strstr(mock_hub_requests(test, &hub), "training.bin"));
    run_ok(test, IMPORT_AND_CHECK);
    assert_null(strstr(mock_hub_requests(test, &hub), "/resolve/"));
    run_ok(test, "HF_HUB_OFFLINE=1 " IMPORT_AND_CHECK);
    run_ok(test, "HF_HUB_OFFLINE=1 snug import owner/model@" COMMIT " -o pinned.gguf");
    assert_string_equal(mock_hub_requests(test, &hub), "");
    run_ok(test, "rm snug/hub/owner/model/blobs/$(sha256sum model/model-00002* | cut -c1-64); " IMPORT_AND_CHECK);
    mock_hub_stop(&hub);
    assert_contains(run_ok(test, IMPORT_AND_CHECK " && snug inspect owner/model").err, "using the cached copy");
    assert_refused(run(test, "snug inspect owner/other"), "127.0.0.1 cannot be reached");
}

static const char *commit_of(fixture *test, const char *name) {
    return snug_result_string(printed_json(test, run_ok(test, "snug import %s --force --json", name)),
                              "settings.commit");
}

static void revisions_are_followed_and_share_their_weights(void **state) {
    fixture *test = *state;
    publish(test, 1);
    assert_string_equal(commit_of(test, "owner/model"), COMMIT);
    mock_hub_requests(test, &hub);
    write_string("model/README.md", "news");
    mock_hub_publish(test, "model", "refs%2Fpr%2F1", LATER_COMMIT);
    assert_string_equal(commit_of(test, "owner/model@refs/pr/1"), LATER_COMMIT);
    assert_null(strstr(mock_hub_requests(test, &hub), "model.safetensors"));
    assert_string_equal(commit_of(test, "owner/model"), COMMIT);
    run_ok(test, "snug inspect owner/model; cd site/api/models/owner/model/revision; cp " LATER_COMMIT " main");
    assert_string_equal(run_ok(test, "snug inspect owner/model > log; find snug/converted -name '*.gguf' | wc -l").out,
                        "1\n");
    assert_string_equal(commit_of(test, "owner/model"), LATER_COMMIT);
    assert_string_equal(commit_of(test, "owner/model@" COMMIT), COMMIT);
    assert_refused(run(test, "snug import owner/model@none"), "no such model or revision");
}

static void the_token_goes_to_the_hub_alone(void **state) {
    fixture *test = *state;
    publish(test, 2);
    const char *by_name = pool_format(&test->memory, "http://localhost%s", strrchr(storage.address, ':'));
    const char *elsewhere[] = {storage.address, by_name};
    for (size_t i = 0; i < COUNT_OF(elsewhere); i++) {
        mock_hub_misbehave(&hub, (mock_faults){.redirect_to = elsewhere[i]});
        run_ok(test, "rm -rf snug; HF_TOKEN=$'made-up-token\\n' " IMPORT_AND_CHECK
                     " && ! grep -r made-up-token snug out.gguf");
        assert_contains(strstr(mock_hub_requests(test, &hub), "00002.safetensors"),
                        "Authorization: Bearer made-up-token\r\n");
        const char *requests = mock_hub_requests(test, &storage);
        assert_contains(requests, "model-00002-of-00002.safetensors");
        assert_null(strstr(requests, "Authorization"));
    }
    assert_refused(run(test, "HF_TOKEN=$'a\\r\\nb' " IMPORT), "HF_TOKEN holds");
}

static void a_dropped_connection_is_taken_up_at_once(void **state) {
    fixture *test = *state;
    publish(test, 1);
    mock_hub_misbehave(&hub, (mock_faults){.redirect_to = storage.address});
    mock_hub_misbehave(&storage, (mock_faults){.cut_after = 10000});
    run_ok(test, IMPORT_AND_CHECK);
    assert_contains(mock_hub_requests(test, &storage), "Range: bytes=90000-");
}

static void a_broken_download_resumes_in_the_next_run(void **state) {
    fixture *test = *state;
    publish(test, 1);
    mock_hub_misbehave(&hub, (mock_faults){.never_past = 50000});
    assert_refused(run(test, IMPORT), "run the command again to resume it");
    assert_false(file_exists("out.gguf"));
    assert_refused(run(test, "HF_HUB_OFFLINE=1 " IMPORT), "not in the cache");
    run_ok(test, "cp -a snug broken");
    mock_hub_misbehave(&hub, (mock_faults){0});
    mock_hub_requests(test, &hub);
    run_ok(test, IMPORT_AND_CHECK);
    assert_contains(mock_hub_requests(test, &hub), "Range: bytes=50000-");

    run_ok(test, "rm -r snug; cp -a broken snug; echo junk | tee -a snug/hub/*/*/blobs/.*partial; " IMPORT_AND_CHECK);
    mock_hub_misbehave(&hub, (mock_faults){.ignore_range = true});
    run_ok(test, "rm -r snug; cp -a broken snug; " IMPORT_AND_CHECK);
}

static void what_the_hub_sends_is_checked(void **state) {
    fixture *test = *state;
    static const char *const cases[][2] = {
        {"sed -i s/F32/F16/ " FILES "/model.safetensors", "model.safetensors from 127.0.0.1 does not have the hash"},
        {"sed -i s/256/128/ " FILES "/config.json", "config.json from 127.0.0.1 does not have the hash"},
        {"echo >> " FILES "/model.safetensors", "sent more of model.safetensors than it lists"},
        {"sed -i -E 's/(\"oid\": \").../\\1..\\//' " LISTING, "no size or hash for config.json"},
        {"sed -i -E '/config.json/s/\"size\": /&999999/' " LISTING, "config.json is past the limit"},
        {"sed -i -E '/safetensors/s/\"size\": /&999999999/' " LISTING, "model.safetensors is past the limit"},
        {"sed -i /safetensors/d " LISTING, "no config.json with safetensors weights"},
        {"echo '{\"sha\": \"../../x\"}' > site/api/models/owner/model/revision/main", "names no commit"},
        {"echo '<html>' > site/api/models/owner/model/revision/main", "does not answer as a model hub"},
    };
    publish(test, 1);
    run_ok(test, "mv site sound");
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        run_ok(test, "rm -rf site snug; cp -r sound site; %s", cases[i][0]);
        assert_refused(run(test, IMPORT), cases[i][1]);
        assert_false(file_exists("out.gguf"));
    }
    run_ok(test, "rm -r site; mv sound site");
    mock_hub_misbehave(&hub, (mock_faults){.status = 403});
    assert_refused(run(test, IMPORT), "accept its terms there and set HF_TOKEN");
    assert_refused(run(test, "HF_ENDPOINT=file:///site " IMPORT), "HF_ENDPOINT must be");
}

static void assert_refused_before_the_weights(fixture *test, const char *cause) {
    assert_refused(run(test, IMPORT), cause);
    assert_null(strstr(mock_hub_requests(test, &hub), ".safetensors HTTP"));
    run_ok(test, "rm -r site snug");
}

static void refusals_come_before_the_weights(void **state) {
    fixture *test = *state;
    publish(test, 2);
    run_ok(test, "sed -i -E '/safetensors\"/s/\"size\": [0-9]+/\"size\": 1000000000000/' " LISTING);
    /* A disk with 4 TB free would hold the download and its GGUF. */
    if (!folder_require_space(test->context, ".", UINT64_C(4000000000000)))
        assert_refused_before_the_weights(test, "not enough disk space");
    change_json(test, "model/model.safetensors.index.json", "{'weight_map': {'x': '../../x.safetensors'}}");
    mock_hub_publish(test, "model", "main", LATER_COMMIT);
    assert_refused_before_the_weights(test, "not a plain file name");
    change_json(test, "model/config.json", "{'architectures': ['PhiForCausalLM']}");
    mock_hub_publish(test, "model", "main", LATER_COMMIT);
    assert_refused_before_the_weights(test, "snug: owner/model: the architecture is PhiForCausalLM");
    assert_refused(run(test, "snug import owner/model -o wanted.gguf"), "--force");
    assert_string_equal(mock_hub_requests(test, &hub), "");
}

static void runs_at_once_download_once(void **state) {
    fixture *test = *state;
    publish(test, 1);
    run_ok(test, "for i in 1 2 3; do snug import owner/model -o $i.gguf & done; wait; "
                 "cmp 1.gguf wanted.gguf && cmp 2.gguf wanted.gguf && cmp 3.gguf wanted.gguf");
    const char *first = strstr(mock_hub_requests(test, &hub), "/model.safetensors");
    assert_true(first && !strstr(first + 1, "/model.safetensors"));
}

static void certificates_come_from_the_usual_variables(void **state) {
    fixture *test = *state;
    tiny_checkpoint_write(test, tiny_checkpoint_case(test, "llama"), "model", 1);
    mock_hub_publish(test, "model", "main", COMMIT);
    outcome ran = run_ok(
        test,
        "mv " LISTING " list; rm -r $(dirname " LISTING "); mv list $(dirname " LISTING ")\n"
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out cert -subj /CN=mock "
        "-addext subjectAltName=IP:127.0.0.1 || exit\n"
        "(cd site; exec openssl s_server -WWW -accept 127.0.0.1:0 -key ../key -cert ../cert > ../log) & trap \"kill "
        "$!\" EXIT\n"
        "for i in $(seq 600); do grep -q ACCEPT log && break; sleep 0.05; done\n"
        "export HF_ENDPOINT=https://$(sed -n 's/^ACCEPT //p' log); unset SSL_CERT_FILE CURL_CA_BUNDLE\n"
        "! " IMPORT " && SSL_CERT_FILE=cert " IMPORT " && rm -r snug && CURL_CA_BUNDLE=cert " IMPORT);
    assert_contains(ran.err, "certificate");
}

#define HUB_TEST(function) cmocka_unit_test_setup_teardown(function, set_up, tear_down)

int main(void) {
    unsetenv("HF_TOKEN");
    unsetenv("HF_HUB_OFFLINE");
    setenv("no_proxy", "*", 1);
    const struct CMUnitTest tests[] = {
        HUB_TEST(a_model_is_fetched_once_and_then_works_offline),
        HUB_TEST(revisions_are_followed_and_share_their_weights),
        HUB_TEST(the_token_goes_to_the_hub_alone),
        HUB_TEST(a_dropped_connection_is_taken_up_at_once),
        HUB_TEST(a_broken_download_resumes_in_the_next_run),
        HUB_TEST(what_the_hub_sends_is_checked),
        HUB_TEST(refusals_come_before_the_weights),
        HUB_TEST(runs_at_once_download_once),
        HUB_TEST(certificates_come_from_the_usual_variables),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
