#include "base/limited_json.h"

#include "base/file.h"

#include <stdio.h>
#include <string.h>

/* The index of the quote that closes the string opened at `at`, or one past the end. */
static size_t string_end(const char *bytes, size_t length, size_t at) {
    for (at++; at < length && bytes[at] != '"'; at++)
        at += bytes[at] == '\\';
    return at;
}

/* 0, or the line on which the first value passes a limit. It reads no further than that value's end. */
static int line_past_limits(const char *bytes, size_t length, int64_t uncounted_numbers) {
    int64_t depth = 0, values = 0;
    int line = 1;
    char before = 0;
    for (size_t at = 0; at < length; at++) {
        char character = bytes[at];
        line += character == '\n';
        if ((unsigned char)character <= ' ')
            continue;
        bool opens = character == '[' || character == '{';
        bool is_listed_number = before == ',' && character >= '0' && character <= '9';
        depth += opens - (character == ']' || character == '}');
        values += opens + (before == ',' && !(is_listed_number && uncounted_numbers-- > 0));
        if (depth > LIMITED_JSON_MAX_DEPTH || values > LIMITED_JSON_MAX_VALUES)
            return line;
        if (depth <= 0)
            break;
        if (character == '"')
            at = string_end(bytes, length, at);
        before = character;
    }
    return 0;
}

json_t *limited_json_load(const char *bytes, size_t length, size_t flags, json_error_t *error) {
    int line = line_past_limits(bytes, length, flags & LIMITED_JSON_TOKEN_IDS ? LIMITED_JSON_MAX_TOKEN_IDS : 0);
    if (length && !line)
        return json_loadb(bytes, length, flags & ~(size_t)LIMITED_JSON_TOKEN_IDS, error);
    if (error && !length) {
        /* What a shell leaves where the command before a > failed. */
        *error = (json_error_t){.line = 1, .text = "it is empty"};
    } else if (error) {
        *error = (json_error_t){.line = line};
        snprintf(error->text, sizeof error->text, "past the limit of %d levels and %d values", LIMITED_JSON_MAX_DEPTH,
                 LIMITED_JSON_MAX_VALUES);
    }
    return NULL;
}

json_t *limited_json_load_string(const char *string, size_t flags, json_error_t *error) {
    return limited_json_load(string, string ? strlen(string) : 0, flags, error);
}

json_t *limited_json_parse(snug_context *context, const char *bytes, size_t length, size_t flags) {
    json_error_t error;
    json_t *value = limited_json_load(bytes, length, flags, &error);
    return value ? value : fail_null(context, "damaged JSON in line %d: %s", error.line, error.text);
}

void limited_json_add_finite(text *out, const char *string, size_t length, const char *stand_in) {
    static const char *const WORDS[] = {"-Infinity", "Infinity", "NaN"};
    size_t copied = 0;
    for (size_t at = 0; at < length; at = MAX(at + 1, copied)) {
        for (size_t i = 0; i < COUNT_OF(WORDS); i++) {
            if (string[at] == WORDS[i][0] && strncmp(string + at, WORDS[i], strlen(WORDS[i])) == 0) {
                text_add(out, string + copied, at - copied);
                text_printf(out, "%s", stand_in);
                copied = at + strlen(WORDS[i]);
            }
        }
        if (string[at] == '"')
            at = string_end(string, length, at);
    }
    text_add(out, string + copied, length - copied);
}

json_t *limited_json_read(snug_context *context, const char *path, uint64_t max_bytes) {
    pool memory = {.context = context};
    size_t length = 0;
    char *string = file_read_text(&memory, path, max_bytes, &length);
    text valid = {0};
    if (string)
        limited_json_add_finite(&valid, string, length, "\"\"");
    pool_free(&memory);
    bool is_read = string && (!valid.failed || fail_out_of_memory(context));
    json_t *value = is_read ? limited_json_parse(context, valid.bytes, valid.length, JSON_DECODE_INT_AS_REAL) : NULL;
    if (is_read && !value)
        fail_within(context, "%s", path);
    text_free(&valid);
    if (!value || json_is_object(value))
        return value;
    json_decref(value);
    return fail_null(context, "%s does not hold a JSON object", path);
}

size_t limited_json_count(json_t *value) {
    size_t count = 1;
    for (size_t i = 0; i < json_array_size(value); i++)
        count += limited_json_count(json_array_get(value, i));
    for (void *at = json_object_iter(value); at; at = json_object_iter_next(value, at))
        count += limited_json_count(json_object_iter_value(at));
    return count;
}
