/* Reading decision rows into tokens. */
#include "gate/decisions/decision.h"

#include "engine/chat.h"
#include "gate/decisions/expected.h"

#include <string.h>

typedef struct {
    pool *memory;
    const tokenizer *words;
    chat_renderer *chats;
    decision_list *list;
    json_t *ids;
    token_list scratch;
    int64_t tokens;
} row_reader;

static bool keep_scratch(row_reader *reader, int64_t skipped, token_row *row) {
    row->length = reader->scratch.count - skipped;
    if (row->length < 1)
        return fail(reader->memory->context, "a prompt, option or marker is empty");
    return (row->tokens = pool_copy(reader->memory, reader->scratch.ids + skipped, row->length * sizeof(int32_t)));
}

static bool add_id(row_reader *reader, const json_t *value) {
    json_int_t id = json_integer_value(value);
    if (!json_is_integer(value) || id < 0 || id >= tokenizer_size(reader->words))
        return fail(reader->memory->context, "expected text, or token ids from 0 to %lld",
                    (long long)tokenizer_size(reader->words) - 1);
    return token_list_add(reader->memory->context, &reader->scratch, &(int32_t){(int32_t)id}, 1);
}

/* Text, one id, or an array of ids. */
static bool encode(row_reader *reader, const json_t *value) {
    reader->scratch.count = 0;
    if (json_is_string(value))
        return tokenizer_encode(reader->words, json_string_value(value), json_string_length(value), SPECIALS_AS_TOKENS,
                                &reader->scratch);
    for (size_t i = 0; i < json_array_size(value); i++)
        if (!add_id(reader, json_array_get(value, i)))
            return false;
    return json_is_array(value) || add_id(reader, value);
}

/* `written` is the prompt without the BOS that text gains. */
static bool read_prompt(row_reader *reader, const json_t *prompt, decision *row, token_row *written) {
    if (!prompt)
        return fail(reader->memory->context,
                    "a decision row needs `messages`, or a `prompt`: text, or an array of token ids");
    if (!encode(reader, prompt) || !keep_scratch(reader, 0, written))
        return false;
    row->prompt = *written;
    int32_t bos = tokenizer_bos(reader->words);
    if (!json_is_string(prompt) || bos == NO_TOKEN || written->tokens[0] == bos)
        return true;
    reader->scratch.count = 0;
    return token_list_add(reader->memory->context, &reader->scratch, &bos, 1) &&
           token_list_add(reader->memory->context, &reader->scratch, written->tokens, written->length) &&
           keep_scratch(reader, 0, &row->prompt);
}

/* Some tokenizers spell a text differently at the start, so an option is read after its prompt where that leaves the
 * prompt's tokens as they are. */
static bool read_option(row_reader *reader, const json_t *prompt, token_row written, const json_t *option,
                        token_row *out) {
    if (json_is_string(prompt) && json_is_string(option)) {
        json_t *joined = json_pack("s+", json_string_value(prompt), json_string_value(option));
        bool ok = (joined || fail_out_of_memory(reader->memory->context)) && encode(reader, joined);
        json_decref(joined);
        if (!ok)
            return false;
        if (reader->scratch.count > written.length &&
            memcmp(reader->scratch.ids, written.tokens, written.length * sizeof(int32_t)) == 0)
            return keep_scratch(reader, written.length, out);
    }
    return encode(reader, option) && keep_scratch(reader, 0, out);
}

static bool check_option_count(snug_context *context, int64_t count) {
    return (count >= 2 && count <= DECISION_MAX_OPTIONS) ||
           fail(context,
                "a decision has 2 to %d options, and this one has %lld; give `labels`, `options`, `marks` or an "
                "`answer`",
                DECISION_MAX_OPTIONS, (long long)count);
}

