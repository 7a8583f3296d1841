/* SHA-256, as lower-case hexadecimal. */
#pragma once

#include "base/context.h"

typedef struct {
    char hex[65];
} digest;

/* False, with no error, for all but 64 lower-case hexadecimal digits. */
bool digest_parse(const char *hex, digest *out);

/* Start with `hasher state = {0}`. hasher_finish releases it, and is false if any step failed. */
typedef struct {
    struct evp_md_ctx_st *openssl;
    bool failed;
} hasher;

void hasher_add(hasher *state, const void *bytes, size_t size);
bool hasher_finish(snug_context *context, hasher *state, digest *out);

bool hash_bytes(snug_context *context, const void *bytes, size_t size, digest *out);
/* Of bytes from file_map, which do not stay in resident memory. */
bool hash_mapped(snug_context *context, const uint8_t *bytes, uint64_t size, digest *out);
/* Of an ordinary file, or of what a pipe gave to file_read_text. `size` may be NULL. */
bool hash_file(snug_context *context, const char *path, digest *out, uint64_t *size);
