#include "panel/tokenizing.h"

#include "engine/chat.h"
#include "panel/replies.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    corpus *texts;
    const tokenizer *words;
    chat_renderer *chats;
    token_list tokens, replies;
    bool stops_early[PANEL_MAX_DOMAINS];
    int64_t offered[PANEL_MAX_DOMAINS]; /* the tokens that the first rows of its documents hold */
    bool told_of_refusal, told_of_chatml, told_of_calls;
} tokenizing;

/* Text that has been through a chat template starts with a control token, or as a record ends with one. */
static bool is_templated(const tokenizer *words, const document *item) {
    enum { LONGEST_SPELLING = 64 };
    const char *start = string_skip_blanks(item->opening ? item->opening : item->text), *end = item->text + item->bytes;
    if (tokenizer_find_control(words, start, strnlen(start, LONGEST_SPELLING)).start == start)
        return true;
    while (end > item->text && (unsigned char)end[-1] <= ' ')
        end--;
    const char *rest = end - MIN(LONGEST_SPELLING, end - item->text);
    for (control_token found; item->is_record && (found = tokenizer_find_control(words, rest, end - rest)).start;)
        if ((rest = found.start + found.length) == end)
            return true;
    return false;
}

static const char *first_call(const json_t *chat) {
    const json_t *messages = json_object_get(chat, "messages");
    const char *name = NULL;
    for (size_t i = 0; !name && i < json_array_size(messages); i++)
        name = snug_result_string(json_array_get(messages, i), "tool_calls.0.function.name");
    return name;
}

/* The server does both without a word, and neither is what the user would think. */
static void tell_of_surprises(tokenizing *self, const document *item, const json_t *chat) {
    snug_context *context = self->texts->memory.context;
    const char *call = self->told_of_calls ? NULL : first_call(chat);
    if (!self->told_of_chatml && !tokenizer_chat_template(self->words, NULL))
        context_note(context, "The model has no chat template, so chats are laid out in ChatML, as llama-server does.");
    self->told_of_chatml = true;
    text spelled = {0};
    tokenizer_decode(self->words, self->tokens.ids, call ? self->tokens.count : 0, &spelled);
    if (call && spelled.bytes && !memmem(spelled.bytes, spelled.length, call, strlen(call))) {
        context_note(context, "The model's chat template leaves out tool calls, such as that in %s.", item->place);
        self->told_of_calls = true;
    }
    text_free(&spelled);
}

/* A template that hides where the replies lie must not stop a user who brought no chat. */
static bool encode_as_requested(tokenizing *self, const json_t *chat, bool is_built_in) {
    snug_context *context = self->texts->memory.context;
    const panel_request *request = self->texts->request;
    if (!request->pack && !request->whole_chats && !(is_built_in && request->built_in == BUILT_IN_CALIBRATION)) {
        if (chat_encode_with_replies(self->chats, chat, &self->tokens, &self->replies))
            return true;
        if (!is_built_in || !context_running(context))
            return false;
        context_forget_error(context);
        self->tokens.count = self->replies.count = 0;
    }
    return chat_encode(self->chats, chat, CHAT_AS_IT_IS, &self->tokens);
}

/* The built-in chats use tools and system prompts, which not every template takes, so such a chat is left out. */
static bool encode_chat(tokenizing *self, const document *item) {
    snug_context *context = self->texts->memory.context;
    bool is_built_in = self->texts->built_in_shares[item->domain];
    json_t *chat = json_loads(item->text, JSON_ALLOW_NUL, NULL);
    bool ok = (chat || fail_out_of_memory(context)) && encode_as_requested(self, chat, is_built_in);
    if (ok && !is_built_in)
        tell_of_surprises(self, item, chat);
    json_decref(chat);
    if (ok || !is_built_in || !chat_template_failed(self->chats))
        return ok;
    if (!self->told_of_refusal)
        context_note(context, "Some built-in chats are left out, such as %s, since %s", item->name,
                     context_error_cause(context));
    self->told_of_refusal = true;
    context_forget_error(context);
    return true;
}

