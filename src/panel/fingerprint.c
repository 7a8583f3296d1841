/* Two Bloom filters. The first finds passages: it holds one in 16 of the calibration 13-grams, chosen by their hash,
 * so that both sides choose the same. A filter of all of them would give up its text to anyone who knew a few words and
 * tried each next token. This one says nothing at 15 positions in 16, so such a chain breaks at once, and at one bit a
 * token it is smaller than the entropy of the text. The second finds the corpus, by its stock phrases. Nothing else may
 * be added, such as hashes of whole paragraphs: they would confirm a guess at any short secret. */
#include "panel/fingerprint.h"

#include "panel/fingerprint_passages.h"
#include "panel/phrases.h"

#include <string.h>

enum {
    SMALLEST_FILTER_BYTES = 64,
    PHRASE_BYTES = 2 * MAX_PHRASES,
    GRAM = 13,
    /* A tiny vocabulary spells byte by byte, and 13 letters recur in any two texts. */
    TINY_VOCABULARY = 2048,
    TINY_VOCABULARY_GRAM = 48,
    /* The least evidence: n-grams tested for "held-out"; n-grams or different phrases found for the opposite. */
    FEWEST_TESTED = 30,
    FEWEST_FOUND = 4,
    FEWEST_OWN = 3, /* n-grams beside boilerplate, for either conclusion */
    FEWEST_PHRASES = 10,
};

/* docs/panels.md has the measurements behind these. */
static const double PASSAGE_OVERLAP = 0.05, SEEN_ROW_OVERLAP = 0.5, PHRASE_OVERLAP = 0.015;

static uint64_t passage_bytes(int64_t tokens) {
    return MAX((uint64_t)tokens / 8, SMALLEST_FILTER_BYTES);
}

uint64_t fingerprint_bytes(int64_t tokens) {
    return passage_bytes(tokens) + PHRASE_BYTES;
}

static int phrase_length(const fingerprint *print) {
    return print->gram / 4;
}

bool fingerprint_make(pool *memory, const panel *calibration, fingerprint *out) {
    *out = (fingerprint){.version = FINGERPRINT_VERSION,
                         .tokens = calibration->tokens,
                         .gram = calibration->vocabulary < TINY_VOCABULARY ? TINY_VOCABULARY_GRAM : GRAM,
                         .tokenizer_hash = calibration->tokenizer_hash,
                         .bytes = fingerprint_bytes(calibration->tokens)};
    uint64_t phrases[MAX_PHRASES], phrases_at = passage_bytes(out->tokens);
    int phrase_count = 0;
    uint8_t *bits = pool_alloc(memory, out->bytes, 1);
    out->bits = bits;
    if (!bits || !phrases_find(memory->context, calibration, phrase_length(out), phrases, &phrase_count))
        return false;
    for (int i = 0; i < phrase_count; i++)
        filter_insert(bits + phrases_at, PHRASE_BYTES, phrases[i]);
    return passages_insert(memory->context, bits, phrases_at, out->gram, calibration);
}

static bool is_mostly_found(const filter *sketch, int64_t found, int64_t tested, int64_t fewest) {
    return found >= fewest && filter_true_share(sketch, found, tested) > SEEN_ROW_OVERLAP;
}

/* True if the panel repeats calibration text. */
static bool measure_passages(const fingerprint *print, const filter *sketch, const passage_tally *tallies,
                             const panel *rows, exposure *out) {
    int64_t all_found = 0, own_found = 0, own_tested = 0, tokens = 0;
    for (size_t i = 0; i < rows->count; i++) {
        passage_tally tally = tallies[i];
        int64_t found = tally.found - tally.recurring, tested = tally.tested - tally.recurring;
        row_exposure *row = &out->rows[i];
        out->row_overlap[i] = filter_true_share(sketch, tally.found, tally.tested);
        *row = (row_exposure){.has_boilerplate = tally.has_boilerplate,
                              .own_text_is_seen = is_mostly_found(sketch, found, tested, FEWEST_OWN),
                              .own_text_is_new =
                                  tested - found >= FEWEST_OWN && !is_mostly_found(sketch, found, tested, 0)};
        out->rows_seen += row->has_boilerplate ? row->own_text_is_seen
                                               : tally.found >= FEWEST_FOUND && out->row_overlap[i] >= SEEN_ROW_OVERLAP;
        out->tested += tally.tested;
        all_found += tally.found;
        if (row->has_boilerplate) {
            own_found += found;
            own_tested += tested;
            tokens += rows->rows[i].length;
        }
    }
    out->overlap = filter_true_share(sketch, all_found, out->tested);
    /* The calibration text itself may have next to no n-grams that do not recur, and then its length must tell. */
    out->mostly_near_copies = is_mostly_found(sketch, own_found, own_tested, FEWEST_FOUND) ||
                              (2 * tokens >= print->tokens && 2 * own_found >= own_tested);
    return out->rows_seen || (all_found >= FEWEST_FOUND && out->overlap >= PASSAGE_OVERLAP);
}

