#include "base/result.h"

#include "base/text.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

const char *snug_version(void) {
    return SNUG_VERSION;
}

const char *snug_llama_version(void) {
    return SNUG_LLAMA_BUILD;
}

json_t *result_new(snug_context *context, const char *schema) {
    json_t *result = json_pack("{s:s, s:{s:s, s:s}, s:[], s:{}, s:o*}", "schema", schema, "versions", "snug",
                               snug_version(), "llama_cpp", snug_llama_version(), "inputs", "settings", "passages",
                               context->settings.passages ? json_true() : NULL);
    return result ? result : fail_null_out_of_memory(context);
}

bool result_set(snug_context *context, json_t *result, const char *path, json_t *value) {
    const char *key = path;
    for (const char *dot; (dot = strchr(key, '.')); key = dot + 1) {
        if (!json_object_getn(result, key, dot - key))
            json_object_setn_new(result, key, dot - key, json_object());
        result = json_object_getn(result, key, dot - key);
    }
    return json_object_set_new(result, key, value) == 0 || fail(context, "could not record '%s' in the result", path);
}

bool result_append(snug_context *context, json_t *list, json_t *value) {
    return json_array_append_new(list, value) == 0 || fail_out_of_memory(context);
}

json_t *result_get(const json_t *result, const char *path) {
    json_t *value = (json_t *)result;
    while (value && *path) {
        size_t length = strcspn(path, ".");
        if (json_is_array(value))
            value = strspn(path, "0123456789") == length ? json_array_get(value, strtoull(path, NULL, 10)) : NULL;
        else
            value = json_object_getn(value, path, length);
        path += length + (path[length] == '.');
    }
    return value;
}

json_t *result_finish(json_t *result, bool ok) {
    if (ok)
        return result;
    json_decref(result);
    return NULL;
}

json_t *result_real(double value) {
    return isfinite(value) ? json_real(value) : json_null();
}

json_t *result_text(const char *string) {
    if (!string)
        return json_null();
    text valid = {0};
    for (size_t at = 0, length = strlen(string); at < length;) {
        size_t size = utf8_character_length(string + at, length - at);
        text_add(&valid, size ? string + at : "\xef\xbf\xbd", size ? size : 3);
        at += size ? size : 1;
    }
    char *finished = text_finish(&valid);
    json_t *value = json_string(finished);
    free(finished);
    return value;
}

double snug_result_number(const snug_result *result, const char *path) {
    const json_t *value = result_get(result, path);
    return json_is_number(value) ? json_number_value(value) : NAN;
}

const char *snug_result_string(const snug_result *result, const char *path) {
    return json_string_value(result_get(result, path));
}

snug_status snug_result_status(const snug_result *result) {
    const char *verdict = result ? snug_result_string(result, "verdict") : "ERROR";
    if (!verdict || strcmp(verdict, "PASS") == 0)
        return SNUG_PASS;
    if (strcmp(verdict, "ERROR") == 0)
        return SNUG_ERROR;
    return strcmp(verdict, "INCONCLUSIVE") == 0 ? SNUG_INCONCLUSIVE : SNUG_FAIL;
}

void snug_result_free(snug_result *result) {
    json_decref(result);
}
