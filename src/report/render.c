#include "report/render.h"

#include <string.h>

char *snug_result_text(const snug_result *result) {
    USE_C_LOCALE;
    const char *schema = snug_result_string(result, "schema");
    for (const renderer_entry *entry = RENDERERS; schema && entry->render; entry++) {
        if (strncmp(entry->schema_prefix, schema, strlen(entry->schema_prefix)) == 0) {
            text out = {0};
            (*entry->render)(&out, result);
            return text_finish(&out);
        }
    }
    return snug_result_json(result);
}

void text_add_between(text *out, const char *before, const char *string, const char *after) {
    text_printf(out, "%s", before);
    text_add_printable(out, string, 0);
    text_printf(out, "%s", after);
}

void text_add_field(text *out, const char *before, const json_t *object, const char *key, const char *after) {
    text_add_between(out, before, snug_result_string(object, key), after);
}

void text_add_each(text *out, const char *before, const json_t *strings, const char *after) {
    for (size_t i = 0; i < json_array_size(strings); i++)
        text_add_between(out, before, json_string_value(json_array_get(strings, i)), after);
}

void text_add_list(text *out, const char *lead, const json_t *strings, size_t most) {
    for (size_t i = 0; i < MIN(json_array_size(strings), most); i++)
        text_add_between(out, i ? ", " : lead, json_string_value(json_array_get(strings, i)), "");
}

size_label size_at(const json_t *object, const char *key) {
    double bytes = snug_result_number(object, key);
    return size_describe(bytes > 0 && bytes < 0x1p64 ? (uint64_t)bytes : 0);
}

void snug_make_printable(char *string) {
    text_make_printable(string);
}