/* `written` has the tokens of `prompt`. */
static bool read_options(row_reader *reader, const json_t *listed, bool labels, const json_t *prompt, token_row written,
                         decision *row) {
    snug_context *context = reader->memory->context;
    row->option_count = (int64_t)json_array_size(listed);
    token_row *options = NULL;
    if (!check_option_count(context, row->option_count) ||
        !(row->options = options = POOL_ARRAY(reader->memory, token_row, row->option_count)))
        return false;
    int64_t longest = 0;
    for (int64_t i = 0; i < row->option_count; i++) {
        if (!read_option(reader, prompt, written, json_array_get(listed, i), &options[i]))
            return false;
        if (labels && options[i].length != 1)
            return fail(context, "label %lld is %lld tokens, not one; list it under `options` to score its likelihood",
                        (long long)i + 1, (long long)options[i].length);
        longest = MAX(longest, options[i].length);
    }
    /* Among single tokens the two scorings agree, and labels need the prompt only once. */
    row->scoring = longest == 1 ? BY_LABELS : BY_LIKELIHOOD;
    reader->tokens += (row->prompt.length + longest) * (longest == 1 ? 1 : row->option_count);
    return row->prompt.length + longest <= MAX_ROW_LENGTH || fail(context, "it is over %d tokens long", MAX_ROW_LENGTH);
}

/* A marker stands for every position that holds its token. Positions count from the prompt as it is written. */
static bool add_marks(row_reader *reader, const json_t *given, token_row written, decision *row, int64_t *marks,
                      int64_t *count) {
    snug_context *context = reader->memory->context;
    int64_t added = row->prompt.length - written.length;
    if (json_is_string(given)) {
        if (!encode(reader, given))
            return false;
        if (reader->scratch.count != 1)
            return fail(context, "the marker '%s' is not one token", json_string_value(given));
        for (int64_t at = 0; at < written.length; at++)
            if (written.tokens[at] == reader->scratch.ids[0])
                marks[(*count)++] = at + added;
        return true;
    }
    size_t listed = json_is_array(given) ? json_array_size(given) : 1;
    for (size_t i = 0; i < listed; i++) {
        const json_t *position = json_is_array(given) ? json_array_get(given, i) : given;
        json_int_t at = json_integer_value(position);
        if (!json_is_integer(position) || at < 0 || at >= written.length || listed > (size_t)written.length)
            return fail(context, "`marks` needs `options` and `decide`: each a marker, or positions from 0 to %lld",
                        (long long)written.length - 1);
        marks[(*count)++] = at + added;
    }
    return true;
}

static bool read_marks(row_reader *reader, const json_t *given, token_row written, decision *row) {
    snug_context *context = reader->memory->context;
    if (row->prompt.length >= MAX_ROW_LENGTH)
        return fail(context, "it is over %d tokens long", MAX_ROW_LENGTH - 1);
    int64_t *marks = POOL_ARRAY(reader->memory, int64_t, 2 * written.length), count = 0;
    if (!marks || !add_marks(reader, json_object_get(given, "options"), written, row, marks, &count) ||
        !check_option_count(context, row->option_count = count) ||
        !add_marks(reader, json_object_get(given, "decide"), written, row, marks, &count))
        return false;
    row->scoring = BY_POINTER;
    row->marks = marks;
    reader->tokens += row->prompt.length + 1;
    return count == row->option_count + 1 ||
           fail(context, "`marks.decide` must name one position, not %lld", (long long)(count - row->option_count));
}

/* `ending` gets the text of the prompt's last tokens, for read_option, or NULL; `written` gets that text's own. */
static bool read_chat(row_reader *reader, const json_t *request, decision *row, json_t **ending, token_row *written) {
    enum { ENDING_TOKENS = 4 };
    reader->scratch.count = 0;
    if (!chat_encode(reader->chats, request, CHAT_ASKS_REPLY, &reader->scratch) ||
        !keep_scratch(reader, 0, &row->prompt))
        return false;
    int64_t count = MIN(ENDING_TOKENS, row->prompt.length);
    text spelled = {0};
    tokenizer_decode(reader->words, row->prompt.tokens + row->prompt.length - count, count, &spelled);
    *ending = spelled.length ? json_string(spelled.bytes) : NULL;
    text_free(&spelled);
    return !*ending || (encode(reader, *ending) && keep_scratch(reader, 0, written));
}

