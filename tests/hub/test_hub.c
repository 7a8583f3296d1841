/* Downloads, against mock servers on loopback. */
#include "base/result.h"
#include "format/model_writer.h"
#include "source/source.h"
#include "support/mock_hub.h"
#include "support/tiny_checkpoint.h"
#include "support/tiny_model.h"

#include <stdlib.h>
#include <string.h>

#define COMMIT "1111111111111111111111111111111111111111"
#define LATER_COMMIT "2222222222222222222222222222222222222222"
#define LAST_COMMIT "3333333333333333333333333333333333333333"
#define LISTING "site/api/models/owner/model/tree/" COMMIT "/.list"
#define FILES "site/owner/model/resolve/" COMMIT
#define IMPORT "snug import owner/model -o out.gguf --force"
#define IMPORT_AND_CHECK IMPORT " && cmp out.gguf wanted.gguf"
#define CLIENTS "huggingface/hub/models--owner--model"
#define SHARDS_ON_DISK "find snug -type f -path '*/blobs/*' -exec grep -l data_offsets {} + | wc -l"
/* root may write anywhere, until it gives that up. */
#define UNPRIVILEGED "$([ $(id -u) != 0 ] || echo setpriv --bounding-set=-dac_override) "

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
    run_ok(test, "rm out.gguf; " IMPORT_AND_CHECK);
    mock_hub_stop(&hub);
    assert_contains(run_ok(test, IMPORT_AND_CHECK " && snug inspect owner/model").err, "using the cached copy");
    assert_refused(run(test, "snug inspect owner/other"), "127.0.0.1 cannot be reached");
}

static void a_converted_model_is_on_the_disk_once(void **state) {
    fixture *test = *state;
    publish(test, 2);
    assert_string_equal(run_ok(test, "snug inspect owner/model --hash > log; " SHARDS_ON_DISK).out, "0\n");
    run_ok(test, "cmp wanted.gguf snug/converted/*/*/model.gguf; rm -r snug");
    assert_string_equal(run_ok(test, IMPORT " > log; " SHARDS_ON_DISK "; find snug -type f -name '*.gguf'").out, "0\n");
    mock_hub_requests(test, &hub);
    run_ok(test, "snug inspect owner/model --hash | grep $(sha256sum wanted.gguf | cut -c1-64)");
    assert_null(strstr(mock_hub_requests(test, &hub), "/resolve/"));
    /* Once the user has changed it, the imported file no longer stands for the model, and it is left alone. */
    run_ok(test,
           "printf x | dd of=out.gguf bs=1 seek=90000 conv=notrunc; cp out.gguf changed; "
           "snug inspect owner/model --hash | grep $(sha256sum wanted.gguf | cut -c1-64) && cmp out.gguf changed");
}

static void an_import_takes_the_place_of_an_idle_conversion(void **state) {
    static const char *const SOURCES[] = {"owner/model", "model"};
    static const char COPIES[] = "find snug -type f -name '*.gguf' | wc -l";
    fixture *test = *state;
    publish(test, 1);
    for (const char *const *name = SOURCES; name < SOURCES + COUNT_OF(SOURCES); name++) {
        model_file reading;
        assert_ok(test, source_open(test->context, *name, MODEL_WITH_DATA, &reading));
        assert_string_equal(run_ok(test, "snug import %s -o early.gguf > log; %s", *name, COPIES).out, "1\n");
        model_close(&reading);
        context_begin(test->context);
        assert_string_equal(run_ok(test, "snug import %s -o out.gguf > log; %s", *name, COPIES).out, "0\n");
        assert_string_equal(
            run_ok(test, "cmp out.gguf wanted.gguf && snug inspect %s --hash > log; %s", *name, COPIES).out, "0\n");
        run_ok(test, "rm -r snug early.gguf out.gguf");
    }
}

/* Every file but the card, as `hf download` leaves them. */
static void download_as_the_client(fixture *test, const char *folder) {
    run_ok(test,
           "set -e; store=$PWD/" CLIENTS "; mkdir -p $store/{blobs,refs}; printf " COMMIT " > $store/refs/main; cd %s\n"
           "for f in $(find * -type f ! -name README.md); do\n"
           "  case $f in *.safetensors | *.gguf) hash=$(sha256sum $f | cut -c1-64) ;;\n"
           "  *) hash=$({ printf 'blob %%d\\0' $(stat -c %%s $f); cat $f; } | sha1sum | cut -c1-40) ;; esac\n"
           "  link=$store/snapshots/" COMMIT "/$f; mkdir -p ${link%%/*}; cp $f $store/blobs/$hash\n"
           "  ln -sr $store/blobs/$hash $link; done",
           folder);
}

