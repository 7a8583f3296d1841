/* The files that a result was made from, with their hashes. */
#include "base/noted_file.h"
#include "base/result.h"

#include <string.h>

bool result_add_input(snug_context *context, json_t *result, const char *role, const char *path, const digest *known,
                      uint64_t bytes) {
    digest hash;
    if ((!known && !hash_file(context, path, &hash, &bytes)) || !file_note(context, NOTED_INPUT, path, NULL, 0))
        return false;
    json_t *input = json_pack("{s:s, s:o, s:I, s:s}", "role", role, "path", result_text(path), "bytes",
                              (json_int_t)bytes, "sha256", known ? known->hex : hash.hex);
    return json_array_append_new(json_object_get(result, "inputs"), input) == 0 || fail_out_of_memory(context);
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
