#include "seeds.h"

#include "base/result.h"
#include "support/mock_hub.h"
#include "support/results.h"
#include "support/tiny_checkpoint.h"

#include <string.h>

#define COMMIT "0123456789012345678901234567890123456789"

/* Here ' stands for ". */
static const char TOKENIZER[] =
    "{'added_tokens':[{'id':3,'content':'<|a|>','lstrip':false,'special':true}],'normalizer':{'type':'Sequence',"
    "'normalizers':[]},'pre_tokenizer':{'type':'Sequence','pretokenizers':[{'type':'Digits','individual_digits':true},"
    "{'type':'ByteLevel','add_prefix_space':false,'use_regex':true}]},'post_processor':{'type':'Sequence','processors':"
    "[{'type':'TemplateProcessing','single':[{'SpecialToken':{'id':'<|a|>'}},{},{'SpecialToken':{'id':'b'}}]}]},"
    "'model':{'type':'BPE','byte_fallback':false,'ignore_merges':false,'vocab':{'a':0,'b':1,'ab':2},"
    "'merges':['a b',['b','a']]}}";
static const char SMALL_FILES[] =
    "{'tokenizer_config.json':{'bos_token':{'content':'a'},'add_bos_token':true,'added_tokens_decoder':{'4':{'content':"
    "'<b>'}},'chat_template':[{'name':'default','template':'a'},{'name':'tool use','template':'b'}]},"
    "'special_tokens_map.json':{'eos_token':'ab'},'generation_config.json':{'temperature':0.5,'top_k':4},"
    "'chat_template.json':{'chat_template':'c'},'README.md':'---\\nlicense: mit\\n---\\n'}";

static json_t *parse(fixture *test, const char *written) {
    char *quoted = pool_format(&test->memory, "%s", written);
    for (char *at = quoted; (at = strchr(at, '\''));)
        *at = '"';
    json_t *value = json_loads(quoted, 0, NULL);
    assert_int_equal(json_array_append_new(test->kept, value), 0);
    return value;
}

static void save(fixture *test, const char *parser, const char *name, const json_t *value) {
    assert_int_equal(json_dump_file(value, pool_format(&test->memory, "%s/%s", parser, name), JSON_COMPACT), 0);
}

static json_t *describe_checkpoint(fixture *test, const char *name) {
    json_t *chosen = tiny_checkpoint_case(test, name), *files = parse(test, "{}");
    tiny_checkpoint_write(test, chosen, "written.d", 1);
    run_ok(test, "mv written.d/model.safetensors checkpoint.d/%s; rm -r written.d", name);
    json_object_set(files, "config.json", json_object_get(chosen, "config"));
    json_object_set(files, "tokenizer.json", parse(test, TOKENIZER));
    json_object_set_new(files, "model.safetensors.index.json", json_pack("{s:{s:s}}", "weight_map", "a", name));
    return files;
}

void write_checkpoint_seeds(fixture *test) {
    static const char *const CASES[] = {"llama3-rope",    "qwen3-yarn-5",    "qwen3-experts",  "granite-shared-5",
                                        "granite4-dense", "granite-experts", "llama-bf16",     "qwen3.5-experts",
                                        "gemma3-vision",  "gemma4-small",    "gemma4-experts", "ministral3",
                                        "gpt-oss",        "lfm2-experts"};
    run_ok(test, "mkdir -p checkpoint.d/additional_chat_templates");
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        json_t *files = describe_checkpoint(test, CASES[i]);
        if (i % 3 == 0)
            json_object_update(files, parse(test, SMALL_FILES));
        if (strstr(CASES[i], "gemma"))
            json_object_set(files, "tokenizer.json", expected_json(test, "pieces.json"));
        save(test, "checkpoint", CASES[i], files);
    }
    json_t *adapted = tiny_checkpoint_case(test, "dora"), *files = describe_checkpoint(test, "dora");
    tiny_adapter_write(test, adapted, "adapter.d");
    json_object_set(files, "adapter_config.json", json_object_get(json_object_get(adapted, "adapter"), "config"));
    save(test, "checkpoint", "dora", files);
    run_ok(test, "mkdir sentencepiece; cp " SOURCE_FOLDER "/tests/convert/expected/pieces.model sentencepiece");
}