static void the_clients_cache_is_used_and_left_as_it_is(void **state) {
    fixture *test = *state;
    publish(test, 2);
    download_as_the_client(test, "model");
    static const char LIST[] = "find huggingface -printf '%p %C@\\n'";
    const char *before = run_ok(test, "%s", LIST).out;
    run_ok(test, IMPORT_AND_CHECK " && rm -r out.gguf snug && snug inspect owner/model --hash");
    assert_null(strstr(mock_hub_requests(test, &hub), "/resolve/"));
    run_ok(test, "rm -r snug; HF_HUB_OFFLINE=1 " IMPORT_AND_CHECK);
    assert_string_equal(run_ok(test, "%s", LIST).out, before);
    run_ok(test, "set -e; mv huggingface elsewhere; export HF_HUB_OFFLINE=1\n"
                 "rm out.gguf; HOME=$PWD HF_HOME='~/elsewhere' " IMPORT_AND_CHECK "\n"
                 "rm -r snug; HF_HOME=none HF_HUB_CACHE=elsewhere/hub " IMPORT_AND_CHECK);
    run_ok(test, "rm -r snug; mkdir -p snug/hub/owner/model; ln -sr elsewhere/hub/*/blobs snug/hub/owner/model/blobs; "
                 "HF_HOME=elsewhere " IMPORT_AND_CHECK " && cat elsewhere/hub/*/snapshots/*/*.safetensors > all");
    /* A blob of another length is not the file. */
    run_ok(test,
           "mv elsewhere huggingface; rm -r snug; truncate -s 99 " CLIENTS "/snapshots/*/*1-of*; " IMPORT_AND_CHECK);
    const char *requests = mock_hub_requests(test, &hub);
    assert_true(strstr(requests, "00001-of") && !strstr(requests, "00002-of"));
}

static void publish_ggufs(fixture *test) {
    tiny_model_write(test, "f32.gguf", (tiny_model_options){.width = 64});
    tiny_model_write(test, "q8.gguf", (tiny_model_options){.width = 64, .type = GGML_TYPE_Q8_0});
    model_writer writer = {.memory = {.context = test->context}};
    output_file file;
    model_set_string(&writer, "general.architecture", "clip");
    model_set_bool(&writer, "clip.has_vision_encoder", true);
    assert_ok(test, output_open(test->context, "eyes.gguf", &file) && model_write_header(&writer, &file) &&
                        output_commit(&file));
    output_close(&file);
    model_writer_free(&writer);
    run_ok(test, "mkdir -p g/F32; llama-gguf-split --split-max-tensors 12 f32.gguf g/F32/M-F32; "
                 "cp q8.gguf g/M-Q8_0.gguf; cp eyes.gguf g/mmproj-F16.gguf");
    mock_hub_publish(test, "g", "main", COMMIT);
}

static void ggufs_are_named_by_tag_by_file_or_not_at_all(void **state) {
    fixture *test = *state;
    publish_ggufs(test);
    run_ok(test, "set -e; for f in f32 q8; do snug import $f.gguf -o wanted-$f.gguf; done\n"
                 "snug import owner/model:q8_0; cmp model-Q8_0.gguf wanted-q8.gguf\n"
                 "snug import owner/model/F32/M-F32-00002-of-00002.gguf@" COMMIT "; cmp M-F32.gguf wanted-f32.gguf");
    assert_string_equal(run_ok(test, "ls snug/hub/owner/model/blobs").out, "");
    /* Nor does a part stay that an earlier, broken run fetched. */
    mock_hub_misbehave(&hub, (mock_faults){.path_has = "00002-of", .times = 1, .status = 404});
    assert_string_equal(run_ok(test, "! " IMPORT " && " IMPORT " > log && ls snug/hub/owner/model/blobs").out, "");
    outcome ran = run_ok(test, "snug compare owner/model owner/model:Q8_0 --tokens 64 -t 1 --json");
    assert_contains(ran.err, "taking F32/M-F32-00001-of-00002.gguf");
    assert_null(strstr(ran.out, test->folder));
    assert_null(strstr(mock_hub_requests(test, &hub), "mmproj"));
    run_ok(test, "HF_HUB_OFFLINE=1 snug inspect owner/model:Q8_0 --hash | grep $(sha256sum q8.gguf | cut -c1-64)");
    assert_refused(run(test, "snug inspect owner/model:Q4_0"), "the repository has: F32, Q8_0");
    mock_hub_requests(test, &hub);
    assert_refused(run(test, "snug inspect g/F32/typo.gguf"), "cannot read g/F32/typo.gguf");
    assert_string_equal(mock_hub_requests(test, &hub), "");
}

