/* JSON from strangers. A parsed value takes far more memory than its text, so values are counted before parsing. */
#pragma once

#include "base/pool.h"
#include "base/text.h"

#include <jansson.h>

enum {
    LIMITED_JSON_MAX_DEPTH = 64,
    LIMITED_JSON_MAX_VALUES = 1 << 22,
    LIMITED_JSON_MAX_TOKEN_IDS = 1 << 24,
    /* A flag beside jansson's: that many numbers in lists do not count as values. */
    LIMITED_JSON_TOKEN_IDS = 1 << 20,
};

/* As json_loadb. `error` may be NULL. */
json_t *limited_json_load(const char *bytes, size_t length, size_t flags, json_error_t *error);
/* The same for a string, which may be NULL. */
json_t *limited_json_load_string(const char *string, size_t flags, json_error_t *error);
/* The same, with the error in the context. */
json_t *limited_json_parse(snug_context *context, const char *bytes, size_t length, size_t flags);
/* Copies JSON as Python writes it, with `stand_in` in place of each bare NaN or Infinity. */
void limited_json_add_finite(text *out, const char *string, size_t length, const char *stand_in);
/* A file that holds one object, as Python writes it: every number becomes a real, since integers may have any size, and
 * a bare NaN or Infinity becomes an empty string. */
json_t *limited_json_read(snug_context *context, const char *path, uint64_t max_bytes);
/* Itself and all that it holds. */
size_t limited_json_count(json_t *value);
