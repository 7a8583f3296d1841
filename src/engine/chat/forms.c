#include "engine/chat/forms.h"

#include "base/limited_json.h"
#include "base/result.h"
#include "base/text.h"

#include <stdlib.h>
#include <string.h>

#define ANY_OF(object, ...) any_of(object, (const char *const[]){__VA_ARGS__, NULL})

typedef struct {
    snug_context *context;
    json_t *messages;
    int named, answered; /* calls that were given an id here, and those of them that have their result */
} transcript;

/* Tables give every record every column, so null counts as absent. */
static json_t *any_of(const json_t *object, const char *const *keys) {
    for (; *keys; keys++) {
        json_t *value = json_object_get(object, *keys);
        if (value && !json_is_null(value))
            return value;
    }
    return NULL;
}

/* Tables also keep lists and objects as strings of JSON. The caller owns the result. */
static json_t *unquoted(json_t *value) {
    json_t *parsed = limited_json_load_string(json_string_value(value), 0, NULL);
    return parsed ? parsed : json_incref(value);
}

static json_t *as_list(json_t *value) {
    json_t *items = unquoted(value);
    return json_is_array(items) ? items : json_pack("[o*]", items);
}

static bool is_string(const json_t *value, const char *string) {
    return json_is_string(value) && strcmp(json_string_value(value), string) == 0;
}

static bool set(transcript *chat, json_t *object, const char *key, json_t *taken) {
    return json_object_set_new(object, key, taken) == 0 || fail_out_of_memory(chat->context);
}

static bool append(transcript *chat, json_t *object, const char *key, json_t *taken) {
    if (!json_object_get(object, key))
        json_object_set_new(object, key, json_array());
    return json_array_append_new(json_object_get(object, key), taken) == 0 || fail_out_of_memory(chat->context);
}

static bool copy_string(transcript *chat, json_t *object, const char *key, json_t *value) {
    return !json_string_length(value) || set(chat, object, key, json_incref(value));
}

/* A string as it is; anything else as JSON. */
static json_t *as_string(json_t *value) {
    if (json_is_string(value))
        return json_incref(value);
    char *dumped = json_dumps(value, JSON_ENCODE_ANY | JSON_REAL_PRECISION(15));
    json_t *string = json_string(dumped);
    free(dumped);
    return string;
}

/* "call" is the assistant, with a call for its content. */
static const char *find_role(const json_t *message) {
    static const char *const ROLES[][2] = {
        {"system", "system"},      {"developer", "developer"},    {"user", "user"},
        {"human", "user"},         {"assistant", "assistant"},    {"gpt", "assistant"},
        {"model", "assistant"},    {"bot", "assistant"},          {"tool", "tool"},
        {"function", "tool"},      {"ipython", "tool"},           {"observation", "tool"},
        {"tool_response", "tool"}, {"function_call", "call"},     {"function-call", "call"},
        {"tool_call", "call"},     {"function_response", "tool"}, {"function-response", "tool"}};
    const char *name = json_string_value(ANY_OF(message, "role", "from"));
    for (size_t i = 0; name && i < COUNT_OF(ROLES); i++)
        if (strcasecmp(name, ROLES[i][0]) == 0)
            return ROLES[i][1];
    return NULL;
}

/* Mistral's templates want nine letters or digits. */
static json_t *call_id(int number) {
    return json_sprintf("call%05d", number % 100000);
}

static bool add_call(transcript *chat, json_t *message, json_t *call) {
    json_t *wrapped = ANY_OF(call, "function"), *function = wrapped ? wrapped : call, *id = ANY_OF(call, "id");
    json_t *name = ANY_OF(function, "name"), *arguments = ANY_OF(function, "arguments", "parameters", "input");
    if (!json_is_string(name))
        return fail(chat->context, "a tool call has no name");
    /* The older forms have no ids, and many templates join a result to its call by one. */
    id = json_is_string(id) ? json_incref(id) : wrapped ? NULL : call_id(++chat->named);
    return append(chat, message, "tool_calls",
                  json_pack("{s:s, s:{s:O, s:o}, s:o*}", "type", "function", "function", "name", name, "arguments",
                            arguments && !is_string(arguments, "") ? json_incref(arguments) : json_object(), "id", id));
}