/* Without the keys that tell where the model was. */
static void assert_same_answer(fixture *test, const char *command, const char *name, const char *file,
                               const char *key) {
    json_t *remote = printed_json(test, run_ok(test, "snug %s %s --json", command, name));
    json_t *local = printed_json(test, run_ok(test, "snug %s %s --json", command, file));
    assert_true(json_equal(result_get(remote, key), result_get(local, key)));
}

static void assert_headers_suffice(fixture *test, const char *name, const char *file) {
    assert_same_answer(test, "inspect", name, file, "model");
    assert_same_answer(test, "ledger --ram 64GB -c 256 -dev none", name, file, "total");
    assert_same_answer(test, "recipe check '.*=f16'", name, file, "inputs.0.sha256");
    assert_string_equal(run_ok(test, "find snug -type f -size +40k").out, "");
    const char *requests = mock_hub_requests(test, &hub);
    for (const char *at = requests; (at = strstr(at, "GET ")); at++) {
        const char *request = pool_string(&test->memory, at, strstr(at, "\r\n\r\n") - at);
        if (strstr(request, ".gguf HTTP") || strstr(request, ".safetensors HTTP"))
            assert_contains(request, "Range: bytes=0-65535");
    }
}

static void a_ggufs_headers_are_enough(void **state) {
    fixture *test = *state;
    publish_ggufs(test);
    assert_headers_suffice(test, "owner/model:F32", "g/F32/M-F32-00001-of-00002.gguf");
    assert_contains(run_ok(test, "HF_HUB_OFFLINE=1 snug ledger owner/model:F32 --ram 64GB").out,
                    "llama-server -hf owner/model -hff F32/M-F32-00001-of-00002.gguf --no-mmproj ");
    assert_contains(run_ok(test, "snug ledger owner/model:F32@" COMMIT " --ram 64GB").out,
                    "snug import owner/model:F32@" COMMIT " -o model.gguf");
    const char *command = snug_result_string(
        printed_json(test, run_ok(test, "snug ledger owner/model:Q8_0 --mmproj auto --ram 64GB --json")), "command");
    run_ok(test, "set -- %s; until [ $1 = --mmproj ]; do shift || exit; done; cmp $2 eyes.gguf", command);
    run_ok(test, "snug recipe diff owner/model:F32 owner/model:Q8_0 | grep Q8_0");
    assert_refused(run(test, "snug ledger q8.gguf --mmproj auto"), "needs a model on the hub");
}

static void a_fit_takes_its_model_size_and_projector_from_the_hub(void **state) {
    fixture *test = *state;
    publish_ggufs(test);
    static const char FIT[] = "snug fit owner/model:F32 --tokens 64 --row-length 32 --held-out-tokens 128 --types Q4_0 "
                              "--effort fast -t 1 --json";
    json_t *result = printed_json(test, run_ok(test, "%s --like owner/model:Q8_0 --dry-run", FIT));
    assert_string_equal(snug_result_string(result, "model.hub_name"), "owner/model");
    result = printed_json(test, run_ok(test, "%s --ram 64GB -c 256 -dev none --mmproj auto", FIT));
    assert_contains(snug_result_string(result, "ledger.command"), COMMIT "/mmproj-F16.gguf");
}

static void a_checkpoints_headers_are_enough(void **state) {
    fixture *test = *state;
    publish(test, 1);
    assert_headers_suffice(test, "owner/model", "wanted.gguf");
    assert_headers_suffice(test, "model", "wanted.gguf");
    assert_null(strstr(
        run_ok(test, "snug ledger $PWD/model --ram 64GB --json > l.json; snug report l.json -o card.md; cat card.md")
            .out,
        test->folder));
}

