/* libllama's templates take a role and a string for each turn. Tools, their calls and their results are written into
 * those strings in the Hermes layout, which Qwen and Granite use too. */
#include "engine/chat.h"

#include "engine/backend.h"

#include <stdlib.h>
#include <string.h>

/* No UTF-8 holds this byte. A pair of them fences a user's text that must not be searched for control tokens. */
static const char FENCE[] = "\xff";

typedef struct {
    const tokenizer *words;
    pool memory;
    struct llama_chat_message *turns;
    size_t count;
    const char *role; /* of the open turn, or NULL */
    text content;
} transcript;

static const char *find_role(const char *name) {
    static const char *const ROLES[][2] = {{"system", "system"},   {"developer", "system"},    {"user", "user"},
                                           {"human", "user"},      {"assistant", "assistant"}, {"gpt", "assistant"},
                                           {"model", "assistant"}, {"tool", "tool"},           {"function", "tool"},
                                           {"ipython", "tool"},    {"observation", "tool"}};
    for (size_t i = 0; name && i < COUNT_OF(ROLES); i++)
        if (strcasecmp(name, ROLES[i][0]) == 0)
            return ROLES[i][1];
    return NULL;
}

/* The second name is ShareGPT's. */
static const json_t *either(const json_t *object, const char *key, const char *other) {
    const json_t *value = json_object_get(object, key);
    return value ? value : json_object_get(object, other);
}

static const char *role_of(const json_t *message) {
    return find_role(json_string_value(either(message, "role", "from")));
}

static void add_markup(transcript *chat, const char *markup) {
    text_add(&chat->content, markup, strlen(markup));
}

static void start_paragraph(transcript *chat, const char *gap) {
    if (chat->content.length)
        add_markup(chat, gap);
}

static bool add_plain(transcript *chat, const char *string, size_t length) {
    if (memchr(string, 0, length))
        return fail(chat->memory.context, "a message holds a zero byte");
    token_list plain = {0}, parsed = {0};
    bool ok = tokenizer_encode(chat->words, string, length, SPECIALS_AS_TEXT, &plain) &&
              tokenizer_encode(chat->words, string, length, SPECIALS_AS_TOKENS, &parsed);
    bool differs = plain.count != parsed.count ||
                   (ok && plain.count && memcmp(plain.ids, parsed.ids, plain.count * sizeof *plain.ids) != 0);
    text_add(&chat->content, FENCE, differs);
    text_add(&chat->content, string, length);
    text_add(&chat->content, FENCE, differs);
    token_list_free(&plain);
    token_list_free(&parsed);
    return ok;
}

/* A string as it is; anything else as JSON. */
static bool add_value(transcript *chat, const json_t *value) {
    if (json_is_string(value))
        return add_plain(chat, json_string_value(value), json_string_length(value));
    char *dumped = json_dumps(value, JSON_ENCODE_ANY | JSON_REAL_PRECISION(15));
    bool ok = dumped ? add_plain(chat, dumped, strlen(dumped)) : fail_out_of_memory(chat->memory.context);
    free(dumped);
    return ok;
}

static bool add_content(transcript *chat, const json_t *content) {
    if (!content || json_is_null(content))
        return true;
    if (!json_object_get(json_array_get(content, 0), "type"))
        return add_value(chat, content);
    for (size_t i = 0; i < json_array_size(content); i++) {
        const json_t *part = json_object_get(json_array_get(content, i), "text");
        if (!json_is_string(part))
            return fail(chat->memory.context, "a message holds a part that is not text, such as an image");
        add_markup(chat, i ? "\n" : "");
        if (!add_value(chat, part))
            return false;
    }
    return true;
}

static bool add_tools(transcript *chat, const json_t *tools) {
    start_paragraph(chat, "\n\n");
    add_markup(chat, "<tools>\n");
    for (size_t i = 0; i < (json_is_array(tools) ? json_array_size(tools) : 1); i++) {
        if (!add_value(chat, json_is_array(tools) ? json_array_get(tools, i) : tools))
            return false;
        add_markup(chat, "\n");
    }
    add_markup(chat, "</tools>");
    return true;
}

static bool add_call(transcript *chat, const json_t *call) {
    const json_t *function = json_object_get(call, "function") ? json_object_get(call, "function") : call;
    const json_t *name = json_object_get(function, "name"), *arguments = json_object_get(function, "arguments");
    if (!json_is_string(name))
        return fail(chat->memory.context, "a tool call has no name");
    start_paragraph(chat, "\n");
    add_markup(chat, "<tool_call>\n{\"name\": \"");
    bool ok = add_value(chat, name);
    add_markup(chat, arguments ? "\", \"arguments\": " : "\"");
    ok = ok && (!arguments || add_value(chat, arguments));
    add_markup(chat, "}\n</tool_call>");
    return ok;
}

/* Also ends the open turn. `role` is NULL after the last. */
static bool start_turn(transcript *chat, const char *role) {
    if (chat->role) {
        const char *content = pool_string(&chat->memory, chat->content.bytes, chat->content.length);
        if (!content || chat->content.failed)
            return fail_out_of_memory(chat->memory.context);
        /* Most of libllama's templates drop a role that they do not know. */
        chat->turns[chat->count++] =
            (struct llama_chat_message){strcmp(chat->role, "tool") ? chat->role : "user", content};
    }
    chat->role = role;
    chat->content.length = 0;
    return true;
}

