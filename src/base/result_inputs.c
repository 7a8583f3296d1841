/* The files that a result was made from, with their hashes. */
#include "base/noted_file.h"
#include "base/result.h"

#include <string.h>

bool result_add_input(snug_context *context, json_t *result, const char *role, const char *path, const digest *known,
                      uint64_t bytes) {
    digest hash;
    if (!known && !hash_file(context, path, &hash, &bytes))
        return false;
    const char *hex = known ? known->hex : hash.hex;
    char identity[2 * sizeof hash];
    snprintf(identity, sizeof identity, "%.60s %s", role, hex);
    if (!file_note(context, NOTED_INPUT, path, identity, strlen(identity) + 1))
        return false;
    json_t *input = json_pack("{s:s, s:o, s:I, s:s}", "role", role, "path", result_text(path), "bytes",
                              (json_int_t)bytes, "sha256", hex);
    return result_append(context, json_object_get(result, "inputs"), input);
}

json_t *result_last_input(const json_t *result) {
    const json_t *inputs = json_object_get(result, "inputs");
    return json_array_get(inputs, json_array_size(inputs) - 1);
}

const char *result_model_hash(const json_t *record) {
    const char *hash = snug_result_string(record, json_object_get(record, "model_sha256") ? "model_sha256" : "sha256");
    return hash ? hash : "";
}

bool result_hash_parts(snug_context *context, const digest *parts, size_t count, digest *whole) {
    if (count <= 1) {
        *whole = count ? parts[0] : (digest){0};
        return true;
    }
    hasher lines = {0};
    for (size_t i = 0; i < count; i++) {
        hasher_add(&lines, parts[i].hex, strlen(parts[i].hex));
        hasher_add(&lines, "\n", 1);
    }
    return hasher_finish(context, &lines, whole);
}

bool result_join_parts(snug_context *context, json_t *records, const digest *parts, size_t count, digest *whole) {
    bool ok = result_hash_parts(context, parts, count, whole);
    for (size_t i = json_array_size(records) - count; ok && count > 1 && i < json_array_size(records); i++)
        ok = result_set(context, json_array_get(records, i), "model_sha256", json_string(whole->hex));
    return ok;
}
