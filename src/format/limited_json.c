#include "format/limited_json.h"

#include "base/file.h"

#include <string.h>

/* The index of the quote that closes the string opened at `at`, or one past the end. */
static size_t string_end(const char *bytes, size_t length, size_t at) {
    for (at++; at < length && bytes[at] != '"'; at++)
        at += bytes[at] == '\\';
    return at;
}

static bool within_limits(snug_context *context, const char *bytes, size_t length) {
    int64_t depth = 0, values = 0;
    for (size_t at = 0; at < length; at++) {
        bool opens = bytes[at] == '[' || bytes[at] == '{';
        depth += opens - (bytes[at] == ']' || bytes[at] == '}');
        values += opens || bytes[at] == ',';
        if (depth > LIMITED_JSON_MAX_DEPTH || values > LIMITED_JSON_MAX_VALUES)
            return fail(context, "the JSON is past the limit of %d levels and %d values", LIMITED_JSON_MAX_DEPTH,
                        LIMITED_JSON_MAX_VALUES);
        if (bytes[at] == '"')
            at = string_end(bytes, length, at);
    }
    return true;
}

json_t *limited_json_parse(snug_context *context, const char *bytes, size_t length, size_t flags) {
    if (!within_limits(context, bytes, length))
        return NULL;
    json_error_t error;
    json_t *value = json_loadb(length ? bytes : "", length, flags, &error);
    return value ? value : fail_null(context, "damaged JSON in line %d: %s", error.line, error.text);
}

static void blank_non_finite_numbers(char *string, size_t length) {
    static const char *const words[] = {"-Infinity", "Infinity", "NaN"};
    for (size_t at = 0; at < length; at++) {
        for (size_t i = 0; i < COUNT_OF(words); i++) {
            if (string[at] == words[i][0] && strncmp(string + at, words[i], strlen(words[i])) == 0) {
                memset(string + at, ' ', strlen(words[i]));
                string[at] = string[at + 1] = '"';
            }
        }
        if (string[at] == '"')
            at = string_end(string, length, at);
    }
}

json_t *limited_json_read(snug_context *context, const char *path, uint64_t max_bytes) {
    pool memory = {.context = context};
    size_t length = 0;
    char *string = file_read_text(&memory, path, max_bytes, &length);
    json_t *value = NULL;
    if (string) {
        blank_non_finite_numbers(string, length);
        if (!(value = limited_json_parse(context, string, length, JSON_DECODE_INT_AS_REAL)))
            fail_within(context, "%s", path);
    }
    pool_free(&memory);
    if (!value || json_is_object(value))
        return value;
    json_decref(value);
    return fail_null(context, "%s does not hold a JSON object", path);
}