/* A template that speaks of reasoning belongs to a model that may do much of it first. */
static bool limit_reply(row_reader *reader, const json_t *given, decision *row) {
    enum { SPARE_TOKENS = 64, REASONING_TOKENS = 2048 };
    snug_context *context = reader->memory->context;
    const char *expected = reply_meaning(&row->expected), *template = tokenizer_chat_template(reader->words, NULL);
    bool reasons = row->chat && template && (strstr(template, "think") || strstr(template, "reasoning"));
    reader->scratch.count = 0;
    if (!tokenizer_encode(reader->words, expected, strlen(expected), SPECIALS_AS_TOKENS, &reader->scratch))
        return false;
    row->most_tokens =
        given ? json_integer_value(given) : 2 * reader->scratch.count + SPARE_TOKENS + (reasons ? REASONING_TOKENS : 0);
    if (row->most_tokens < 1)
        return fail(context, "`max_tokens` must be a whole number above 0");
    reader->tokens += row->prompt.length;
    return row->most_tokens <= MAX_ROW_LENGTH - row->prompt.length ||
           fail(context, "with its reply it is over %d tokens long", MAX_ROW_LENGTH);
}

static bool read_task(row_reader *reader, const json_t *record, decision *row) {
    const json_t *marks = record_field(record, "marks"), *labels = record_field(record, "labels");
    const json_t *listed = labels ? labels : record_field(record, "options"), *prompt = record_field(record, "prompt");
    json_t *ending = NULL;
    token_row written = {0};
    row_question asked;
    bool ok = question_read(reader->memory->context, record, marks || listed, &asked) &&
              (asked.chat ? read_chat(reader, asked.chat, row, &ending, &written)
                          : read_prompt(reader, prompt, row, &written));
    if (ok && marks)
        ok = read_marks(reader, marks, asked.chat ? row->prompt : written, row);
    else if (ok && (listed || !asked.answer))
        ok = read_options(reader, listed, labels, asked.chat ? ending : prompt, written, row);
    else if (ok)
        ok = question_expect_reply(reader->memory, &asked, row) &&
             limit_reply(reader, record_field(record, "max_tokens"), row);
    row->right_option = ok && row->option_count ? question_find_option(&asked, listed, row->option_count) : NO_ANSWER;
    json_decref(ending);
    question_free(&asked);
    return ok;
}

static bool read_decision(void *user, const json_t *record, row_label label) {
    row_reader *reader = user;
    snug_context *context = reader->memory->context;
    decision_list *list = reader->list;
    if (json_object_get(reader->ids, label.id))
        return fail(context, "the id '%s' is used twice", label.id);
    decision row = {.label = label};
    if ((json_object_set_new(reader->ids, label.id, json_true()) != 0 && !fail_out_of_memory(context)) ||
        !read_task(reader, record, &row) || !panel_hash_tokens(context, row.prompt, &row.label.token_hash) ||
        !(list->rows = pool_grow(reader->memory, list->rows, list->count, sizeof row)))
        return false;
    list->rows[list->count++] = row;
    if (decisions_expect_replies(*list) != (row.scoring == BY_REPLY))
        return fail(context, "some rows have options and others a reply to generate; give each kind a file of its own");
    return reader->tokens <= PANEL_MAX_TOKENS || fail(context, "the limit is %d tokens in all", PANEL_MAX_TOKENS);
}

bool decisions_check_options(snug_context *context, const snug_rows_options *rows) {
    return !(rows->panel || rows->text.count || rows->row_length || rows->tokens || rows->score_from.given) ||
           fail(context, "--panel, --text, -c, --tokens and --score-from are for running text, not for decisions");
}

bool decisions_load(pool *memory, const char *path, const tokenizer *words, decision_list *out) {
    *out = (decision_list){0};
    row_reader reader = {
        .memory = memory, .words = words, .chats = chat_renderer_open(words), .list = out, .ids = json_object()};
    bool ok = reader.chats && decision_records_read(memory, path, false, read_decision, &reader) &&
              (out->count || fail(memory->context, "%s holds no decision rows", path));
    size_t strays = 0;
    for (size_t i = 0; ok && i < out->count; i++)
        strays += out->rows[i].right_option == ANSWER_IS_NO_OPTION;
    if (strays)
        context_note(memory->context,
                     "%zu rows of %s have an answer that is none of their options, and so no accuracy.", strays, path);
    chat_renderer_close(reader.chats);
    json_decref(reader.ids);
    token_list_free(&reader.scratch);
    return ok;
}
