/* JSON sources. A record is one document: named fields, a conversation, a text or token ids. */
#include "panel/sources.h"

#include "base/text.h"
#include "engine/chat/forms.h"
#include "panel/json_stream.h"

#include <stdlib.h>
#include <string.h>

/* A longer record may fall into passages, each with a lot of its own. */
enum { SHORT_RECORD_BYTES = 1 << 15 };

static const char *const CHAT_KEYS[] = {"messages", "conversations", NULL};
static const char *const TEXT_KEYS[] = {"text", NULL};
static const char *const TOKEN_KEYS[] = {"token_ids", "input_ids", "tokens", NULL};

static const json_t *find_typed(const json_t *record, const char *const *keys, json_type type) {
    for (; *keys; keys++) {
        const json_t *value = json_object_get(record, *keys);
        if (value && json_typeof(value) == type)
            return value;
    }
    return NULL;
}

static bool is_stored_panel(const json_t *record) {
    const char *schema = json_string_value(json_object_get(record, "schema"));
    return schema && strncmp(schema, "snug.panel/", strlen("snug.panel/")) == 0;
}

static bool is_plan(const json_t *record) {
    return json_is_object(json_object_get(record, "token_ids")) && json_is_array(json_object_get(record, "rows"));
}

static bool has_named_field(const corpus *texts, const json_t *record) {
    for (size_t i = 0; i < texts->request->fields.count; i++)
        if (json_object_get(record, texts->request->fields.items[i]))
            return true;
    return false;
}

bool records_recognise(const corpus *texts, const source_file *file, const text_stream *stream) {
    json_t *record = json_stream_peek(stream);
    /* In a folder of source code, one object over several lines is a tool's settings, even with an input and an output.
     */
    bool may_be_chat = !file->in_folder || strncmp(string_skip_blanks(stream->bytes), "{\n", 2) != 0;
    bool known = has_named_field(texts, record) || find_typed(record, CHAT_KEYS, JSON_ARRAY) ||
                 find_typed(record, TEXT_KEYS, JSON_STRING) || find_typed(record, TOKEN_KEYS, JSON_ARRAY) ||
                 (may_be_chat && chat_form_is_known(record)) || is_stored_panel(record) || is_plan(record);
    json_decref(record);
    return known || panel_text_has_magic(stream->bytes);
}

static bool add_stored_rows(corpus *texts, const source_file *file, panel *stored) {
    /* Two sources may name different documents alike. */
    bool is_joined = file->in_folder || texts->request->sources.count > 1;
    bool keeps_replies = !texts->request->whole_chats && !texts->request->pack;
    for (size_t i = 0; i < stored->count; i++) {
        const row_label *label = &stored->labels[i];
        document item = {.name = is_joined ? pool_format(&stored->memory, "%s/%s", file->name, label->document)
                                           : label->document,
                         .place = file->path,
                         .domain = corpus_domain(texts, file->domain ? file->domain : label->domain),
                         .tokens = stored->rows[i],
                         .replies = keeps_replies ? label->replies : (token_row){0},
                         .is_row = true,
                         .row_id = label->id};
        if (!item.name || item.domain < 0 || !sample_add(&texts->read, item))
            return false;
    }
    texts->block_tokens = MAX(texts->block_tokens, stored->block_tokens);
    return true;
}

static bool add_stored_panel(corpus *texts, const source_file *file, const json_t *record) {
    snug_context *context = texts->memory.context;
    panel stored;
    bool ok = (panel_from_json(context, record, &stored) && panel_check_model(context, &stored, texts->model) &&
               add_stored_rows(texts, file, &stored)) ||
              fail_within(context, "%s", file->path);
    panel_free(&stored);
    return ok;
}

static bool add_string(corpus *texts, document item, const char *string, size_t length) {
    text_stream stream = text_stream_of(texts->memory.context, item.place, length ? string : "");
    stream.length = length;
    item.is_record = true;
    return !length || corpus_read_text(texts, item, &stream);
}

/* A string as it is, a list of strings as lines, and anything else as JSON. */
static void add_field(text *joined, const json_t *value) {
    if (json_is_string(json_array_get(value, 0))) {
        for (size_t i = 0; i < json_array_size(value); i++)
            add_field(joined, json_array_get(value, i));
        return;
    }
    if (json_is_null(value))
        return;
    if (joined->length && joined->bytes[joined->length - 1] != '\n')
        text_add(joined, "\n", 1);
    char *dumped = json_is_string(value) ? NULL : json_dumps(value, JSON_ENCODE_ANY | JSON_REAL_PRECISION(15));
    if (dumped)
        text_add(joined, dumped, strlen(dumped));
    else if (json_is_string(value))
        text_add(joined, json_string_value(value), json_string_length(value));
    else
        joined->failed = true;
    free(dumped);
}

static bool add_named_fields(corpus *texts, document item, const json_t *record) {
    text joined = {0};
    for (size_t i = 0; i < texts->request->fields.count; i++) {
        const char *name = texts->request->fields.items[i];
        if (!json_object_get(record, name))
            continue;
        add_field(&joined, json_object_get(record, name));
        json_object_set_new(texts->fields_seen, name, json_true());
    }
    bool ok = joined.failed ? fail_out_of_memory(texts->memory.context)
                            : add_string(texts, item, joined.bytes, joined.length);
    text_free(&joined);
    return ok;
}

