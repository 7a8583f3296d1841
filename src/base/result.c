#include "base/result.h"

#include "base/noted_file.h"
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
    return result ? result : fail_null(context, "out of memory");
}

bool result_add_input(snug_context *context, json_t *result, const char *role, const char *path, const digest *known,
                      uint64_t bytes) {
    digest hash;
    if ((!known && !hash_file(context, path, &hash, &bytes)) || !file_note(context, NOTED_INPUT, path, NULL, 0))
        return false;
    json_t *input = json_pack("{s:s, s:o, s:I, s:s}", "role", role, "path", result_text(path), "bytes",
                              (json_int_t)bytes, "sha256", known ? known->hex : hash.hex);
    return json_array_append_new(json_object_get(result, "inputs"), input) == 0 || fail(context, "out of memory");
}

json_t *result_last_input(const json_t *result) {
    const json_t *inputs = json_object_get(result, "inputs");
    return json_array_get(inputs, json_array_size(inputs) - 1);
}

const char *result_model_hash(const json_t *record) {
    const char *hash = snug_result_string(record, json_object_get(record, "model_sha256") ? "model_sha256" : "sha256");
    return hash ? hash : "";
}

bool result_hash_parts(snug_context *context, const json_t *parts, size_t first, digest *out) {
    hasher lines = {0};
    digest part = {0};
    for (size_t i = first; i < json_array_size(parts); i++) {
        const json_t *listed = json_array_get(parts, i);
        const char *hex = json_string_value(json_is_object(listed) ? json_object_get(listed, "sha256") : listed);
        if (!hex || !digest_parse(hex, &part))
            part = (digest){0};
        hasher_add(&lines, part.hex, strlen(part.hex));
        hasher_add(&lines, "\n", 1);
    }
    bool ok = hasher_finish(context, &lines, out);
    if (json_array_size(parts) <= first + 1)
        *out = part;
    return ok;
}

bool result_join_parts(snug_context *context, json_t *parts, size_t first) {
    if (json_array_size(parts) <= first + 1)
        return true;
    digest hash;
    bool ok = result_hash_parts(context, parts, first, &hash);
    for (size_t i = first; ok && i < json_array_size(parts); i++)
        ok = result_set(context, json_array_get(parts, i), "model_sha256", json_string(hash.hex));
    return ok;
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
