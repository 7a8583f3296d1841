/* Building results. Each starts with its schema, the versions, the inputs with their hashes, and the settings. */
#pragma once

#include "base/hash.h"

#include <jansson.h>

/* `schema` reads "snug.fit/1". */
json_t *result_new(snug_context *context, const char *schema);
/* Adds {role, path, bytes, sha256} to `inputs`. With `known` NULL it hashes the file, and finds `bytes` itself. */
bool result_add_input(snug_context *context, json_t *result, const char *role, const char *path, const digest *known,
                      uint64_t bytes);
/* Borrowed. The input that was added last, for a key to be set in it. */
json_t *result_last_input(const json_t *result);
/* What a model goes by: the hash of a file that is whole, or else of a line for each part's. No one part will do, since
 * two models can share it. */
bool result_hash_parts(snug_context *context, const digest *parts, size_t count, digest *whole);
/* The same, for the last `count` of `records`. Where those are several, each gets that hash as `model_sha256`. */
bool result_join_parts(snug_context *context, json_t *records, const digest *parts, size_t count, digest *whole);
/* That hash from any one record of a stored result. Never NULL. */
const char *result_model_hash(const json_t *record);
/* Takes `value`, and makes the objects along a dotted path. A NULL value, as from a failed json_pack, is an error. */
bool result_set(snug_context *context, json_t *result, const char *path, json_t *value);
/* Takes `value`, as result_set does, for the end of `list`. */
bool result_append(snug_context *context, json_t *list, json_t *value);
/* Borrowed, or NULL. */
json_t *result_get(const json_t *result, const char *path);
/* The result if `ok`; otherwise frees it and gives NULL. */
json_t *result_finish(json_t *result, bool ok);

/* JSON has no NaN or infinity: they become null. */
json_t *result_real(double value);
/* For paths and strangers' strings: broken UTF-8 becomes U+FFFD, and NULL becomes null. */
json_t *result_text(const char *string);
