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

void text_add_written(text *out, const json_t *object, const char *key, const char *after) {
    text_printf(out, "Wrote ");
    text_add_printable(out, snug_result_string(object, key), 0);
    text_printf(out, "%s", after);
}

void snug_make_printable(char *string) {
    text_make_printable(string);
}