/* Padding, on either side, is what the mask leaves out. */
static bool drop_padding(pool *memory, const json_t *mask, token_row *row) {
    if (json_array_size(mask) != (size_t)row->length)
        return fail(memory->context, "it has %lld ids, and an attention_mask of %zu", (long long)row->length,
                    json_array_size(mask));
    int32_t *kept = POOL_ARRAY(memory, int32_t, row->length);
    int64_t count = 0;
    for (int64_t i = 0; kept && i < row->length; i++)
        if (json_is_true(json_array_get(mask, i)) || json_number_value(json_array_get(mask, i)) != 0)
            kept[count++] = row->tokens[i];
    *row = (token_row){kept, count};
    return kept;
}

static bool add_token_ids(corpus *texts, pool *scratch, document item, const json_t *list, const json_t *mask) {
    if (!tokens_from_json(scratch, list, &item.tokens) ||
        (json_is_array(mask) && !drop_padding(scratch, mask, &item.tokens)))
        return fail_within(texts->memory.context, "%s", item.place);
    return corpus_read_tokens(texts, item, texts->request->row_length ? texts->row_length : MAX_ROW_LENGTH);
}

static bool add_chat(corpus *texts, document item, const json_t *record) {
    json_t *chat = chat_form_read(texts->memory.context, record);
    if (!chat)
        return fail_within(texts->memory.context, "%s", item.place);
    char *dumped = json_dumps(chat, JSON_COMPACT);
    item.form = AS_CHAT;
    item.text = dumped;
    item.bytes = dumped ? strlen(dumped) : 0;
    bool ok = dumped ? sample_add(&texts->read, item) : fail_out_of_memory(texts->memory.context);
    json_decref(chat);
    free(dumped);
    return ok;
}

static bool refuse_record(corpus *texts, document item, json_t *record) {
    if (is_plan(record))
        return fail(texts->memory.context, "%s: this is a capture plan; make it a panel with snug panel import",
                    item.place);
    text keys = {0};
    for (void *at = json_object_iter(record); at && keys.length < 200; at = json_object_iter_next(record, at)) {
        text_printf(&keys, "%s", keys.length ? ", " : "; it has ");
        text_add_printable(&keys, json_object_iter_key(at), 0);
    }
    context_record_error(texts->memory.context,
                         "%s: the record has no \"text\", \"messages\" or \"token_ids\"%s. Nor is it a prompt with its "
                         "reply. Name the fields to read with "
                         "snug panel build --field",
                         item.place, keys.bytes ? keys.bytes : "");
    text_free(&keys);
    return false;
}

static bool add_record(corpus *texts, pool *scratch, document item, json_t *record) {
    const json_t *string = json_is_string(record) ? record : find_typed(record, TEXT_KEYS, JSON_STRING);
    const json_t *ids = json_is_array(record) ? record : find_typed(record, TOKEN_KEYS, JSON_ARRAY);
    if (has_named_field(texts, record))
        return add_named_fields(texts, item, record);
    /* Beside a prompt and its reply, a text or ids are what was made of them. */
    if (find_typed(record, CHAT_KEYS, JSON_ARRAY) || (!string && (!ids || ids == record) && chat_form_is_known(record)))
        return add_chat(texts, item, record);
    if (string)
        return add_string(texts, item, json_string_value(string), json_string_length(string));
    if (ids)
        return add_token_ids(texts, scratch, item, ids, json_object_get(record, "attention_mask"));
    return json_is_null(json_object_get(record, "text")) || refuse_record(texts, item, record);
}

/* Documents are named by their records' numbers, so that blank lines change no name. */
static bool read_record(corpus *texts, const source_file *file, const json_stream *records) {
    document item = {0};
    bool is_panel = panel_text_has_magic(records->text->bytes);
    if (!is_panel && !corpus_new_document(texts, file, &item))
        return false;
    if (!is_panel && !corpus_draw(texts, &item) && records->length < SHORT_RECORD_BYTES && !records->is_broken)
        return true;
    pool scratch = {.context = texts->memory.context};
    json_t *record = json_stream_parse(records);
    item.name = pool_format(&scratch, "%s:%zu", file->name, records->count);
    item.place = pool_format(&scratch, "%s, %s %zu", file->path, records->is_in_list ? "record" : "line",
                             records->is_in_list ? records->count : records->text->line);
    bool ok = record && !scratch.failed &&
              (is_panel || is_stored_panel(record) ? add_stored_panel(texts, file, record)
                                                   : add_record(texts, &scratch, item, record));
    json_decref(record);
    pool_free(&scratch);
    return ok;
}

bool records_read(corpus *texts, const source_file *file, text_stream *stream) {
    json_stream records = {texts, .text = stream};
    while (json_stream_next(&records) && context_running(texts->memory.context)) {
        if (!records.length)
            return true;
        if (!read_record(texts, file, &records))
            return false;
    }
    return false;
}