typedef struct {
    const char *name;
    int64_t tested, found;
    uint64_t different[FEWEST_PHRASES];
    int different_count;
} domain_tally;

static void tally_phrases(const filter *sketch, int length, token_row row, domain_tally *tally) {
    for (int64_t at = 0; at + length <= row.length; at++, tally->tested++) {
        uint64_t hash = ngram_hash(row.tokens + at, length);
        if (!filter_holds(sketch, hash))
            continue;
        tally->found++;
        int k = 0;
        while (k < tally->different_count && tally->different[k] != hash)
            k++;
        if (k == tally->different_count && k < FEWEST_PHRASES)
            tally->different[tally->different_count++] = hash;
    }
}

/* Domain by domain, so that the others cannot dilute one that comes from the calibration corpus. */
static bool measure_phrases(const filter *sketch, int length, const panel *rows, exposure *out) {
    domain_tally tallies[PANEL_MAX_DOMAINS] = {0};
    for (size_t i = 0; i < rows->count; i++) {
        domain_tally *tally = tallies;
        while (tally < tallies + PANEL_MAX_DOMAINS - 1 && tally->name &&
               strcmp(tally->name, rows->labels[i].domain) != 0)
            tally++;
        tally->name = rows->labels[i].domain;
        tally_phrases(sketch, length, rows->rows[i], tally);
    }
    bool related = false;
    for (const domain_tally *tally = tallies; tally < tallies + PANEL_MAX_DOMAINS && tally->name; tally++) {
        double share = filter_true_share(sketch, tally->found, tally->tested);
        out->phrase_overlap = fmax(out->phrase_overlap, share);
        related = related || (share >= PHRASE_OVERLAP && tally->different_count == FEWEST_PHRASES);
    }
    return related;
}

static bool conclude(exposure *out, exposure_label label, const char *reason) {
    out->label = label;
    out->reason = reason;
    return true;
}

bool fingerprint_measure(pool *memory, const fingerprint *print, const panel *rows, exposure *out) {
    *out = (exposure){.overlap = NAN,
                      .phrase_overlap = NAN,
                      .row_overlap = POOL_ARRAY(memory, double, rows->count),
                      .rows = POOL_ARRAY(memory, row_exposure, rows->count)};
    if (!out->row_overlap || !out->rows)
        return false;
    for (size_t i = 0; i < rows->count; i++)
        out->row_overlap[i] = NAN;
    if (print->is_too_new)
        return conclude(out, EXPOSURE_UNKNOWN, "a newer snug made the fingerprint");
    if (!print->bytes)
        return conclude(out, EXPOSURE_UNKNOWN, "the file does not record what it was calibrated on");
    if (print->tokenizer_hash.hex[0] && rows->tokenizer_hash.hex[0] &&
        strcmp(print->tokenizer_hash.hex, rows->tokenizer_hash.hex) != 0)
        return conclude(out, EXPOSURE_UNKNOWN, "the fingerprint was made with another tokenizer");
    filter passages = filter_open(print->bits, passage_bytes(print->tokens));
    filter phrases = filter_open(print->bits + passages.bytes, PHRASE_BYTES);
    if (fmax(passages.false_positives, phrases.false_positives) > 0.05)
        return conclude(out, EXPOSURE_UNKNOWN, "the fingerprint is too full to tell");
    bool related = measure_phrases(&phrases, phrase_length(print), rows, out);
    const passage_tally *tallies = passages_tally(memory, &passages, print->gram, print->version > 1, rows);
    if (!tallies)
        return false;
    if (measure_passages(print, &passages, tallies, rows, out))
        return conclude(out, EXPOSURE_CALIBRATION_DOMAIN, "it repeats passages of the calibration text");
    if (related)
        return conclude(out, EXPOSURE_CALIBRATION_DOMAIN, "it uses the stock phrases of the calibration corpus");
    if (out->tested < FEWEST_TESTED)
        return conclude(out, EXPOSURE_UNKNOWN, "the text is too short to tell");
    return conclude(out, EXPOSURE_HELD_OUT, "it shares few passages and phrases with the calibration text");
}

void exposure_keep_worse(exposure *kept, const exposure *other) {
    if (other->label > kept->label || (other->label == kept->label && !(other->overlap <= kept->overlap)))
        *kept = *other;
}

const char *exposure_name(exposure_label label) {
    static const char *const NAMES[] = {"unknown", "held-out", "calibration-domain"};
    return NAMES[label];
}

json_t *exposure_to_json(const exposure *measured) {
    return json_pack("{s:s, s:s?, s:o, s:o, s:I, s:I}", "label", exposure_name(measured->label), "reason",
                     measured->reason, "overlap", result_real(measured->overlap), "phrase_overlap",
                     result_real(measured->phrase_overlap), "tested_ngrams", (json_int_t)measured->tested, "rows_seen",
                     (json_int_t)measured->rows_seen);
}