static bool add_calls(transcript *chat, json_t *message, json_t *calls) {
    json_t *list = as_list(calls);
    bool ok = list || fail_out_of_memory(chat->context);
    for (size_t i = 0; ok && i < json_array_size(list); i++)
        ok = add_call(chat, message, json_array_get(list, i));
    json_decref(list);
    return ok;
}

static bool add_part(transcript *chat, json_t *message, json_t *part) {
    json_t *type = ANY_OF(part, "type"), *words = ANY_OF(part, "text");
    if (is_string(type, "thinking") || is_string(type, "reasoning"))
        return copy_string(chat, message, "reasoning_content", ANY_OF(part, "thinking", "text"));
    if (is_string(type, "tool_use"))
        return add_call(chat, message, part);
    if (!json_is_string(words))
        return fail(chat->context, "it holds a part that is not text, such as an image");
    return append(chat, message, "content", json_pack("{s:s, s:O}", "type", "text", "text", words));
}

static bool add_content(transcript *chat, json_t *message, json_t *content, bool is_result) {
    /* A tool may answer with any list. */
    json_t *first = json_array_get(content, 0);
    if (!(is_result ? is_string(ANY_OF(first, "type"), "text") : ANY_OF(first, "type") != NULL))
        return !content || set(chat, message, "content", as_string(content));
    for (size_t i = 0; i < json_array_size(content); i++)
        if (!add_part(chat, message, json_array_get(content, i)))
            return false;
    return true;
}

static bool ensure_content(transcript *chat, json_t *message) {
    return ANY_OF(message, "content") || set(chat, message, "content", json_string(""));
}

static json_t *start_message(transcript *chat, const char *role) {
    json_t *message = json_pack("{s:s}", "role", role);
    return json_array_append_new(chat->messages, message) == 0 ? message : fail_null_out_of_memory(chat->context);
}

static json_t *last_message(const transcript *chat) {
    return json_array_get(chat->messages, json_array_size(chat->messages) - 1);
}

static bool add_message(transcript *chat, const json_t *given) {
    const char *role = find_role(given);
    json_t *content = ANY_OF(given, "content", "value", "text"), *calls = ANY_OF(given, "tool_calls", "function_call");
    json_t *thought = ANY_OF(given, "reasoning_content", "reasoning", "thinking"), *id = ANY_OF(given, "tool_call_id");
    if (!role)
        return fail(chat->context, "its role must be system, user, assistant or tool");
    if (!content && !calls && !thought && !json_object_get(given, "content"))
        return fail(chat->context, "it has no content");
    bool is_call = strcmp(role, "call") == 0, is_result = strcmp(role, "tool") == 0;
    bool answers_unnamed = is_result && !id && chat->answered < chat->named;
    chat->answered += answers_unnamed;
    if (is_call) {
        calls = calls ? calls : content;
        content = NULL;
    }
    json_t *message = is_call && is_string(ANY_OF(last_message(chat), "role"), "assistant")
                          ? last_message(chat)
                          : start_message(chat, is_call ? "assistant" : role);
    return message && add_content(chat, message, content, is_result) && ensure_content(chat, message) &&
           copy_string(chat, message, "reasoning_content", thought) &&
           copy_string(chat, message, "name", ANY_OF(given, "name")) &&
           copy_string(chat, message, "tool_call_id", id) &&
           (!answers_unnamed || set(chat, message, "tool_call_id", call_id(chat->answered))) &&
           (!calls || is_string(calls, "") || add_calls(chat, message, calls));
}

static bool is_message_list(const json_t *value) {
    return ANY_OF(json_array_get(value, 0), "role", "from");
}

/* A list of messages, or else what `role` says. */
static bool add_turns(transcript *chat, json_t *turns, const char *role) {
    if (!is_message_list(turns)) {
        json_t *message = turns ? start_message(chat, role) : NULL;
        return !turns || (message && add_content(chat, message, turns, false) && ensure_content(chat, message));
    }
    for (size_t i = 0; i < json_array_size(turns); i++)
        if (!add_message(chat, json_array_get(turns, i)))
            return fail_within(chat->context, "message %zu", i + 1);
    return true;
}

static json_t *messages_of(const json_t *record) {
    return json_is_array(record) ? (json_t *)record : ANY_OF(record, "messages", "conversations", "conversation");
}

static json_t *prompt_of(const json_t *record) {
    return ANY_OF(record, "prompt", "instruction", "input");
}

static json_t *reply_of(const json_t *record) {
    return ANY_OF(record, "completion", "output", "response", "chosen");
}