static void an_adapters_base_is_found_by_name(void **state) {
    fixture *test = *state;
    json_t *chosen = tiny_checkpoint_case(test, "lora");
    tiny_checkpoint_write(test, chosen, "base", 2);
    tiny_adapter_write(test, chosen, "model");
    run_ok(test, "snug import model -o wanted.gguf");
    mock_hub_publish(test, "base", "untuned", LATER_COMMIT);
    change_json(test, "model/adapter_config.json", "{'base_model_name_or_path': 'owner/model', 'revision': 'untuned'}");
    mock_hub_publish(test, "model", "main", COMMIT);
    assert_same_answer(test, "inspect", "owner/model", "wanted.gguf", "model");

    change_json(test, "model/adapter_config.json", "{'peft_type': 'IA3'}");
    assert_refused(run(test, "snug import model"), "this adapter has IA3");
    assert_string_equal(run_ok(test, SHARDS_ON_DISK).out, "0\n");
    run_ok(test, IMPORT_AND_CHECK);
    mock_hub_requests(test, &hub);
    change_json(test, "model/adapter_config.json", "{'peft_type': 'LORA'}");
    run_ok(test, "snug import model -o mine.gguf && cmp mine.gguf wanted.gguf && "
                 "HF_HUB_OFFLINE=1 snug inspect model --hash | grep $(sha256sum wanted.gguf | cut -c1-64)");
    assert_null(strstr(mock_hub_requests(test, &hub), "/resolve/"));
    change_json(test, "model/adapter_config.json", "{'revision': 'main'}");
    assert_refused(run(test, "snug inspect model"), "the adapter's base, owner/model@main: it is no checkpoint");
}

static void a_long_header_comes_in_steps(void **state) {
    fixture *test = *state;
    model_writer writer = {.memory = {.context = test->context}};
    output_file file;
    model_set_string(&writer, "general.name", pool_format(&test->memory, "%3000000d", 1));
    model_add_tensor(&writer, "a", GGML_TYPE_F32, 1, &(int64_t){1 << 20});
    assert_ok(test, folder_create(test->context, "g") && output_open(test->context, "g/a.gguf", &file) &&
                        model_write_header(&writer, &file) && output_resize(&file, model_writer_file_bytes(&writer)) &&
                        output_commit(&file));
    output_close(&file);
    write_string("g/b.gguf", "<html>");
    mock_hub_publish(test, "g", "main", COMMIT);
    for (int ignores = 0; ignores < 2; ignores++) {
        mock_hub_misbehave(&hub, (mock_faults){.ignore_range = ignores});
        run_ok(test,
               "rm -rf snug; snug inspect owner/model/a.gguf --json > log && head -c %d g/a.gguf | cmp - "
               "snug/hub/*/*/headers/*/a.gguf",
               (int)model_writer_header_bytes(&writer));
    }
    model_writer_free(&writer);
    assert_refused(run(test, "snug inspect owner/model/b.gguf"), "b.gguf: not a GGUF file");
    assert_refused(run(test, "snug inspect owner/model"),
                   "several files match; name one as OWNER/NAME/FILE.gguf: a.gguf, b.gguf");
}

static void a_listing_has_pages_that_lead_nowhere_else(void **state) {
    fixture *test = *state;
    publish(test, 1);
    run_ok(test, "sed /config.json/d " LISTING " > " LISTING "2; sed -i -n '1p; /config.json/p; $p' " LISTING);
    const char *link =
        pool_format(&test->memory, "Link: <%s/x?recursive=true&cursor=2>; rel=\"next\"\r\n", storage.address);
    mock_hub_misbehave(&hub, (mock_faults){.path_has = "/tree/", .times = 1, .headers = link});
    run_ok(test, "HF_TOKEN=made-up-token " IMPORT_AND_CHECK);
    assert_string_equal(mock_hub_requests(test, &storage), "");
}

