/* Which tokens of a chat the assistant says. Templates do not tell, so the chat is rendered again with marks in the
 * other messages. A reply lies between two marks: after the cue, which is what the template writes to ask for one, and
 * up to the last token that ends a generation. */
#include "base/blank_ends.h"
#include "engine/chat/renderer.h"

#include <ctype.h>
#include <string.h>

/* Noncharacters. The byte after MARK tells the kind. */
#define MARK "\xef\xb7\x91\xef\xb7"
enum { MARK_BYTES = 6, STARTS_MESSAGE = 0x92, ENDS_USERS = 0x93, ENDS_TOOLS = 0x94 };
/* So much of a cue's end tells it from other text; so much markup may differ between two renderings. */
enum { CUE_BYTES = 12, MARKUP_BYTES = 64 };

static const char SPACE[] = " \t\n\v\f\r";

/* Inside the white space, which templates often trim. 0 stands for no mark. */
static bool mark_string(json_t *string, int at_start, int at_end) {
    size_t length = json_string_length(string);
    const char *first = json_string_value(string), *last = first + length;
    const char *start = without_blank_ends(first, &length), *end = start + length;
    text marked = {0};
    text_add(&marked, first, start - first);
    if (at_start)
        text_printf(&marked, MARK "%c", at_start);
    text_add(&marked, start, end - start);
    if (at_end)
        text_printf(&marked, MARK "%c", at_end);
    text_add(&marked, end, last - end);
    bool ok = !marked.failed && json_string_setn_nocheck(string, marked.bytes, marked.length) == 0;
    text_free(&marked);
    return ok;
}

static json_t *string_at_end(const json_t *message, bool last) {
    json_t *content = json_object_get(message, "content");
    return json_is_array(content)
               ? json_object_get(json_array_get(content, last ? json_array_size(content) - 1 : 0), "text")
               : content;
}

static bool asks_for_reply(const json_t *messages, size_t index) {
    const json_t *message = json_array_get(messages, index);
    return (message_has_role(message, "user") || message_has_role(message, "tool")) &&
           message_has_role(json_array_get(messages, index + 1), "assistant");
}

/* The cue is what follows the mark when the chat stops at this message and asks for a reply. */
static bool learn_cue(chat_renderer *chats, json_t *request, size_t index, text *cue) {
    json_t *shorter = json_copy(request), *messages = json_copy(json_object_get(request, "messages"));
    while (json_array_remove(messages, index + 1) == 0)
        continue;
    text rendered = {0};
    bool ok = ((json_object_set_new(shorter, "messages", messages) == 0 &&
                json_object_set_new(shorter, "add_generation_prompt", json_true()) == 0) ||
               fail_out_of_memory(chats->context)) &&
              template_server_apply(&chats->server, shorter, &rendered);
    const char *after = "";
    for (const char *at = rendered.bytes;
         ok && (at = memmem(at, rendered.bytes + rendered.length - at, MARK, strlen(MARK)));)
        after = at = MIN(at + MARK_BYTES, rendered.bytes + rendered.length);
    text_printf(cue, "%s", after);
    text_free(&rendered);
    json_decref(shorter);
    return ok && (!cue->failed || fail_out_of_memory(chats->context));
}

static bool render_marked(chat_renderer *chats, json_t *request, text *cues, text *out) {
    const json_t *messages = json_object_get(request, "messages");
    for (size_t i = 0; i < json_array_size(messages); i++) {
        const json_t *message = json_array_get(messages, i);
        bool asks = asks_for_reply(messages, i), is_tool = message_has_role(message, "tool");
        if (message_has_role(message, "assistant"))
            continue;
        if (!mark_string(string_at_end(message, false), i ? STARTS_MESSAGE : 0, 0) ||
            !mark_string(string_at_end(message, true), 0, asks ? ENDS_USERS + is_tool : 0))
            return fail_out_of_memory(chats->context);
        if (asks && !cues[is_tool].bytes && !learn_cue(chats, request, i, &cues[is_tool]))
            return false;
    }
    return template_server_apply(&chats->server, request, out);
}

/* Walks through the tokens and their text together. */
typedef struct {
    const tokenizer *words;
    const token_list *list;
    int64_t token;
    const char *at, *end; /* where that token starts, and the text's end */
    text piece;
} token_cursor;

/* Tokenizers add and swallow white space. */
static const char *end_of_token(token_cursor *self) {
    const char *at = self->at;
    self->piece.length = 0;
    tokenizer_decode(self->words, self->list->ids + self->token, 1, &self->piece);
    for (size_t i = 0; i < self->piece.length && at < self->end; i++) {
        char byte = self->piece.bytes[i];
        while (at < self->end && *at != byte && isspace((unsigned char)*at) && !isspace((unsigned char)byte))
            at++;
        if (strncmp(at, CHAT_BREAK, strlen(CHAT_BREAK)) == 0)
            at += strlen(CHAT_BREAK);
        at += at < self->end && (*at == byte || !isspace((unsigned char)byte));
    }
    return at;
}

