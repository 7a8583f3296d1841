#include "base/result.h"
#include "engine/chat/forms.h"
#include "engine/chat/renderer.h"

#include <stdlib.h>
#include <string.h>

chat_renderer *chat_renderer_open(const tokenizer *words) {
    chat_renderer *chats = malloc(sizeof *chats);
    if (!chats)
        return fail_null_out_of_memory(tokenizer_context(words));
    *chats = (chat_renderer){{.words = words}, words, .context = tokenizer_context(words)};
    return chats;
}

void chat_renderer_close(chat_renderer *chats) {
    if (!chats)
        return;
    template_server_stop(&chats->server);
    text_free(&chats->cues[0]);
    text_free(&chats->cues[1]);
    free(chats);
}

bool chat_template_failed(const chat_renderer *chats) {
    return chats->server.template_failed;
}

/* The server would fill in today's date under these names: see template_model.c. */
static json_t *make_request(chat_renderer *chats, const json_t *record, chat_ending ending) {
    chats->server.template_failed = false;
    json_t *request = chat_form_read(chats->context, record);
    json_t *settings = json_pack("{s:s, s:s}", "date_string", "01 Jan 2026", "datetime", "Jan 01 2026");
    json_object_update(settings, json_object_get(request, "chat_template_kwargs"));
    bool ok = json_object_set_new(request, "chat_template_kwargs", settings) == 0 &&
              json_object_set_new(request, "add_generation_prompt", json_boolean(ending == CHAT_ASKS_REPLY)) == 0;
    return result_finish(request, ok || fail_out_of_memory(chats->context));
}

bool chat_render(chat_renderer *chats, const json_t *record, chat_ending ending, text *out) {
    json_t *request = make_request(chats, record, ending);
    bool ok = request && template_server_apply(&chats->server, request, out);
    json_decref(request);
    return ok;
}

/* A copy of `value` in whose strings no control token is spelled. NULL if memory runs out. */
static json_t *with_breaks(const tokenizer *words, json_t *value) {
    if (!json_is_string(value)) {
        json_t *copy = json_copy(value);
        bool ok = true;
        for (size_t i = 0; ok && i < json_array_size(copy); i++)
            ok = json_array_set_new(copy, i, with_breaks(words, json_array_get(copy, i))) == 0;
        for (void *at = json_object_iter(copy); ok && at; at = json_object_iter_next(copy, at))
            ok = json_object_iter_set_new(copy, at, with_breaks(words, json_object_iter_value(at))) == 0;
        return result_finish(copy, ok);
    }
    const char *rest = json_string_value(value), *end = rest + json_string_length(value);
    text broken = {0};
    for (control_token found; (found = tokenizer_find_control(words, rest, end - rest)).start;) {
        const char *second = found.start + MAX(utf8_character_length(found.start, found.length), 1);
        text_add(&broken, rest, second - rest);
        text_add(&broken, CHAT_BREAK, strlen(CHAT_BREAK));
        rest = second;
    }
    text_add(&broken, rest, end - rest);
    json_t *copy = broken.failed ? NULL : json_stringn_nocheck(broken.bytes, broken.length);
    text_free(&broken);
    return copy;
}

bool message_has_role(const json_t *message, const char *role) {
    return message && strcmp(json_string_value(json_object_get(message, "role")), role) == 0;
}

static bool break_look_alikes(chat_renderer *chats, json_t *request) {
    const json_t *messages = json_object_get(request, "messages");
    for (size_t i = 0; i < json_array_size(messages); i++) {
        json_t *message = json_array_get(messages, i), *content = json_object_get(message, "content");
        if (!message_has_role(message, "assistant") &&
            json_object_set_new(message, "content", with_breaks(chats->words, content)) != 0)
            return fail_out_of_memory(chats->context);
    }
    return true;
}

static bool encode_without_breaks(chat_renderer *chats, const char *rest, const char *end, token_list *list) {
    text plain = {0};
    for (const char *found; (found = memmem(rest, end - rest, CHAT_BREAK, strlen(CHAT_BREAK)));
         rest = found + strlen(CHAT_BREAK))
        text_add(&plain, rest, found - rest);
    text_add(&plain, rest, end - rest);
    bool ok = (!plain.failed || fail_out_of_memory(chats->context)) &&
              tokenizer_encode(chats->words, plain.bytes, plain.length, SPECIALS_AS_TEXT, list);
    text_free(&plain);
    return ok;
}

static bool encode_rendered(chat_renderer *chats, const text *rendered, token_list *list) {
    const char *rest = rendered->bytes, *end = rest + rendered->length;
    if (!memmem(rest, end - rest, CHAT_BREAK, strlen(CHAT_BREAK)))
        return tokenizer_encode(chats->words, rest, end - rest, SPECIALS_AS_TOKENS, list);
    for (control_token found; (found = tokenizer_find_control(chats->words, rest, end - rest)).start;) {
        if (!encode_without_breaks(chats, rest, found.start, list) ||
            !token_list_add(chats->context, list, &found.id, 1))
            return false;
        rest = found.start + found.length;
    }
    return encode_without_breaks(chats, rest, end, list);
}

json_t *chat_encode_request(chat_renderer *chats, const json_t *record, chat_ending ending, text *rendered,
                            token_list *list) {
    text_ends ends = tokenizer_ends(chats->words);
    json_t *request = make_request(chats, record, ending);
    bool ok =
        request && break_look_alikes(chats, request) && template_server_apply(&chats->server, request, rendered) &&
        token_list_add(chats->context, list, &ends.bos, ends.adds_bos) && encode_rendered(chats, rendered, list) &&
        token_list_add(chats->context, list, &ends.eos, ends.adds_eos && ending == CHAT_AS_IT_IS);
    return result_finish(request, ok);
}

bool chat_encode(chat_renderer *chats, const json_t *record, chat_ending ending, token_list *list) {
    text rendered = {0};
    json_t *request = chat_encode_request(chats, record, ending, &rendered, list);
    bool ok = request != NULL;
    text_free(&rendered);
    json_decref(request);
    return ok;
}