static void a_gated_model_opens_with_the_saved_token(void **state) {
    fixture *test = *state;
    publish(test, 1);
    mock_hub_misbehave(&hub, (mock_faults){.path_has = "/resolve/", .unless = "Bearer made-up-token\r", .status = 403});
    assert_refused(run(test, IMPORT), "accept its terms on its page there, and then log in with `hf auth login`");
    run_ok(test, "mkdir huggingface; echo made-up-token > huggingface/token");
    outcome ran = run(test, "HF_TOKEN=other-secret " IMPORT);
    assert_refused(ran, "The token in HF_TOKEN must be");
    assert_null(strstr(ran.err, "other-secret"));
    assert_refused(run(test, "HF_HUB_DISABLE_IMPLICIT_TOKEN=1 " IMPORT), "hf auth login");
    run_ok(test, IMPORT " --json > log 2>&1 && ! grep -r made-up-token log snug out.gguf");
    run_ok(test, "rm -r snug; mv huggingface/token key; HF_TOKEN_PATH=key " IMPORT);

    mock_hub_misbehave(&hub, (mock_faults){.path_has = "/", .times = 1, .status = 401});
    assert_contains(run_ok(test, "HF_TOKEN=expired " IMPORT).err, "refuses the token in HF_TOKEN");
    assert_null(strstr(strstr(mock_hub_requests(test, &hub), "expired") + 1, "expired"));
    mock_hub_misbehave(&hub, (mock_faults){0});
    run_ok(test, "rm -r snug; sed -i -E 's/[0-9a-f]{64}/****/' " LISTING);
    assert_refused(run(test, IMPORT), "hf auth login");
    run_ok(test, "test ! -e snug/hub/owner/model/trees");
}

static void a_limit_on_requests_is_waited_out(void **state) {
    fixture *test = *state;
    static const struct {
        mock_faults faults;
        bool passes;
        const char *said;
    } cases[] = {
        {{"/revision/", .times = 2, .headers = "Retry-After: 0\r\n"}, true, "waiting 0 s"},
        {{.times = 1, .headers = "RateLimit: \"resolvers\";r=0;t=0\r\nRetry-After: 5000\r\n"}, true, "waiting 1 s"},
        {{.headers = "ratelimit: \"api\"; r=0; t=4000\r\n"}, false, "try again in 4001 s"},
        {{.headers = "RateLimit: \"api\";r=9;t=4000\r\nRetry-After: 5000\r\n"}, false, "try again in 5000 s"},
        {{"/tree/", .headers = "Retry-After: 0\r\n"}, false, "takes no more requests (HTTP 429)"},
    };
    publish(test, 1);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        mock_faults faults = cases[i].faults;
        faults.status = 429;
        mock_hub_misbehave(&hub, faults);
        outcome ran = run(test, "rm -rf snug; " IMPORT_AND_CHECK);
        assert_contains(ran.err, cases[i].said);
        assert_int_equal(ran.status, cases[i].passes ? 0 : 2);
    }
}

static void a_read_only_cache_stops_only_what_must_write_there(void **state) {
    fixture *test = *state;
    publish(test, 1);
    run_ok(test, "mkdir -p snug tmp; chmod -R a-w snug");
    run_ok(test, "set -e; export TMPDIR=tmp; alone=\"" UNPRIVILEGED "snug\"; $alone inspect owner/model\n"
                 "$alone compare wanted.gguf wanted.gguf --tokens 64 -t 1\n"
                 "$alone inspect owner/model --sensitivity --tokens 64 --row-length 32 -t 1 --work work\n"
                 "cmp wanted.gguf work/converted/*/*/model.gguf");
    assert_refused(run(test, "TMPDIR=tmp " UNPRIVILEGED "snug inspect model --hash"), "set XDG_CACHE_HOME");
    assert_refused(run(test, "TMPDIR=tmp " UNPRIVILEGED "snug fit wanted.gguf --bpw 10 --tokens 64"), "with --work");
    assert_refused(run(test, "chmod a+w tmp/*; TMPDIR=tmp " UNPRIVILEGED "snug inspect model"), "for itself");
    run_ok(test, "chmod -R u+w snug; snug inspect owner/model --hash; chmod -R a-w snug; rm -r tmp/*");
    mock_hub_requests(test, &hub);
    run_ok(test, "TMPDIR=tmp " UNPRIVILEGED "snug inspect owner/model --hash && chmod -R u+w snug");
    assert_null(strstr(mock_hub_requests(test, &hub), "/resolve/"));
}