/* The first token that reaches past `place`. */
static int32_t token_at(token_cursor *self, const char *place) {
    for (const char *end; self->token < self->list->count && (end = end_of_token(self)) <= place; self->token++)
        self->at = end;
    return (int32_t)self->token;
}

static const char *end_of_reply(const tokenizer *words, const char *start, const char *limit) {
    const char *end = limit;
    for (control_token found; (found = tokenizer_find_control(words, start, limit - start)).start;) {
        start = found.start + found.length;
        end = tokenizer_ends_generation(words, found.id) ? start : end;
    }
    return end;
}

static const char *start_of_reply(const char *gap, const char *gap_end, const char *cue, bool follows_tool) {
    /* White space here may be the message's own. */
    const char *start = gap + strspn(gap, SPACE);
    for (cue += strspn(cue, SPACE); start < gap_end && *cue && *start == *cue; cue++)
        start++;
    /* After a tool it may hold a call's id, which differs from that in the chat that taught it. */
    size_t left = strlen(cue), near = MIN(left + MARKUP_BYTES, (size_t)(gap_end - start));
    const char *ending =
        !follows_tool || left < CUE_BYTES ? NULL : memmem(start, near, cue + left - CUE_BYTES, CUE_BYTES);
    return ending ? ending + CUE_BYTES : start;
}

/* The marks may have changed the markup around a tool's result, so the reply is sought in the text without them. */
static bool add_reply(chat_renderer *chats, const char *gap, const char *start, const char *gap_end,
                      token_cursor *cursor, token_list *bounds) {
    const char *end = end_of_reply(chats->words, start, gap_end);
    const char *sought = start - MIN(CUE_BYTES, start - gap), *least = end - MIN(MARKUP_BYTES, (end - start) / 2),
               *found;
    if (start == end)
        return true;
    while (!(found = memmem(cursor->at, cursor->end - cursor->at, sought, end - sought)) && end > least)
        end--;
    if (!found)
        return fail(chats->context,
                    "the model's chat template hides where the assistant's replies lie; make a panel with "
                    "snug panel build --whole-chats");
    int32_t pair[2] = {token_at(cursor, found + (start - sought))};
    pair[1] = token_at(cursor, found + (end - sought) - 1) + 1;
    pair[1] = MIN(pair[1], (int32_t)cursor->list->count);
    if (bounds->count && pair[0] <= bounds->ids[bounds->count - 1]) {
        bounds->ids[bounds->count - 1] = pair[1];
        return true;
    }
    return pair[0] >= pair[1] || token_list_add(chats->context, bounds, pair, 2);
}

static bool find_replies(chat_renderer *chats, const text *marked, const text *cues, token_cursor *cursor,
                         token_list *bounds) {
    const char *end = marked->bytes + marked->length, *mark = memmem(marked->bytes, marked->length, MARK, strlen(MARK));
    while (mark && end - mark >= MARK_BYTES) {
        const char *gap = mark + MARK_BYTES;
        int kind = (unsigned char)gap[-1];
        mark = memmem(gap, end - gap, MARK, strlen(MARK));
        const char *cue = kind == ENDS_USERS || kind == ENDS_TOOLS ? cues[kind - ENDS_USERS].bytes : NULL;
        const char *gap_end = mark ? mark : end;
        if (cue &&
            !add_reply(chats, gap, start_of_reply(gap, gap_end, cue, kind == ENDS_TOOLS), gap_end, cursor, bounds))
            return false;
    }
    return true;
}

bool chat_encode_with_replies(chat_renderer *chats, const json_t *record, token_list *list, token_list *bounds) {
    text rendered = {0}, marked = {0}, own_cues[2] = {0};
    /* A chat's own settings, such as enable_thinking, change the cues. */
    text *cues = json_object_size(json_object_get(record, "chat_template_kwargs")) ? own_cues : chats->cues;
    token_cursor cursor = {chats->words, list, .token = list->count + tokenizer_ends(chats->words).adds_bos};
    json_t *request = chat_encode_request(chats, record, CHAT_AS_IT_IS, &rendered, list);
    cursor.at = rendered.bytes;
    cursor.end = rendered.bytes ? rendered.bytes + rendered.length : NULL;
    bool ok =
        request && render_marked(chats, request, cues, &marked) && find_replies(chats, &marked, cues, &cursor, bounds);
    text *texts[] = {&rendered, &marked, &own_cues[0], &own_cues[1], &cursor.piece};
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        text_free(texts[i]);
    json_decref(request);
    return ok;
}