/* Alpaca's form: an instruction, what it applies to, and the earlier turns in pairs. */
static bool add_prompt(transcript *chat, const json_t *record) {
    json_t *history = ANY_OF(record, "history"), *prompt = prompt_of(record),
           *input = ANY_OF(record, "input", "context");
    for (size_t i = 0; i < 2 * json_array_size(history); i++)
        if (!add_turns(chat, json_array_get(json_array_get(history, i / 2), i % 2), i % 2 ? "assistant" : "user"))
            return false;
    if (!json_is_string(prompt) || input == prompt || !json_string_length(input))
        return add_turns(chat, prompt, "user");
    json_t *joined = json_sprintf("%s%s%s", json_string_value(prompt), json_string_length(prompt) ? "\n\n" : "",
                                  json_string_value(input));
    bool ok = joined ? add_turns(chat, joined, "user") : fail_out_of_memory(chat->context);
    json_decref(joined);
    return ok;
}

static bool add_exchange(transcript *chat, const json_t *record) {
    json_t *reply = reply_of(record);
    /* A preferred reply may come with the whole conversation. */
    bool is_whole = is_message_list(reply) && !is_string(ANY_OF(json_array_get(reply, 0), "role"), "assistant") &&
                    reply == ANY_OF(record, "chosen");
    return (is_whole || add_prompt(chat, record)) && add_turns(chat, reply, "assistant");
}

static bool add_system(transcript *chat, json_t *prompt) {
    const json_t *first_role = ANY_OF(json_array_get(chat->messages, 0), "role");
    if (!(json_string_length(prompt) || json_array_size(prompt)) || is_string(first_role, "system") ||
        is_string(first_role, "developer"))
        return true;
    json_t *message = json_pack("{s:s}", "role", "system");
    return (json_array_insert_new(chat->messages, 0, message) == 0 || fail_out_of_memory(chat->context)) &&
           add_content(chat, message, prompt, false) && ensure_content(chat, message);
}

static bool add_tool(transcript *chat, json_t *out, json_t *given) {
    json_t *tool = unquoted(given), *function = ANY_OF(tool, "function") ? ANY_OF(tool, "function") : tool;
    json_t *name = ANY_OF(function, "name");
    bool ok = (json_is_string(name) || fail(chat->context, "a tool has no name")) &&
              append(chat, out, "tools",
                     json_pack("{s:s, s:{s:O, s:O*, s:o*}}", "type", "function", "function", "name", name,
                               "description", ANY_OF(function, "description"), "parameters",
                               unquoted(ANY_OF(function, "parameters", "input_schema"))));
    json_decref(tool);
    return ok;
}

static bool add_tools(transcript *chat, json_t *out, json_t *tools) {
    json_t *list = as_list(is_string(tools, "") ? NULL : tools);
    bool ok = list || fail_out_of_memory(chat->context);
    for (size_t i = 0; ok && i < json_array_size(list); i++)
        ok = add_tool(chat, out, json_array_get(list, i));
    json_decref(list);
    return ok;
}

bool chat_form_is_known(const json_t *record) {
    if (json_is_array(record))
        return is_message_list(record);
    json_t *messages = unquoted(messages_of(record));
    bool has_messages = json_is_array(messages);
    json_decref(messages);
    const json_t *prompt = prompt_of(record), *reply = reply_of(record);
    return has_messages || is_message_list(prompt) || is_message_list(reply) || (json_is_string(prompt) && reply);
}

json_t *chat_form_read(snug_context *context, const json_t *record) {
    json_t *out = json_pack("{s:[]}", "messages"), *settings = ANY_OF(record, "chat_template_kwargs");
    json_t *messages = unquoted(messages_of(record));
    transcript chat = {context, .messages = json_object_get(out, "messages")};
    bool ok = (out || fail_out_of_memory(context)) &&
              (json_is_array(messages) ? !is_message_list(messages) || add_turns(&chat, messages, NULL)
                                       : add_exchange(&chat, record)) &&
              (json_array_size(chat.messages) ||
               fail(context, "\"messages\" must be a list of at least one message, each with a role")) &&
              add_system(&chat, ANY_OF(record, "system", "system_prompt")) &&
              add_tools(&chat, out, ANY_OF(record, "tools", "functions")) &&
              (!json_is_object(settings) || set(&chat, out, "chat_template_kwargs", json_incref(settings)));
    json_decref(messages);
    return result_finish(out, ok);
}
