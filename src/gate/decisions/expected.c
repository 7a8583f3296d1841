#include "gate/decisions/expected.h"

#include "base/blank_ends.h"
#include "engine/chat/forms.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

const json_t *record_field(const json_t *record, const char *key) {
    const json_t *value = json_object_get(record, key);
    return json_is_null(value) ? NULL : value;
}

static bool is_assistants(const json_t *message) {
    const char *role = snug_result_string(message, "role");
    return role && strcmp(role, "assistant") == 0;
}

bool question_read(snug_context *context, const json_t *record, bool has_options, row_question *out) {
    *out = (row_question){.answer = json_incref((json_t *)record_field(record, "answer"))};
    const json_t *prompt = record_field(record, "prompt");
    bool is_bare = has_options && prompt && !json_is_object(json_array_get(prompt, 0));
    if (is_bare || !chat_form_is_known(record))
        return true;
    if (!(out->chat = chat_form_read(context, record)))
        return false;
    json_t *messages = json_object_get(out->chat, "messages");
    size_t last = json_array_size(messages) - 1;
    if (!is_assistants(json_array_get(messages, last)))
        return true;
    if (!out->answer)
        out->answer = json_incref(json_array_get(messages, last));
    json_array_remove(messages, last);
    return last > 0 || fail(context, "no message comes before the assistant's reply");
}

void question_free(row_question *asked) {
    json_decref(asked->chat);
    json_decref(asked->answer);
}

static bool is_spelled(const json_t *option, const char *word, size_t length) {
    size_t option_length = json_string_length(option);
    const char *start = without_blank_ends(json_string_value(option), &option_length);
    word = without_blank_ends(word, &length);
    return start && option_length == length && memcmp(start, word, length) == 0;
}

/* An option itself, or its spelling but for white space, or else its place from 0. */
int64_t question_find_option(const row_question *asked, const json_t *listed, int64_t count) {
    if (!asked->answer)
        return NO_ANSWER;
    const json_t *given = is_assistants(asked->answer) ? json_object_get(asked->answer, "content") : asked->answer;
    json_int_t number = json_integer_value(given);
    char digits[32];
    snprintf(digits, sizeof digits, "%" JSON_INTEGER_FORMAT, number);
    const char *word = json_is_integer(given)   ? digits
                       : json_is_boolean(given) ? (json_is_true(given) ? "true" : "false")
                                                : json_string_value(given);
    for (int64_t i = 0; i < count; i++)
        if (json_equal(json_array_get(listed, i), given))
            return i;
    for (int64_t i = 0; word && i < count; i++)
        if (is_spelled(json_array_get(listed, i), word, strlen(word)))
            return i;
    return json_is_integer(given) && number >= 0 && number < count ? number : ANSWER_IS_NO_OPTION;
}

static bool is_call(const json_t *value) {
    return record_field(value, "function") ||
           (record_field(value, "name") && (record_field(value, "arguments") || record_field(value, "parameters")));
}

/* As chat_form_read gives it, within a chat of that one message. */
static json_t *answer_as_chat(snug_context *context, json_t *given) {
    bool is_message = is_assistants(given) || record_field(given, "tool_calls");
    bool calls = is_call(given) || is_call(json_array_get(given, 0));
    json_t *message = is_message ? json_copy(given) : json_pack("{s:O}", calls ? "tool_calls" : "content", given);
    json_t *messages = json_pack("[o]", message);
    json_t *chat = messages && json_object_set_new(message, "role", json_string("assistant")) == 0
                       ? chat_form_read(context, messages)
                       : fail_null_out_of_memory(context);
    json_decref(messages);
    return chat;
}

/* A reply's format depends on the tools and the roles alone, and the parser would read every word again. */
static const char *without_words(pool *memory, const json_t *chat) {
    json_t *copy = json_deep_copy(chat), *messages = json_object_get(copy, "messages");
    for (size_t i = 0; i < json_array_size(messages); i++)
        if (json_string_length(json_object_get(json_array_get(messages, i), "content")))
            json_object_set_new(json_array_get(messages, i), "content", json_string("?"));
    char *dumped = json_dumps(copy, JSON_COMPACT);
    const char *kept = dumped ? pool_string(memory, dumped, strlen(dumped)) : fail_null_out_of_memory(memory->context);
    free(dumped);
    json_decref(copy);
    return kept;
}

bool question_expect_reply(pool *memory, const row_question *asked, decision *row) {
    const json_t *tools = json_object_get(asked->chat, "tools");
    json_t *chat = answer_as_chat(memory->context, asked->answer);
    bool ok = chat && reply_from_message(memory, result_get(chat, "messages.0"), tools, &row->expected) &&
              (!asked->chat || (row->chat = without_words(memory, asked->chat)));
    json_decref(chat);
    row->scoring = BY_REPLY;
    row->expected.stopped = true;
    if (ok && row->expected.calls && !row->expected.calls_are_valid)
        return fail(memory->context, "an expected call must name one of the row's `tools`, and have an object with "
                                     "the arguments that this tool requires");
    return ok && (*reply_meaning(&row->expected) || fail(memory->context, "the expected reply is empty"));
}
