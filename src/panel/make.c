/* From a request to a panel: read, tokenize, select, lay out, seal. */
#include "panel/built_in.h"
#include "panel/replies.h"
#include "panel/selection.h"
#include "panel/sources.h"
#include "panel/tokenizing.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    corpus texts;
    tokenizer *words;
    digest tokenizer_hash;
    token_list separator;
    int weights[PANEL_MAX_DOMAINS];
    selection chosen;
} maker;

static bool check_request(snug_context *context, const panel_request *request) {
    if (request->row_length && (request->row_length < 2 || request->row_length > MAX_ROW_LENGTH))
        return fail(context, "a row must be 2 to %d tokens long", MAX_ROW_LENGTH);
    if (request->max_tokens && (request->max_tokens < 2 || request->max_tokens > PANEL_MAX_TOKENS))
        return fail(context, "a panel holds 2 to %d tokens", PANEL_MAX_TOKENS);
    return request->sources.count || request->built_in != BUILT_IN_NONE || fail(context, "no text was given");
}

static bool only_finished_rows(const sample *read) {
    for (size_t i = 0; i < read->count; i++)
        if (!read->documents[i].is_row)
            return false;
    return true;
}

/* Where both are given, the built-in text and the user's each get half. True if all of it is built in. */
static bool weigh_domains(maker *state) {
    const corpus *texts = &state->texts;
    int users = 0, built_in = 0;
    for (int i = 0; i < texts->domain_count; i++) {
        users += !texts->built_in_shares[i];
        built_in += texts->built_in_shares[i];
    }
    for (int i = 0; i < texts->domain_count; i++)
        state->weights[i] = texts->built_in_shares[i] ? texts->built_in_shares[i] * MAX(users, 1) : MAX(built_in, 1);
    return !users;
}

static int in_source_order(const void *left, const void *right) {
    const excerpt *a = left, *b = right;
    return a->document != b->document ? (a->document > b->document ? 1 : -1)
                                      : (a->first > b->first) - (a->first < b->first);
}

static bool select_rows(maker *state) {
    corpus *texts = &state->texts;
    const panel_request *request = texts->request;
    bool built_in = weigh_domains(state);
    selection_rules rules = {.row_length = texts->row_length,
                             .max_tokens = request->max_tokens,
                             .equal_domains = request->equal_domains,
                             .weights = state->weights};
    if (!only_finished_rows(&texts->read) && !(state->words = tokenizer_open(texts->memory.context, texts->model)))
        return false;
    if (!corpus_tokenize(texts, state->words))
        return false;
    if (state->words) {
        rules.lead = tokenizer_bos(state->words) != NO_TOKEN;
        rules.pack = request->pack;
        /* Held-out rows are resampled by document, so packed ones should mix as few as they can. */
        rules.shorten = request->built_in == BUILT_IN_CALIBRATION || !request->pack;
        if (!tokenizer_encode(state->words, "\n\n", 2, SPECIALS_AS_TEXT, &state->separator) ||
            !corpus_cut_blocks(texts, rules.row_length - rules.lead))
            return false;
        rules.separator = state->separator.count;
    }
    if (!selection_make(&texts->memory, texts, &rules, &state->chosen))
        return false;
    if (!built_in && !rules.pack && state->chosen.count)
        qsort(state->chosen.excerpts, state->chosen.count, sizeof(excerpt), in_source_order);
    return true;
}

/* A finished row that is cut to its reply would otherwise lose its BOS. The token that gives way is never scored. */
static void keep_bos(const corpus *texts, const document *source, int32_t *row) {
    if (source->is_row && texts->model &&
        source->tokens.tokens[0] == model_integer(texts->model, "tokenizer.ggml.bos_token_id", NO_TOKEN))
        row[0] = source->tokens.tokens[0];
}

