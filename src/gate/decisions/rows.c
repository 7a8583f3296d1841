/* Reading decision rows into tokens. */
#include "gate/decisions/decision.h"

#include <string.h>

typedef struct {
    pool *memory;
    const tokenizer *words;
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
        return fail(reader->memory->context, "a decision row needs a `prompt`: text, or an array of token ids");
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
           fail(context, "a decision has 2 to %d options, and this one has %lld; give `labels`, `options` or `marks`",
                DECISION_MAX_OPTIONS, (long long)count);
}

static bool read_options(row_reader *reader, const json_t *record, token_row written, decision *row) {
    snug_context *context = reader->memory->context;
    const json_t *labels = json_object_get(record, "labels");
    const json_t *listed = labels ? labels : json_object_get(record, "options");
    row->option_count = (int64_t)json_array_size(listed);
    token_row *options = NULL;
    if (!check_option_count(context, row->option_count) ||
        !(row->options = options = POOL_ARRAY(reader->memory, token_row, row->option_count)))
        return false;
    int64_t longest = 0;
    for (int64_t i = 0; i < row->option_count; i++) {
        if (!read_option(reader, json_object_get(record, "prompt"), written, json_array_get(listed, i), &options[i]))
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

static bool read_decision(void *user, const json_t *record, row_label label) {
    row_reader *reader = user;
    snug_context *context = reader->memory->context;
    decision_list *list = reader->list;
    if (json_object_get(reader->ids, label.id))
        return fail(context, "the id '%s' is used twice", label.id);
    decision row = {.label = label};
    token_row written = {0};
    const json_t *marks = json_object_get(record, "marks");
    if ((json_object_set_new(reader->ids, label.id, json_true()) != 0 && !fail_out_of_memory(context)) ||
        !read_prompt(reader, json_object_get(record, "prompt"), &row, &written) ||
        !(marks ? read_marks(reader, marks, written, &row) : read_options(reader, record, written, &row)) ||
        !panel_hash_tokens(context, row.prompt, &row.label.token_hash) ||
        !(list->rows = pool_grow(reader->memory, list->rows, list->count, sizeof row)))
        return false;
    list->rows[list->count++] = row;
    return reader->tokens <= PANEL_MAX_TOKENS || fail(context, "the limit is %d tokens in all", PANEL_MAX_TOKENS);
}

bool decisions_check_options(snug_context *context, const snug_rows_options *rows) {
    return !(rows->panel || rows->text.count || rows->row_length || rows->tokens || rows->score_from.given) ||
           fail(context, "--panel, --text, -c, --tokens and --score-from are for running text, not for decisions");
}

bool decisions_load(pool *memory, const char *path, const tokenizer *words, decision_list *out) {
    *out = (decision_list){0};
    row_reader reader = {.memory = memory, .words = words, .list = out, .ids = json_object()};
    bool ok = decision_records_read(memory, path, read_decision, &reader) &&
              (out->count || fail(memory->context, "%s holds no decision rows", path));
    json_decref(reader.ids);
    token_list_free(&reader.scratch);
    return ok;
}