static const char *commit_of(fixture *test, const char *name) {
    return snug_result_string(printed_json(test, run_ok(test, "snug inspect %s --hash --json", name)),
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
    write_string("model/README.md", "---\nlicense: mit\n---\n");
    mock_hub_publish(test, "model", "main", LAST_COMMIT);
    /* A look at the new commit's header leaves the old weights usable without the hub. */
    run_ok(test, "snug inspect owner/model; HF_HUB_OFFLINE=1 snug inspect owner/model --hash --json | grep " COMMIT);
    assert_string_equal(commit_of(test, "owner/model"), LAST_COMMIT);
    assert_string_equal(run_ok(test, "grep -c general.license snug/converted/*/*/*.gguf").out, "1\n");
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
        {"sed -i -E 's/(\"oid\": \").../\\1..\\//' " LISTING, "a size or hash for config.json"},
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
    run_ok(test, "sed -i 's|../../x.safetensors|model-00001-of-00002.safetensors|' model/model.safetensors.index.json");
    change_json(test, "model/config.json", "{'architectures': ['PhiForCausalLM']}");
    mock_hub_publish(test, "model", "main", LATER_COMMIT);
    assert_refused_before_the_weights(test, "snug: owner/model: the architecture is PhiForCausalLM");
    assert_refused(run(test, "snug import owner/model -o wanted.gguf"), "--force");
    assert_string_equal(mock_hub_requests(test, &hub), "");
}

static void room_is_asked_for_the_gguf_that_quantized_weights_become(void **state) {
    fixture *test = *state;
    publish(test, 1);
    if (folder_require_space(test->context, ".", UINT64_C(1000000000000)))
        skip();
    /* The shard's header still tells of a tiny model. */
    for (int quantized = 0; quantized < 2; quantized++) {
        if (quantized)
            change_json(test, "model/config.json", "{'quantization_config': {'quant_method': 'fp8'}}");
        run_ok(test, "rm -rf site snug");
        mock_hub_publish(test, "model", "main", COMMIT);
        run_ok(test, "sed -i -E '/safetensors\"/s/\"size\": [0-9]+/\"size\": 1000000000000/' " LISTING
                     " && truncate -s 1000000000000 " FILES "/model.safetensors");
        assert_refused(run(test, IMPORT), quantized ? ": 1.00 TB is needed" : ": 2.00 TB is needed");
    }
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
        "mv " LISTING " list; rm -r $(dirname " LISTING "); mv list $(dirname " LISTING ")?recursive=true\n"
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
    static const char *const SETTINGS[] = {"HF_TOKEN",       "HUGGING_FACE_HUB_TOKEN", "HF_TOKEN_PATH",
                                           "HF_HOME",        "HF_HUB_CACHE",           "HUGGINGFACE_HUB_CACHE",
                                           "HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE",   "HF_HUB_DISABLE_IMPLICIT_TOKEN"};
    for (size_t i = 0; i < COUNT_OF(SETTINGS); i++)
        unsetenv(SETTINGS[i]);
    setenv("no_proxy", "*", 1);
    const struct CMUnitTest tests[] = {
        HUB_TEST(a_model_is_fetched_once_and_then_works_offline),
        HUB_TEST(a_converted_model_is_on_the_disk_once),
        HUB_TEST(an_import_takes_the_place_of_an_idle_conversion),
        HUB_TEST(the_clients_cache_is_used_and_left_as_it_is),
        HUB_TEST(ggufs_are_named_by_tag_by_file_or_not_at_all),
        HUB_TEST(a_ggufs_headers_are_enough),
        HUB_TEST(a_fit_takes_its_model_size_and_projector_from_the_hub),
        HUB_TEST(a_checkpoints_headers_are_enough),
        HUB_TEST(an_adapters_base_is_found_by_name),
        HUB_TEST(a_long_header_comes_in_steps),
        HUB_TEST(a_listing_has_pages_that_lead_nowhere_else),
        HUB_TEST(a_gated_model_opens_with_the_saved_token),
        HUB_TEST(a_limit_on_requests_is_waited_out),
        HUB_TEST(a_read_only_cache_stops_only_what_must_write_there),
        HUB_TEST(revisions_are_followed_and_share_their_weights),
        HUB_TEST(the_token_goes_to_the_hub_alone),
        HUB_TEST(a_dropped_connection_is_taken_up_at_once),
        HUB_TEST(a_broken_download_resumes_in_the_next_run),
        HUB_TEST(what_the_hub_sends_is_checked),
        HUB_TEST(refusals_come_before_the_weights),
        HUB_TEST(room_is_asked_for_the_gguf_that_quantized_weights_become),
        HUB_TEST(runs_at_once_download_once),
        HUB_TEST(certificates_come_from_the_usual_variables),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
