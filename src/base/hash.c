#include "base/hash.h"

#include "base/file.h"
#include "base/noted_file.h"

#include <openssl/evp.h>
#include <stdio.h>
#include <string.h>

bool digest_parse(const char *hex, digest *out) {
    if (strspn(hex, "0123456789abcdef") != sizeof out->hex - 1 || hex[sizeof out->hex - 1])
        return false;
    memcpy(out->hex, hex, sizeof out->hex);
    return true;
}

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

bool hash_mapped(snug_context *context, const uint8_t *bytes, uint64_t size, digest *out) {
    const uint64_t long_enough_for_progress = 1 << 30;
    hasher state = {0};
    bool ok = true;
    for (uint64_t at = 0; ok && at < size; at += MAPPED_STEP) {
        uint64_t length = MIN(MAPPED_STEP, size - at);
        hasher_add(&state, bytes + at, length);
        file_release_pages(bytes + at, length);
        ok = size < long_enough_for_progress
                 ? context_running(context)
                 : context_progress(context, "hashing", (double)(at + length) / (double)size);
    }
    return hasher_finish(context, &state, out) && ok;
}

bool hash_file(snug_context *context, const char *path, digest *out, uint64_t *size) {
    const noted_file *piped = file_noted(context, NOTED_PIPE, path);
    mapped_file file = {0};
    bool ok = piped ? hash_bytes(context, piped->bytes, piped->size, out)
                    : file_map(context, path, &file) && hash_mapped(context, file.bytes, file.size, out);
    if (size)
        *size = piped ? piped->size : file.size;
    file_unmap(&file);
    return ok;
}