/* Rows get their BOS later, so a document loses its own. */
static bool encode(tokenizing *self, document *item) {
    corpus *texts = self->texts;
    if (item->form != AS_TOKENS) {
        self->tokens.count = self->replies.count = 0;
        special_tokens specials =
            item->form == AS_TEXT && is_templated(self->words, item) ? SPECIALS_AS_TOKENS : SPECIALS_AS_TEXT;
        if (!(item->form == AS_CHAT ? encode_chat(self, item)
                                    : tokenizer_encode(self->words, item->text, item->bytes, specials, &self->tokens)))
            return context_running(texts->memory.context) && fail_within(texts->memory.context, "%s", item->place);
        item->tokens = (token_row){pool_copy(&texts->memory, self->tokens.ids, self->tokens.count * sizeof(int32_t)),
                                   self->tokens.count};
        item->replies = (token_row){self->replies.ids, self->replies.count};
    }
    if (texts->memory.failed)
        return false;
    int lead = !item->is_row && item->tokens.length && item->tokens.tokens[0] == tokenizer_bos(self->words);
    item->replies = replies_within(&texts->memory, item->replies, lead, item->tokens.length, 0);
    item->tokens = (token_row){item->tokens.tokens + lead, item->tokens.length - lead};
    if (item->passage)
        texts->block_tokens = MAX(texts->block_tokens, item->tokens.length);
    return !texts->memory.failed;
}

/* A chat that is longer than a row falls into windows. Each holds replies that no other scores, after at least half a
 * row of what led to them. */
static bool add_windows(tokenizing *self, document chat) {
    corpus *texts = self->texts;
    int64_t lead = tokenizer_bos(self->words) != NO_TOKEN, body = texts->row_length - lead;
    int64_t last = chat.replies.tokens[chat.replies.length - 1];
    for (int64_t next = replies_next(chat.replies, 0); next < last;) {
        int64_t start = MAX(MIN(next + MAX(body / 2, 1), last) - body, 0), end = MIN(start + body, chat.tokens.length);
        document window = chat;
        window.tokens = (token_row){chat.tokens.tokens + start, end - start};
        window.replies = replies_within(&texts->memory, chat.replies, next, end, next - start);
        if (!corpus_add(texts, window))
            return false;
        next = replies_next(chat.replies, end);
    }
    return true;
}

static int by_lot(const void *first, const void *second) {
    const document *a = *(document *const *)first, *b = *(document *const *)second;
    return a->lot != b->lot ? (a->lot > b->lot ? 1 : -1) : (a > b) - (a < b);
}

/* Chats are slow, and a large source has far more than is needed. Such a domain is tokenized, by lot, only until it
 * could fill the panel twice. */
static bool encode_enough(tokenizing *self, document **order, size_t count) {
    corpus *texts = self->texts;
    int64_t enough = 2 * texts->request->max_tokens;
    qsort((void *)order, count, sizeof *order, by_lot);
    for (size_t i = 0; i < count; i++) {
        document *item = order[i];
        if (enough && item->lot && self->stops_early[item->domain] && self->offered[item->domain] >= enough) {
            item->tokens.length = 0;
            continue;
        }
        double done = (double)i / (double)count;
        if (enough && self->stops_early[item->domain])
            done = MAX(done, MIN((double)self->offered[item->domain] / (double)enough / texts->domain_count, 1));
        if (!context_progress(texts->memory.context, "tokenizing", done) || !encode(self, item))
            return false;
        self->offered[item->domain] += MIN(item->tokens.length, texts->row_length);
    }
    return context_progress(texts->memory.context, "tokenizing", 1);
}

bool corpus_tokenize(corpus *texts, const tokenizer *words) {
    tokenizing self = {texts, .words = words};
    document *read = texts->read.documents, **order = POOL_ARRAY(&texts->memory, document *, texts->read.count);
    size_t count = texts->read.count;
    for (size_t i = 0; order && i < count; i++) {
        order[i] = &read[i];
        self.stops_early[read[i].domain] |= read[i].form == AS_CHAT || texts->read.domains[read[i].domain].halvings;
    }
    bool ok = order && (!words || ((self.chats = chat_renderer_open(words)) && encode_enough(&self, order, count)));
    for (size_t i = 0; ok && i < count; i++)
        ok = read[i].replies.length && !read[i].is_row ? add_windows(&self, read[i]) : corpus_add(texts, read[i]);
    chat_renderer_close(self.chats);
    token_list_free(&self.tokens);
    token_list_free(&self.replies);
    return ok;
}
