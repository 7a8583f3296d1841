#include "base/hash.h"

#include "base/file.h"

#include <openssl/evp.h>
#include <stdio.h>

void hasher_add(hasher *state, const void *bytes, size_t size) {
    if (!state->openssl && !state->failed) {
        state->openssl = EVP_MD_CTX_new();
        state->failed = !state->openssl || !EVP_DigestInit_ex(state->openssl, EVP_sha256(), NULL);
    }
    state->failed = state->failed || !EVP_DigestUpdate(state->openssl, bytes, size);
}

bool hasher_finish(snug_context *context, hasher *state, digest *out) {
    unsigned char raw[32] = {0};
    hasher_add(state, "", 0);
    bool ok = !state->failed && EVP_DigestFinal_ex(state->openssl, raw, NULL);
    EVP_MD_CTX_free(state->openssl);
    *state = (hasher){0};
    for (size_t i = 0; i < sizeof raw; i++)
        snprintf(out->hex + 2 * i, 3, "%02x", raw[i]);
    return ok || fail(context, "OpenSSL could not compute a SHA-256");
}

bool hash_bytes(snug_context *context, const void *bytes, size_t size, digest *out) {
    hasher state = {0};
    hasher_add(&state, bytes, size);
    return hasher_finish(context, &state, out);
}

bool hash_file(snug_context *context, const char *path, digest *out, uint64_t *size) {
    const uint64_t step = 16 << 20;
    mapped_file file;
    if (!file_map(context, path, &file))
        return false;
    hasher state = {0};
    bool ok = true;
    for (uint64_t at = 0; ok && at < file.size; at += step) {
        uint64_t length = MIN(step, file.size - at);
        hasher_add(&state, file.bytes + at, length);
        file_release_pages(file.bytes + at, length);
        ok = file.size < 64 * step ? context_running(context)
                                   : context_progress(context, "hashing", (double)(at + length) / (double)file.size);
    }
    if (size)
        *size = file.size;
    file_unmap(&file);
    return hasher_finish(context, &state, out) && ok;
}
