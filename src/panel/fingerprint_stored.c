/* A fingerprint in a GGUF's keys, and in JSON. */
#include "panel/fingerprint.h"

#include <openssl/crypto.h>

enum { LONGEST_GRAM = 64 };

void fingerprint_store(const fingerprint *print, model_writer *writer) {
    model_remove_keys(writer, "snug.calibration.");
    if (!print->bytes)
        return;
    model_set_u32(writer, "snug.calibration.version", (uint32_t)print->version);
    model_set_u32(writer, "snug.calibration.tokens", (uint32_t)print->tokens);
    model_set_u32(writer, "snug.calibration.ngram", (uint32_t)print->gram);
    model_set_string(writer, "snug.calibration.tokenizer_sha256", print->tokenizer_hash.hex);
    model_set_array(writer, "snug.calibration.sketch", GGUF_TYPE_UINT8, print->bits, print->bytes, 1);
}

/* A fingerprint as a file states it. */
typedef struct {
    int64_t version, tokens, gram;
    const char *tokenizer;
    const uint8_t *bits;
    uint64_t bytes;
} stated_fingerprint;

/* One of a later version reads as none, so that the model can still be measured. */
static bool restore(pool *memory, const stated_fingerprint *from, fingerprint *out) {
    if ((out->is_too_new = from->version > FINGERPRINT_VERSION))
        return true;
    digest hash = {0};
    if (from->version < 1 || from->tokens < 1 || from->tokens > PANEL_MAX_TOKENS || from->gram < 4 ||
        from->gram > LONGEST_GRAM || !from->tokenizer || (*from->tokenizer && !digest_parse(from->tokenizer, &hash)) ||
        !from->bits || from->bytes != fingerprint_bytes(from->tokens))
        return fail(memory->context, "its calibration fingerprint is damaged");
    *out = (fingerprint){.version = (int)from->version,
                         .tokens = from->tokens,
                         .gram = (int)from->gram,
                         .tokenizer_hash = hash,
                         .bits = pool_copy(memory, from->bits, from->bytes),
                         .bytes = from->bytes};
    return out->bits != NULL;
}

bool fingerprint_load(pool *memory, const model_file *model, fingerprint *out) {
    *out = (fingerprint){0};
    const model_entry *sketch = model_find_entry(model, "snug.calibration.sketch");
    if (!sketch)
        return true;
    stated_fingerprint stated = {model_integer(model, "snug.calibration.version", 0),
                                 model_integer(model, "snug.calibration.tokens", 0),
                                 model_integer(model, "snug.calibration.ngram", 0),
                                 model_string(model, "snug.calibration.tokenizer_sha256", memory),
                                 sketch->type == GGUF_TYPE_UINT8 ? sketch->elements : NULL,
                                 sketch->count};
    return restore(memory, &stated, out) || fail_within(memory->context, "%s", model->paths[0]);
}

json_t *fingerprint_to_json(const fingerprint *print) {
    char *sketch = OPENSSL_buf2hexstr(print->bits, (long)print->bytes);
    json_t *stored =
        json_pack("{s:i, s:I, s:i, s:s, s:s}", "version", print->version, "tokens", (json_int_t)print->tokens, "ngram",
                  print->gram, "tokenizer_sha256", print->tokenizer_hash.hex, "sketch", sketch);
    OPENSSL_free(sketch);
    return stored;
}

bool fingerprint_from_json(pool *memory, const json_t *stored, fingerprint *out) {
    *out = (fingerprint){0};
    const char *sketch = json_string_value(json_object_get(stored, "sketch"));
    long bytes = 0;
    uint8_t *bits = sketch ? OPENSSL_hexstr2buf(sketch, &bytes) : NULL;
    stated_fingerprint stated = {json_integer_value(json_object_get(stored, "version")),
                                 json_integer_value(json_object_get(stored, "tokens")),
                                 json_integer_value(json_object_get(stored, "ngram")),
                                 json_string_value(json_object_get(stored, "tokenizer_sha256")),
                                 bits,
                                 (uint64_t)bytes};
    bool ok = restore(memory, &stated, out);
    OPENSSL_free(bits);
    return ok;
}