static void write_hub_seed(fixture *test) {
    static const char *const FILES[] = {"config.json", "tokenizer.json", "model.safetensors.index.json",
                                        "a.safetensors"};
    json_t *site = parse(test, "{'/revision/main':{'sha':'" COMMIT "'}}");
    run_ok(test,
           "mkdir written.d; echo '{\"weight_map\":{\"a\":\"a.safetensors\"}}' > written.d/%s; echo a > written.d/%s",
           FILES[2], FILES[3]);
    save(test, "written.d", FILES[0], json_object_get(tiny_checkpoint_case(test, "llama"), "config"));
    save(test, "written.d", FILES[1], parse(test, TOKENIZER));
    mock_hub_publish(test, "written.d", "main", COMMIT);
    json_object_set(site, "?recursive=true", result_in(test, "site/api/models/owner/model/tree/" COMMIT "/.list"));
    for (size_t i = 0; i < COUNT_OF(FILES); i++)
        json_object_set_new(site, FILES[i], json_string(run_ok(test, "cat written.d/%s", FILES[i]).out));
    save(test, "hub", "whole", site);
    run_ok(test, "rm -r written.d site");
    save(test, "hub", "ggufs",
         parse(test, "{'/revision/main':{'sha':'" COMMIT "'},'.gguf':'GGUF','?recursive=true':["
                     "{'type':'file','path':'a/b-Q8_0-00001-of-00001.gguf','size':4,'oid':'" COMMIT "'},"
                     "{'path':'b.BF16.gguf','size':4,'lfs':{'oid':'**'}},{'path':'mmproj-F16.gguf','size':4}]}"));
}

void write_reply_seeds(fixture *test) {
    static const char *const SERVERS[][2] = {
        {"llama",
         "{'/props':{'build_info':'b1','total_slots':2,'default_generation_settings':{'n_ctx':256}},"
         "'/tokenize':{'tokens':[1,2,3,4,5,6,7,8]},'/slots':[{'is_processing':true,'id_task':1,'params':{"
         "'seed':1}}],'/metrics':'\\nllamacpp:prompt_tokens_total 1\\nllamacpp:tokens_predicted_total 2e7\\n"
         "llamacpp:requests_processing 0\\nllamacpp:requests_deferred 0','/chat/completions':[{'choices':[{"
         "'delta':{'content':'a'},'finish_reason':'length'}],'timings':{'cache_n':0,'prompt_n':8,'prompt_ms':1,"
         "'predicted_n':4,'predicted_ms':2}}]}"},
        {"other",
         "{'/v1/models':{'data':[{'id':'a','max_model_len':512}]},'/chat/completions':[{'choices':[{'delta':{"
         "'content':'a'}}]},{'choices':[{'delta':{'tool_calls':[{}]}}],'error':null},{'usage':{'prompt_tokens':8,"
         "'completion_tokens':2,'prompt_tokens_details':{'cached_tokens':1}}},'[DONE]']}"},
        {"failing", "{'/chat/completions':': alive\\r\\nerror: {\\u0022error\\u0022:{\\u0022code\\u0022:503}}\\n'}"},
        {"completions", "{'/v1/models':{'data':[{'id':'a','meta':{'n_vocab':384}}]},'/v1/completions':{'choices':[],"
                        "'usage':{'prompt_tokens':8},'timings':{'cache_n':0}}}"},
        {"refusing", "{'/v1/completions':{'error':{'message':'no'}}}"},
    };
    for (size_t i = 0; i < COUNT_OF(SERVERS); i++)
        save(test, "server", SERVERS[i][0], parse(test, SERVERS[i][1]));
    write_hub_seed(test);
}

/* Small inputs run faster. */
static void shorten_lists(json_t *value) {
    enum { KEPT = 2 };
    const char *key = NULL;
    size_t index = 0;
    json_t *inner = NULL;
    while (json_array_size(value) > KEPT)
        json_array_remove(value, KEPT);
    json_array_foreach(value, index, inner) shorten_lists(inner);
    json_object_foreach(value, key, inner) shorten_lists(inner);
}

/* Each goes with a comparison or a fit, without which there is no plot. */
void write_result_seeds(fixture *test) {
    json_t *plotted =
        parse(test, "[{'schema':'snug.compare/1','inputs':[{'role':'candidate','path':'model.gguf','bytes':9,"
                    "'sha256':'a'}],'candidates':[{'path':'model.gguf','bytes':9,'kld':{'mean':0.1}}]}]");
    json_t *served =
        parse(test, "[{'schema':'snug.bench/1','inputs':[],'server':{'address':'a','model':'b','slots':2},"
                    "'arms':[{'name':'decode','streams':1,'rate':9.5,'rate_range':[9,10],'prompt_tokens':8,"
                    "'generated_tokens':4,'load':'floor'}],'notes':['c']}]");
    json_array_extend(served, plotted);
    save(test, "results", "server", served);
    char *names = pool_format(&test->memory, ALL_RESULTS);
    for (const char *name; (name = strsep(&names, " "));) {
        json_t *result = result_in(test, pool_format(&test->memory, "'%s/%s'", test->folder, name));
        json_t *list = parse(test, "[]");
        shorten_lists(result);
        json_array_append(list, result);
        json_array_extend(list, plotted);
        save(test, "results", name, list);
    }
}
