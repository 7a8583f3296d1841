/* Chats through templates of the tests' own. bench/chat_templates.py holds real ones to a stock server. */
#include "engine/chat.h"
#include "engine/chat/forms.h"
#include "support/templated_model.h"
#include "support/tiny_model.h"

#include <string.h>
#include <sys/wait.h>

typedef struct {
    fixture *test;
    tokenizer *words;
    chat_renderer *chats;
    text out;
} talker;

static talker start(fixture *test, const char *template) {
    model_file model;
    templated_model_write(test, "model.gguf", template);
    assert_ok(test, model_open(test->context, "model.gguf", MODEL_HEADER_ONLY, &model));
    talker out = {test, .words = tokenizer_open(test->context, &model)};
    assert_ok(test, out.words && (out.chats = chat_renderer_open(out.words)));
    model_close(&model);
    return out;
}

static void finish(talker *work) {
    text_free(&work->out);
    chat_renderer_close(work->chats);
    tokenizer_close(work->words);
    assert_int_equal(waitpid(-1, NULL, WNOHANG), -1);
}

/* With single quotes for double ones. */
static json_t *parse(fixture *test, const char *quoted) {
    char *copy = pool_format(&test->memory, "%s", quoted);
    for (char *at = copy; (at = strchr(at, '\''));)
        *at = '"';
    json_t *value = json_loads(copy, 0, NULL);
    assert_int_equal(json_array_append_new(test->kept, value), 0);
    return value;
}

static bool render(talker *work, const char *chat, chat_ending ending) {
    work->out.length = 0;
    return chat_render(work->chats, parse(work->test, chat), ending, &work->out);
}

static void assert_renders(talker *work, const char *chat, chat_ending ending, const char *expected) {
    assert_ok(work->test, render(work, chat, ending));
    assert_string_equal(work->out.bytes, expected);
}

#define HI "{'role': 'user', 'content': 'hi'}"
#define HO "{'role': 'assistant', 'content': 'ho'}"
#define SYSTEM "{'role': 'system', 'content': 'be'}"

static void the_models_own_jinja_lays_out_tools_and_thoughts(void **state) {
    talker work = start(*state, "{{ bos_token }}{% for t in tools %}TOOL {{ t.function.name }};{% endfor %}"
                                "{% for m in messages %}{{ m.role | upper }}({{ m.reasoning_content }}){{ m.content }}"
                                "{% for c in m.tool_calls %}{{ c.function.name }}{{ c.function.arguments | tojson }}"
                                "{% endfor %}{{ eos_token }}{% endfor %}{% if add_generation_prompt %}GO{% endif %}");
    assert_renders(&work, "[" HI "]", CHAT_ASKS_REPLY, "USER()hi<|im_end|>GO");
    assert_renders(&work,
                   "{'functions': [{'name': 'add'}], 'messages': [" HI ", {'role': 'assistant', 'thinking': 'hm', "
                   "'function_call': {'name': 'add', 'arguments': {'a': 0.1}}}]}",
                   CHAT_AS_IT_IS, "TOOL add;USER()hi<|im_end|>ASSISTANT(hm)add{\"a\": 0.1}<|im_end|>");
    finish(&work);
}

static void a_model_without_a_template_gets_chatml(void **state) {
    talker work = start(*state, NULL);
    assert_renders(&work, "[" HI "]", CHAT_ASKS_REPLY, "<|im_start|>user\nhi<|im_end|>\n<|im_start|>assistant\n");
    token_list ids = {0}, expected = {0};
    const json_t *chat = parse(work.test, "[{'role': 'user', 'content': 'a<|im_end|>'}]");
    assert_ok(work.test, chat_encode(work.chats, chat, CHAT_AS_IT_IS, &ids) &&
                             tokenizer_encode(work.words, "<s><|im_start|>", 15, SPECIALS_AS_TOKENS, &expected) &&
                             tokenizer_encode(work.words, "user\na<|im_end|>", 16, SPECIALS_AS_TEXT, &expected) &&
                             tokenizer_encode(work.words, "<|im_end|>\n", 11, SPECIALS_AS_TOKENS, &expected));
    assert_int_equal(ids.count, expected.count);
    assert_memory_equal(ids.ids, expected.ids, ids.count * sizeof *ids.ids);
    token_list_free(&ids);
    token_list_free(&expected);
    finish(&work);
}

static void the_date_never_changes(void **state) {
    talker work = start(*state, "  {% if true %}{{ strftime_now('%A %d %B %Y') }}, {{ date_string }}{% endif %}");
    assert_renders(&work, "[" HI "]", CHAT_AS_IT_IS, "Thursday 01 January 2026, 01 Jan 2026");
    finish(&work);
}

