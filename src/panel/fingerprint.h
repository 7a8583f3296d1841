/* What a quantization was calibrated on, in a form that cannot be read, and how much of a panel it has seen. */
#pragma once

#include "format/model_writer.h"
#include "panel/panel.h"

/* Version 1 does not know which n-grams recur. */
enum { FINGERPRINT_VERSION = 2 };

/* Zeroed, it stands for "no fingerprint". */
typedef struct {
    int version;
    int64_t tokens;        /* of the calibration rows */
    int gram;              /* tokens in an n-gram */
    digest tokenizer_hash; /* may be empty */
    const uint8_t *bits;
    uint64_t bytes;  /* depends on `tokens` alone */
    bool is_too_new; /* and so it has no bits */
} fingerprint;

uint64_t fingerprint_bytes(int64_t tokens);
bool fingerprint_make(pool *memory, const panel *calibration, fingerprint *out);
/* Replaces every key under "snug.calibration.". */
void fingerprint_store(const fingerprint *print, model_writer *writer);
/* A model without one gives a zeroed fingerprint, and true. */
bool fingerprint_load(pool *memory, const model_file *model, fingerprint *out);
/* As the key snug.selection holds it. */
json_t *fingerprint_to_json(const fingerprint *print);
bool fingerprint_from_json(pool *memory, const json_t *stored, fingerprint *out);

typedef enum { EXPOSURE_UNKNOWN, EXPOSURE_HELD_OUT, EXPOSURE_CALIBRATION_DOMAIN } exposure_label;

typedef struct {
    bool has_boilerplate;  /* such as a system prompt, and so its whole overlap says nothing about the row itself */
    bool own_text_is_seen; /* its own n-grams are enough to show a copy or a near copy */
    bool own_text_is_new; /* they are enough to show the opposite. Its own are those that do not recur in calibration */
} row_exposure;

typedef struct {
    exposure_label label;
    const char *reason;  /* a phrase for the user */
    double overlap;      /* the share of the panel's n-grams that calibration held; NaN if nothing could be tested */
    int64_t tested;      /* n-grams behind that figure */
    double *row_overlap; /* for each row, likewise */
    row_exposure *rows;
    bool mostly_near_copies; /* of the rows with boilerplate, taken together */
    double phrase_overlap;   /* the share that is the calibration corpus's stock phrases, in the domain with most */
    int64_t rows_seen;       /* rows that are mostly calibration text */
} exposure;

/* Overlaps are corrected for the sketch's false positives. `print` may be zeroed. */
bool fingerprint_measure(pool *memory, const fingerprint *print, const panel *rows, exposure *out);
/* For rows that two fingerprints were set against. */
void exposure_keep_worse(exposure *kept, const exposure *other);
/* "unknown", "held-out" or "calibration-domain". */
const char *exposure_name(exposure_label label);
/* {label, reason, overlap, phrase_overlap, tested_ngrams, rows_seen} */
json_t *exposure_to_json(const exposure *measured);
