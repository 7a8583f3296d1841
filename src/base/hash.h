/* SHA-256, as lower-case hexadecimal. */
#pragma once

#include "base/context.h"

typedef struct {
    char hex[65];
} digest;

/* Start with `hasher state = {0}`. hasher_finish releases it, and is false if any step failed. */
typedef struct {
    struct evp_md_ctx_st *openssl;
    bool failed;
} hasher;

void hasher_add(hasher *state, const void *bytes, size_t size);
bool hasher_finish(snug_context *context, hasher *state, digest *out);

bool hash_bytes(snug_context *context, const void *bytes, size_t size, digest *out);
/* `size` may be NULL. */
bool hash_file(snug_context *context, const char *path, digest *out, uint64_t *size);