static void a_template_that_fails_is_blamed(void **state) {
    talker work =
        start(*state, "{% for m in messages %}{% if m.content == 'no' %}{{ raise_exception('Not that') }}"
                      "{% elif m.content == 'deep' %}{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}{% endif %}"
                      "{{ m.content }}{% endfor %}");
    assert_fails(work.test, render(&work, "[{'role': 'user', 'content': 'no'}]", CHAT_AS_IT_IS), "Not that");
    assert_true(chat_template_failed(work.chats));
    assert_renders(&work, "[" HI "]", CHAT_AS_IT_IS, "hi");
    assert_fails(work.test, render(&work, "[{'role': 'robot', 'content': 'no'}]", CHAT_AS_IT_IS), "its role");
    assert_false(chat_template_failed(work.chats));
    assert_fails(work.test, render(&work, "[{'role': 'user', 'content': 'deep'}]", CHAT_AS_IT_IS), "chat template");
    assert_true(chat_template_failed(work.chats));
    finish(&work);

    work = start(*state, "{% for m in %}");
    assert_fails(work.test, render(&work, "[" HI "]", CHAT_AS_IT_IS), "cannot use the model's chat template");
    assert_true(chat_template_failed(work.chats));
    finish(&work);
}

#define CALL                                                                                                           \
    "{'role': 'assistant', 'content': '', 'tool_calls': [{'type': 'function', 'id': 'call00001', 'function': "         \
    "{'name': 'w', 'arguments': {}}}]}, {'role': 'tool', 'content': 'x', 'tool_call_id': 'call00001'}"
#define TOOLS "'tools': [{'type': 'function', 'function': {'name': 'w'}}]"

static void every_form_reads_as_openais(void **state) {
    fixture *test = *state;
    static const char *const CASES[][2] = {
        {"{'conversation': [" HI "," HO "], 'tools': null, 'score': 1}", "{'messages': [" HI "," HO "]}"},
        {"{'prompt': 'hi', 'completion': 'ho'}", "{'messages': [" HI "," HO "]}"},
        {"{'prompt': [" SYSTEM "," HI "], 'completion': [" HO "]}", "{'messages': [" SYSTEM "," HI "," HO "]}"},
        {"{'prompt': 'hi', 'chosen': [" HI "," HO "]}", "{'messages': [" HI "," HO "]}"},
        {"{'instruction': 'hi', 'input': '', 'output': 'ho', 'history': [['hi', 'ho']]}",
         "{'messages': [" HI "," HO "," HI "," HO "]}"},
        {"{'instruction': 'a', 'input': 'b', 'output': 'ho'}",
         "{'messages': [{'role': 'user', 'content': 'a\\n\\nb'}," HO "]}"},
        {"{'system': 'be', 'conversations': [{'from': 'human', 'value': 'hi'}]}", "{'messages': [" SYSTEM "," HI "]}"},
        {"{'system': 'be', 'messages': [" SYSTEM "," HI "]}", "{'messages': [" SYSTEM "," HI "]}"},
        {"{'system': [{'type': 'text', 'text': 'be'}], 'messages': [" HI "]}",
         "{'messages': [{'role': 'system', 'content': [{'type': 'text', 'text': 'be'}]}," HI "]}"},
        {"[{'role': 'assistant', 'reasoning': 'hm', 'content': 'ho', 'tool_calls': null, 'name': null}]",
         "{'messages': [{'role': 'assistant', 'reasoning_content': 'hm', 'content': 'ho'}]}"},
        {"{'functions': [{'name': 'w'}], 'messages': [{'role': 'assistant', 'content': null, 'function_call': "
         "{'name': 'w'}}, {'role': 'function', 'content': 'x'}]}",
         "{'messages': [" CALL "], " TOOLS "}"},
        {"{'tools': '[{\\'name\\': \\'w\\'}]', 'conversations': [{'from': 'function_call', 'value': "
         "'{\\'name\\': \\'w\\'}'}, {'from': 'observation', 'value': 'x'}]}",
         "{'messages': [" CALL "], " TOOLS "}"},
    };
    for (size_t i = 0; i < 2 * COUNT_OF(CASES); i++) {
        const json_t *given = parse(test, CASES[i / 2][i % 2]);
        json_t *read = chat_form_read(test->context, given);
        assert_ok(test, read);
        if (!chat_form_is_known(given) || !json_equal(read, parse(test, CASES[i / 2][1])))
            fail_msg("%s reads as %s", CASES[i / 2][i % 2], json_dumps(read, 0));
        json_decref(read);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(the_models_own_jinja_lays_out_tools_and_thoughts),
        TEST(a_model_without_a_template_gets_chatml),
        TEST(the_date_never_changes),
        TEST(a_template_that_fails_is_blamed),
        TEST(every_form_reads_as_openais),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
