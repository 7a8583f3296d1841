/* A fingerprint in a GGUF's keys, and in JSON. */
#include "panel/fingerprint.h"

#include <openssl/crypto.h>

enum { VERSION = 1, LONGEST_GRAM = 64 };

void fingerprint_store(const fingerprint *print, model_writer *writer) {
    model_remove_keys(writer, "snug.calibration.");
    if (!print->bytes)
        return;
    model_set_u32(writer, "snug.calibration.version", VERSION);
    model_set_u32(writer, "snug.calibration.tokens", (uint32_t)print->tokens);
    model_set_u32(writer, "snug.calibration.ngram", (uint32_t)print->gram);
    model_set_string(writer, "snug.calibration.tokenizer_sha256", print->tokenizer_hash.hex);
    model_set_array(writer, "snug.calibration.sketch", GGUF_TYPE_UINT8, print->bits, print->bytes, 1);
}

/* One of a later version reads as none, so that the model can still be measured. */
static bool restore(pool *memory, int64_t version, int64_t tokens, int64_t gram, const char *tokenizer,
                    const uint8_t *bits, uint64_t bytes, fingerprint *out) {
    if ((out->is_too_new = version > VERSION))
        return true;
    digest hash = {0};
    if (version < 1 || tokens < 1 || tokens > PANEL_MAX_TOKENS || gram < 4 || gram > LONGEST_GRAM || !tokenizer ||
        (*tokenizer && !digest_parse(tokenizer, &hash)) || !bits || bytes != fingerprint_bytes(tokens))
        return fail(memory->context, "its calibration fingerprint is damaged");
    *out = (fingerprint){.tokens = tokens,
                         .gram = (int)gram,
                         .tokenizer_hash = hash,
                         .bits = pool_copy(memory, bits, bytes),
                         .bytes = bytes};
    return out->bits != NULL;
}

bool fingerprint_load(pool *memory, const model_file *model, fingerprint *out) {
    *out = (fingerprint){0};
    const model_entry *sketch = model_find_entry(model, "snug.calibration.sketch");
    return !sketch ||
           restore(memory, model_integer(model, "snug.calibration.version", 0),
                   model_integer(model, "snug.calibration.tokens", 0),
                   model_integer(model, "snug.calibration.ngram", 0),
                   model_string(model, "snug.calibration.tokenizer_sha256", memory),
                   sketch->type == GGUF_TYPE_UINT8 ? sketch->elements : NULL, sketch->count, out) ||
           fail_within(memory->context, "%s", model->paths[0]);
}

json_t *fingerprint_to_json(const fingerprint *print) {
    char *sketch = OPENSSL_buf2hexstr(print->bits, (long)print->bytes);
    json_t *stored = json_pack("{s:i, s:I, s:i, s:s, s:s}", "version", VERSION, "tokens", (json_int_t)print->tokens,
                               "ngram", print->gram, "tokenizer_sha256", print->tokenizer_hash.hex, "sketch", sketch);
    OPENSSL_free(sketch);
    return stored;
}

bool fingerprint_from_json(pool *memory, const json_t *stored, fingerprint *out) {
    *out = (fingerprint){0};
    const char *sketch = json_string_value(json_object_get(stored, "sketch"));
    long bytes = 0;
    uint8_t *bits = sketch ? OPENSSL_hexstr2buf(sketch, &bytes) : NULL;
    bool ok = restore(memory, json_integer_value(json_object_get(stored, "version")),
                      json_integer_value(json_object_get(stored, "tokens")),
                      json_integer_value(json_object_get(stored, "ngram")),
                      json_string_value(json_object_get(stored, "tokenizer_sha256")), bits, (uint64_t)bytes, out);
    OPENSSL_free(bits);
    return ok;
}
