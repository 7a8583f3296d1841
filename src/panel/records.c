/* JSON sources. A record is one document: named fields, a conversation, a text or token ids. */
#include "panel/sources.h"

#include "base/limited_json.h"
#include "base/text.h"

#include <stdlib.h>
#include <string.h>

enum { JSON_FLAGS = JSON_DISABLE_EOF_CHECK | JSON_ALLOW_NUL | LIMITED_JSON_TOKEN_IDS };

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

bool records_recognise(const corpus *texts, const char *content) {
    json_t *first = limited_json_load_string(content, JSON_FLAGS, NULL);
    const json_t *record = json_is_array(first) ? json_array_get(first, 0) : first;
    bool known = has_named_field(texts, record) || find_typed(record, CHAT_KEYS, JSON_ARRAY) ||
                 find_typed(record, TEXT_KEYS, JSON_STRING) || find_typed(record, TOKEN_KEYS, JSON_ARRAY) ||
                 is_stored_panel(record) || is_plan(record);
    json_decref(first);
    return known || panel_text_has_magic(content);
}

static bool add_stored_rows(corpus *texts, const source_file *file, const panel *stored) {
    pool *memory = &texts->memory;
    /* Two sources may name different documents alike. */
    bool is_joined = file->in_folder || texts->request->sources.count > 1;
    for (size_t i = 0; i < stored->count; i++) {
        const row_label *label = &stored->labels[i];
        int64_t length = stored->rows[i].length;
        document item = {
            .name = pool_format(memory, "%s%s%s", is_joined ? file->name : "", is_joined ? "/" : "", label->document),
            .place = file->path,
            .domain = corpus_domain(texts, file->domain ? file->domain : label->domain),
            .tokens = {pool_copy(memory, stored->rows[i].tokens, length * sizeof(int32_t)), length},
            .is_row = true,
            .row_id = pool_format(memory, "%s", label->id)};
        if (!corpus_add(texts, item))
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
    item.text = pool_string(&texts->memory, string, length);
    item.bytes = length;
    return !length || corpus_add(texts, item);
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

static bool add_token_ids(corpus *texts, document item, const json_t *list) {
    if (!tokens_from_json(&texts->memory, list, &item.tokens))
        return fail_within(texts->memory.context, "%s", item.place);
    return corpus_add_tokens(texts, item, texts->request->row_length ? texts->row_length : MAX_ROW_LENGTH);
}

/* Takes `conversation`. */
static bool add_conversation(corpus *texts, document item, json_t *conversation) {
    char *dumped = json_dumps(conversation, JSON_COMPACT);
    json_decref(conversation);
    if (!dumped)
        return fail_out_of_memory(texts->memory.context);
    item.bytes = strlen(dumped);
    item.conversation = pool_string(&texts->memory, dumped, item.bytes);
    free(dumped);
    return corpus_add(texts, item);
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
    context_record_error(
        texts->memory.context,
        "%s: the record has no \"text\", \"messages\" or \"token_ids\"%s. Name the fields to read with "
        "snug panel build --field",
        item.place, keys.bytes ? keys.bytes : "");
    text_free(&keys);
    return false;
}

static bool is_message_list(const json_t *value) {
    return json_object_get(json_array_get(value, 0), "role") != NULL;
}

static bool add_record(corpus *texts, document item, json_t *record) {
    const json_t *string = json_is_string(record) ? record : find_typed(record, TEXT_KEYS, JSON_STRING);
    const json_t *ids = json_is_array(record) ? record : find_typed(record, TOKEN_KEYS, JSON_ARRAY);
    if (has_named_field(texts, record))
        return add_named_fields(texts, item, record);
    if (is_message_list(record))
        return add_conversation(texts, item, json_pack("{s:O}", "messages", record));
    if (find_typed(record, CHAT_KEYS, JSON_ARRAY))
        return add_conversation(texts, item, json_incref(record));
    if (string)
        return add_string(texts, item, json_string_value(string), json_string_length(string));
    if (ids)
        return add_token_ids(texts, item, ids);
    return json_is_null(json_object_get(record, "text")) || refuse_record(texts, item, record);
}

/* `number` counts the file's records, so that blank lines change no name. */
static bool add_value(corpus *texts, const source_file *file, json_t *value, size_t line, size_t *number) {
    if (is_stored_panel(value))
        return add_stored_panel(texts, file, value);
    bool is_list = json_is_array(value) && !json_is_number(json_array_get(value, 0)) && !is_message_list(value);
    for (size_t i = 0; i < (is_list ? json_array_size(value) : 1); i++) {
        document item = corpus_new_document(texts, file);
        item.name = pool_format(&texts->memory, "%s:%zu", file->name, ++*number);
        item.place = pool_format(&texts->memory, "%s, %s %zu", file->path, is_list ? "record" : "line",
                                 is_list ? *number : line);
        if (texts->memory.failed || !add_record(texts, item, is_list ? json_array_get(value, i) : value))
            return false;
    }
    return true;
}

bool records_read(corpus *texts, const source_file *file, const char *content) {
    snug_context *context = texts->memory.context;
    const char *counted = content, *end = content + strlen(content);
    size_t line = 1, number = 0;
    for (const char *at = string_skip_blanks(content); *at;) {
        for (; counted < at; counted++)
            line += *counted == '\n';
        json_error_t error;
        json_t *value = limited_json_load(at, end - at, JSON_FLAGS | JSON_DECODE_ANY, &error);
        if (!value) {
            /* An unfinished record shows only on the line after it. */
            bool spans_lines = number == 0 && error.line > 2;
            text_make_printable(error.text);
            return fail(context, "%s, line %zu: broken JSON: %s", file->path, line + (spans_lines ? error.line - 1 : 0),
                        error.text);
        }
        bool ok = context_running(context) && add_value(texts, file, value, line, &number);
        json_decref(value);
        if (!ok)
            return false;
        at = string_skip_blanks(at + error.position);
    }
    return true;
}