static bool add_tool_result(transcript *chat, const json_t *content) {
    if (!(chat->role && strcmp(chat->role, "tool") == 0) && !start_turn(chat, "tool"))
        return false;
    start_paragraph(chat, "\n");
    add_markup(chat, "<tool_response>\n");
    bool ok = add_content(chat, content);
    add_markup(chat, "\n</tool_response>");
    return ok;
}

static bool add_message(transcript *chat, const json_t *message) {
    const char *role = role_of(message);
    const json_t *content = either(message, "content", "value"), *calls = json_object_get(message, "tool_calls");
    const json_t *thought = json_object_get(message, "reasoning_content");
    if (!role)
        return fail(chat->memory.context, "its role must be system, user, assistant or tool");
    if (!content && !calls)
        return fail(chat->memory.context, "it has no content");
    if (calls && !json_is_array(calls) && !json_is_null(calls))
        return fail(chat->memory.context, "its tool_calls are not a list");
    if (strcmp(role, "tool") == 0)
        return add_tool_result(chat, content);
    bool ok = start_turn(chat, role);
    if (ok && json_string_length(thought)) {
        add_markup(chat, "<think>\n");
        ok = add_value(chat, thought);
        add_markup(chat, "\n</think>\n\n");
    }
    ok = ok && add_content(chat, content);
    for (size_t i = 0; ok && i < json_array_size(calls); i++)
        ok = add_call(chat, json_array_get(calls, i));
    return ok;
}

static bool transcribe(transcript *chat, const json_t *conversation) {
    const json_t *messages = either(conversation, "messages", "conversations");
    const json_t *tools = json_object_get(conversation, "tools");
    if (!json_array_size(messages))
        return fail(chat->memory.context, "\"messages\" must be a list of at least one message");
    bool has_tools = json_array_size(tools) || json_string_length(tools) || json_object_size(tools);
    const char *first_role = role_of(json_array_get(messages, 0));
    bool has_system = first_role && strcmp(first_role, "system") == 0;
    chat->turns = POOL_ARRAY(&chat->memory, struct llama_chat_message, json_array_size(messages) + 1);
    if (!chat->turns || (has_tools && !has_system && !(start_turn(chat, "system") && add_tools(chat, tools))))
        return false;
    for (size_t i = 0; i < json_array_size(messages); i++) {
        if (!add_message(chat, json_array_get(messages, i)))
            return fail_within(chat->memory.context, "message %zu", i + 1);
        if (i == 0 && has_tools && has_system && !add_tools(chat, tools))
            return false;
    }
    return start_turn(chat, NULL);
}

/* False if llama.cpp does not know the model's template, so that chats are laid out as "role: text". */
static bool chat_has_template(const tokenizer *words) {
    const char *template = tokenizer_chat_template(words);
    struct llama_chat_message turn = {"user", "a"};
    return template && llama_chat_apply_template(template, &turn, 1, false, NULL, 0) > 0;
}

static const char *render(transcript *chat) {
    if (!chat_has_template(chat->words)) {
        for (size_t i = 0; i < chat->count; i++)
            text_printf(&chat->content, "%s%s: %s\n", i ? "\n" : "", chat->turns[i].role, chat->turns[i].content);
        return chat->content.failed ? fail_null_out_of_memory(chat->memory.context) : chat->content.bytes;
    }
    const char *template = tokenizer_chat_template(chat->words);
    int32_t length = llama_chat_apply_template(template, chat->turns, chat->count, false, NULL, 0);
    if (length < 0)
        return fail_null(chat->memory.context, "llama.cpp cannot apply the model's chat template");
    char *rendered = pool_alloc(&chat->memory, (uint64_t)length + 1, 1);
    if (rendered)
        llama_chat_apply_template(template, chat->turns, chat->count, false, rendered, length);
    return rendered;
}

static bool encode_fenced(const tokenizer *words, const char *rendered, token_list *list) {
    for (bool fenced = false; *rendered; fenced = !fenced) {
        size_t length = strcspn(rendered, FENCE);
        if (!tokenizer_encode(words, rendered, length, fenced ? SPECIALS_AS_TEXT : SPECIALS_AS_TOKENS, list))
            return false;
        rendered += length + (rendered[length] != '\0');
    }
    return true;
}

bool chat_encode(const tokenizer *words, const json_t *conversation, token_list *list) {
    transcript chat = {.words = words, .memory = {.context = tokenizer_context(words)}};
    token_list tokens = {0};
    const char *rendered = transcribe(&chat, conversation) ? render(&chat) : NULL;
    bool ok = rendered && encode_fenced(words, rendered, &tokens);
    if (ok && tokens.count) {
        int skipped = tokens.ids[0] == tokenizer_bos(words);
        ok = token_list_add(chat.memory.context, list, tokens.ids + skipped, tokens.count - skipped);
    }
    token_list_free(&tokens);
    text_free(&chat.content);
    pool_free(&chat.memory);
    return ok;
}