/* The row takes the labels of its largest excerpt. */
static bool lay_out_row(maker *state, const excerpt *parts, size_t count, token_row *row, row_label *label) {
    corpus *texts = &state->texts;
    const excerpt *largest = parts;
    int32_t bos = texts->documents[parts->document].is_row ? NO_TOKEN : tokenizer_bos(state->words);
    int64_t length = bos != NO_TOKEN;
    for (size_t i = 0; i < count; i++) {
        length += parts[i].gap + parts[i].count;
        largest = parts[i].count > largest->count ? &parts[i] : largest;
    }
    int32_t *start = POOL_ARRAY(&texts->memory, int32_t, length), *end = start;
    if (!end)
        return false;
    *row = (token_row){end, length};
    if (bos != NO_TOKEN)
        *end++ = bos;
    for (const excerpt *part = parts; part < parts + count; part++) {
        if (part->gap)
            end = mempcpy(end, state->separator.ids, part->gap * sizeof *end);
        end = mempcpy(end, texts->documents[part->document].tokens.tokens + part->first, part->count * sizeof *end);
    }
    const document *source = &texts->documents[largest->document];
    keep_bos(texts, source, start);
    bool keeps_id = texts->input_count == 1 && length == source->tokens.length;
    *label = (row_label){
        .id = keeps_id ? source->row_id : NULL, .domain = texts->domains[source->domain], .document = source->name};
    /* Nothing predicts a row's first token. A row that has lost all its replies is left out. */
    label->replies = replies_within(&texts->memory, source->replies, largest->first + (bos == NO_TOKEN),
                                    largest->first + largest->count, 1);
    if (source->replies.length && !label->replies.length)
        row->length = 0;
    return !texts->memory.failed;
}

static bool check_enough(const maker *state, int64_t tokens) {
    const corpus *texts = &state->texts;
    const panel_request *request = texts->request;
    int64_t unit = request->pack && state->words ? texts->row_length : 1, held = 0;
    int64_t needed = (MAX(request->min_tokens, 2) + unit - 1) / unit * unit;
    if (tokens >= MAX(request->min_tokens, 2))
        return true;
    for (size_t i = 0; i < texts->count; i++)
        held += texts->documents[i].tokens.length;
    if (request->max_tokens && request->max_tokens < needed)
        return fail(texts->memory.context, "too few tokens: %lld were asked for, and at least %lld are needed",
                    (long long)request->max_tokens, (long long)needed);
    return fail(texts->memory.context,
                "too little text: %s%s holds %lld tokens, and at least %lld are needed (about %lld kB of English)",
                request->sources.count ? request->sources.items[0] : "the built-in text",
                request->sources.count > 1 ? " with the rest" : "", (long long)held, (long long)needed,
                (long long)needed / 220 + 1);
}

static bool seal(maker *state, panel *out) {
    corpus *texts = &state->texts;
    const selection *chosen = &state->chosen;
    token_row *rows = POOL_ARRAY(&texts->memory, token_row, chosen->rows);
    row_label *labels = POOL_ARRAY(&texts->memory, row_label, chosen->rows);
    if (!rows || !labels)
        return false;
    int64_t tokens = 0;
    size_t count = 0;
    for (size_t first = 0, end = 0; first < chosen->count; first = end) {
        while (end < chosen->count && chosen->excerpts[end].row == chosen->excerpts[first].row)
            end++;
        if (!lay_out_row(state, chosen->excerpts + first, end - first, &rows[count], &labels[count]))
            return false;
        tokens += rows[count].length;
        count += rows[count].length > 0;
    }
    if (!check_enough(state, tokens) ||
        !panel_from_rows(texts->memory.context, rows, labels, count, texts->vocabulary, &state->tokenizer_hash, out))
        return false;
    out->block_tokens = texts->block_tokens;
    bool has_users_text = !built_in_is_all_of(texts->request->sources);
    if (has_users_text && panel_reply_tokens(out))
        context_note(texts->memory.context, "Of the chats, the assistant's %lld tokens are scored.",
                     (long long)panel_reply_tokens(out));
    if (has_users_text)
        out->model_path = pool_format(&out->memory, "%s", texts->model->paths[0]);
    return panel_set_inputs(out, texts->inputs, texts->input_count);
}

bool panel_make(snug_context *context, const model_file *model, const panel_request *request, panel *out) {
    *out = (panel){.memory = {.context = context}};
    maker state = {0};
    int64_t vocabulary = 0;
    bool ok = check_request(context, request) && tokenizer_hash(context, model, &state.tokenizer_hash, &vocabulary) &&
              corpus_open(context, model, request, vocabulary, &state.texts) && sources_read(&state.texts) &&
              select_rows(&state) && seal(&state, out);
    token_list_free(&state.separator);
    tokenizer_close(state.words);
    corpus_free(&state.texts);
    return ok;
}
