/* JSON Lines whose records have an id and a source. */
#include "gate/decisions/decision.h"

#include "base/limited_json.h"

#include <stdio.h>
#include <string.h>

static const uint64_t MAX_RECORD_FILE_BYTES = UINT64_C(1) << 30;

static const char *name_in(pool *memory, const json_t *record, const char *key, const char *absent) {
    const json_t *value = json_object_get(record, key);
    if (json_is_integer(value))
        return pool_format(memory, "%" JSON_INTEGER_FORMAT, json_integer_value(value));
    if (json_string_length(value))
        return pool_string(memory, json_string_value(value), json_string_length(value));
    if (absent && (!value || json_is_null(value)))
        return pool_string(memory, absent, strlen(absent));
    return fail_null(memory->context, "`%s` must be a name or a whole number", key);
}

static bool read_record(pool *memory, const char *line, size_t length, const char *place, record_reader *each,
                        void *user) {
    text valid = {0};
    limited_json_add_finite(&valid, line, length, "null");
    json_error_t error = {.text = "out of memory"};
    json_t *record = valid.failed ? NULL : limited_json_load(valid.bytes, valid.length, JSON_REJECT_DUPLICATES, &error);
    text_free(&valid);
    row_label label = {0};
    bool ok = (record || fail(memory->context, "each line must be one JSON object: %s", error.text)) &&
              (label.id = name_in(memory, record, "id", place)) &&
              (label.domain = name_in(memory, record, "source", DECISION_DEFAULT_SOURCE)) &&
              (label.document = name_in(memory, record, "document", label.id)) && each(user, record, label);
    json_decref(record);
    return ok;
}

bool decision_records_read(pool *memory, const char *path, bool needs_ids, record_reader *each, void *user) {
    pool scratch = {.context = memory->context};
    const char *line = file_read_text(&scratch, path, MAX_RECORD_FILE_BYTES, NULL);
    bool ok = line;
    for (size_t number = 1, records = 0; ok && *line; number++) {
        size_t length = strcspn(line, "\n");
        char place[NAME_MAX + 32];
        snprintf(place, sizeof place, "%s:%zu", file_last_name(path), number);
        text_make_printable(place);
        if (strspn(line, " \t\r") < length)
            ok = ((++records <= PANEL_MAX_ROWS || fail(memory->context, "the limit is %d rows", PANEL_MAX_ROWS)) &&
                  context_running(memory->context) &&
                  read_record(memory, line, length, needs_ids ? NULL : place, each, user)) ||
                 fail_within(memory->context, "%s, line %zu", path, number);
        line += length + (line[length] == '\n');
    }
    pool_free(&scratch);
    return ok;
}

typedef struct {
    pool *memory;
    row_label **labels;
    size_t *count;
} label_list;

static bool add_label(void *user, const json_t *record, row_label label) {
    (void)record;
    const label_list *list = user;
    if ((*list->labels = pool_grow(list->memory, *list->labels, *list->count, sizeof label)))
        (*list->labels)[(*list->count)++] = label;
    return *list->labels;
}

bool labels_append(pool *memory, const char *path, row_label **labels, size_t *count) {
    return decision_records_read(memory, path, false, add_label, &(label_list){memory, labels, count});
}

size_t *labels_match(pool *memory, const row_label *labels, size_t count, const row_label *others, size_t other_count) {
    size_t *matches = POOL_ARRAY(memory, size_t, count);
    json_t *by_id = json_object();
    bool ok = matches;
    for (size_t i = other_count; ok && i-- > 0;)
        ok = json_object_set_new(by_id, others[i].id, json_integer((json_int_t)i)) == 0 ||
             fail_out_of_memory(memory->context);
    for (size_t i = 0; ok && i < count; i++) {
        const json_t *index = json_object_get(by_id, labels[i].id);
        matches[i] = index ? (size_t)json_integer_value(index) : SIZE_MAX;
    }
    json_decref(by_id);
    return ok ? matches : NULL;
}
