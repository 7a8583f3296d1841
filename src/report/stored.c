#include "report/stored.h"

#include "base/limited_json.h"

#include <string.h>

static const struct {
    const char *schema, *command;
} KINDS[] = {
    [RESULT_FIT] = {"snug.fit/1", "fit"},
    [RESULT_BISECT] = {"snug.bisect/1", "bisect"},
    [RESULT_COMPARE] = {"snug.compare/1", "compare"},
    [RESULT_DECISIONS] = {"snug.compare_decisions/1", "compare"},
    [RESULT_GATE] = {"snug.gate/1", "gate"},
    [RESULT_SENSITIVITY] = {"snug.sensitivity/1", "inspect"},
    [RESULT_LEDGER] = {"snug.ledger/1", "ledger"},
    [RESULT_BENCH] = {"snug.bench/1", "bench"},
    [RESULT_INSPECT] = {"snug.inspect/1", "inspect"},
};

result_kind result_kind_of(const json_t *result) {
    result_kind kind = RESULT_FIT;
    while (kind < RESULT_OTHER && !word_is(result, "schema", KINDS[kind].schema))
        kind++;
    return kind;
}

const char *result_kind_command(result_kind kind) {
    return kind < RESULT_OTHER ? KINDS[kind].command : "";
}

json_t *stored_result_read(snug_context *context, const char *path) {
    json_t *result = limited_json_read(context, path, STORED_MAX_BYTES);
    if (!result)
        return NULL;
    const char *schema = word_at(result, "schema"), *version = strchr(schema, '/');
    if (strncmp(schema, "snug.", 5) != 0 || !version || !json_is_array(json_object_get(result, "inputs")))
        return result_finish(result,
                             fail(context, "%s is not a result; save one with: snug COMMAND ... --json > FILE", path));
    return result_finish(result,
                         strcmp(version, "/1") == 0 || fail(context, "%s is a %s, which needs a newer snug than %s",
                                                            path, schema, snug_version()));
}

const char *word_at(const json_t *object, const char *path) {
    const char *word = snug_result_string(object, path);
    return word ? word : "";
}

bool word_is(const json_t *object, const char *path, const char *word) {
    return strcmp(word_at(object, path), word) == 0;
}

const json_t *stored_input(const json_t *result, const char *role, const char *path) {
    const json_t *inputs = json_object_get(result, "inputs");
    for (size_t i = 0; i < json_array_size(inputs); i++) {
        const json_t *input = json_array_get(inputs, i);
        if (word_is(input, "role", role) && (!path || word_is(input, "path", path)))
            return input;
    }
    return NULL;
}

static bool add_output(json_t *list, const json_t *account) {
    json_t *parts = result_get(account, "output.parts"), *whole = json_object_get(account, "output");
    return json_array_size(parts) ? json_array_extend(list, parts) == 0 : !whole || json_array_append(list, whole) == 0;
}

json_t *stored_outputs(const json_t *result) {
    const json_t *others = json_object_get(result, "other_files");
    json_t *list = json_array();
    bool ok = add_output(list, result);
    for (size_t i = 0; ok && i < json_array_size(others); i++)
        ok = add_output(list, json_array_get(others, i));
    return result_finish(list, ok);
}

int row_id_length(const char *id) {
    return digest_parse(id, &(digest){0}) ? 12 : (int)strlen(id);
}

bool stored_is_estimated(const json_t *device, const char *key) {
    const json_t *listed = json_object_get(device, "estimated");
    bool found = false;
    for (size_t i = 0; i < json_array_size(listed); i++)
        found |= word_is(json_array_get(listed, i), "", key);
    return found;
}
