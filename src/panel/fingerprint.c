/* A Bloom filter over one in 16 of the calibration n-grams, chosen by their hash, so that both sides choose the same.
 * A filter of all n-grams would give up its text to anyone who knew a few words and tried each next token. This one
 * says nothing at 15 positions in 16, so such a chain breaks at once, and at one bit a token it is smaller than the
 * entropy of the text. */
#include "panel/fingerprint.h"

#include "base/random.h"

#include <openssl/crypto.h>
#include <stdio.h>
#include <string.h>

enum {
    VERSION = 1,
    STRIDE = 16,
    PROBES = 8,
    SMALLEST_BYTES = 64,
    GRAM = 13,
    /* A tiny vocabulary spells byte by byte, and 13 letters recur in any two texts. */
    TINY_VOCABULARY = 2048,
    TINY_VOCABULARY_GRAM = 48,
    /* The fewest n-grams that can show a panel to be held out. */
    FEWEST_TESTED = 30,
};

static const double CALIBRATION_OVERLAP = 0.02, SEEN_ROW_OVERLAP = 0.5;

static uint64_t filter_bytes(int64_t tokens) {
    return MAX((uint64_t)tokens / 8, SMALLEST_BYTES);
}

/* Part of the stored format: it never changes within a version. */
static uint64_t hash_gram(const int32_t *tokens, int gram) {
    uint64_t hash = 0;
    for (int i = 0; i < gram; i++) {
        uint64_t state = hash ^ (uint32_t)tokens[i];
        hash = random_next(&state);
    }
    return hash;
}

bool fingerprint_make(pool *memory, const panel *calibration, fingerprint *out) {
    *out = (fingerprint){.tokens = calibration->tokens,
                         .gram = calibration->vocabulary < TINY_VOCABULARY ? TINY_VOCABULARY_GRAM : GRAM,
                         .tokenizer_hash = calibration->tokenizer_hash,
                         .bytes = filter_bytes(calibration->tokens)};
    uint8_t *bits = pool_alloc(memory, out->bytes, 1);
    out->bits = bits;
    for (const token_row *row = calibration->rows; bits && row < calibration->rows + calibration->count; row++) {
        for (int64_t at = 0; at + out->gram <= row->length; at++) {
            uint64_t state = hash_gram(row->tokens + at, out->gram);
            if (state % STRIDE)
                continue;
            for (int probe = 0; probe < PROBES; probe++) {
                uint64_t bit = random_below(&state, 8 * out->bytes);
                bits[bit / 8] |= 1 << bit % 8;
            }
        }
    }
    return bits != NULL;
}

static bool holds(const fingerprint *print, uint64_t state) {
    for (int probe = 0; probe < PROBES; probe++) {
        uint64_t bit = random_below(&state, 8 * print->bytes);
        if (!(print->bits[bit / 8] >> bit % 8 & 1))
            return false;
    }
    return true;
}

static double false_positive_rate(const fingerprint *print) {
    uint64_t set = 0;
    for (uint64_t i = 0; i < print->bytes; i++)
        set += __builtin_popcount(print->bits[i]);
    return pow((double)set / (8 * (double)print->bytes), PROBES);
}

static double corrected_share(int64_t found, int64_t tested, double false_positives) {
    return tested ? fmax(((double)found / (double)tested - false_positives) / (1 - false_positives), 0) : NAN;
}

static const char *why_unknown(const fingerprint *print, const panel *rows) {
    if (!print || !print->bytes)
        return "the file does not record what it was calibrated on";
    if (print->tokenizer_hash.hex[0] && rows->tokenizer_hash.hex[0] &&
        strcmp(print->tokenizer_hash.hex, rows->tokenizer_hash.hex) != 0)
        return "the fingerprint was made with another tokenizer";
    return false_positive_rate(print) > 0.05 ? "the fingerprint is too full to tell" : NULL;
}

static void choose_label(exposure *out, int64_t found) {
    if (found >= 3 && (out->overlap >= CALIBRATION_OVERLAP || out->rows_seen)) {
        out->label = EXPOSURE_CALIBRATION_DOMAIN;
        out->reason = out->rows_seen ? "it holds calibration text" : "it shares passages with the calibration text";
    } else if (out->tested >= FEWEST_TESTED) {
        out->label = EXPOSURE_HELD_OUT;
        out->reason = "it shares next to no passages with the calibration text";
    } else {
        out->reason = "the text is too short to tell";
    }
}

bool fingerprint_measure(pool *memory, const fingerprint *print, const panel *rows, exposure *out) {
    *out = (exposure){.overlap = NAN, .reason = why_unknown(print, rows)};
    if (!(out->row_overlap = POOL_ARRAY(memory, double, rows->count)))
        return false;
    for (size_t i = 0; i < rows->count; i++)
        out->row_overlap[i] = NAN;
    if (out->reason)
        return true;
    double false_positives = false_positive_rate(print);
    int64_t all_found = 0;
    for (size_t i = 0; i < rows->count; i++) {
        int64_t tested = 0, found = 0;
        for (int64_t at = 0; at + print->gram <= rows->rows[i].length; at++) {
            uint64_t hash = hash_gram(rows->rows[i].tokens + at, print->gram);
            tested += hash % STRIDE == 0;
            found += hash % STRIDE == 0 && holds(print, hash);
        }
        out->row_overlap[i] = corrected_share(found, tested, false_positives);
        out->rows_seen += found >= 4 && out->row_overlap[i] >= SEEN_ROW_OVERLAP;
        out->tested += tested;
        all_found += found;
    }
    out->overlap = corrected_share(all_found, out->tested, false_positives);
    choose_label(out, all_found);
    return true;
}

const char *exposure_name(exposure_label label) {
    static const char *const NAMES[] = {"unknown", "held-out", "calibration-domain"};
    return NAMES[label];
}

json_t *exposure_to_json(const exposure *measured) {
    return json_pack("{s:s, s:s?, s:o, s:I, s:I}", "label", exposure_name(measured->label), "reason", measured->reason,
                     "overlap", result_real(measured->overlap), "tested_ngrams", (json_int_t)measured->tested,
                     "rows_seen", (json_int_t)measured->rows_seen);
}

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
    if (version > VERSION)
        return true;
    if (version < 1 || tokens < 1 || tokens > PANEL_MAX_TOKENS || gram < 1 || gram > TINY_VOCABULARY_GRAM ||
        !tokenizer || (*tokenizer && strlen(tokenizer) != 64) || tokenizer[strspn(tokenizer, "0123456789abcdef")] ||
        !bits || bytes != filter_bytes(tokens))
        return fail(memory->context, "its calibration fingerprint is damaged");
    *out = (fingerprint){.tokens = tokens, .gram = (int)gram, .bits = pool_copy(memory, bits, bytes), .bytes = bytes};
    snprintf(out->tokenizer_hash.hex, sizeof out->tokenizer_hash.hex, "%s", tokenizer);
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
    if (!print->bytes)
        return json_null();
    char *sketch = OPENSSL_buf2hexstr(print->bits, (long)print->bytes);
    json_t *stored = json_pack("{s:i, s:I, s:i, s:s, s:s}", "version", VERSION, "tokens", (json_int_t)print->tokens,
                               "ngram", print->gram, "tokenizer_sha256", print->tokenizer_hash.hex, "sketch", sketch);
    OPENSSL_free(sketch);
    return stored;
}

bool fingerprint_from_json(pool *memory, const json_t *stored, fingerprint *out) {
    *out = (fingerprint){0};
    if (!stored || json_is_null(stored))
        return true;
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
