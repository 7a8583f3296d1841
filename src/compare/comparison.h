/* From the paths and flags that a user gives to sides over one panel. Every mismatch is refused here, before the long
 * work. `compare` is this, score.h and summary.h. */
#pragma once

#include "engine/tokenizer.h"
#include "format/base_file.h"
#include "format/logit_dump.h"
#include "measure/capture_file.h"
#include "measure/confirmation.h"
#include "measure/summary.h"
#include "panel/fingerprint.h"

typedef enum { STORED_MODEL, STORED_CAPTURE, STORED_BASE_FILE, STORED_DUMP } stored_kind;

typedef struct {
    const char *path;
    stored_kind kind;
    model_file file; /* of a model or a capture */
    capture captured;
    base_file base;
    logit_dump dump;
    side *logits;
    digest hash;              /* once comparison_describe has put its files in a result */
    confirmation confirmed;   /* of a candidate that is a model, once it is scored */
    const char *why_rescored; /* NULL unless libllama gave the scores in place of a replay */
} compared;

typedef struct {
    pool memory;
    panel rows;
    int64_t from; /* the first scored position */
    model_arithmetic arithmetic;
    compared *sides; /* the reference, then the candidates */
    size_t count;
    const model_file *vocabulary; /* a file with the tokenizer's keys; NULL if no side has them */
    tokenizer *words;             /* of that file */
    panel calibration;            /* from --calibration; it may have no rows */
    fingerprint calibration_print;
} comparison;

/* Reads all options but `rows_output` and `seed`. Call comparison_close whatever the outcome. */
bool comparison_open(snug_context *context, const snug_compare_options *options, comparison *out);
void comparison_close(comparison *open);

/* Every file that is read, for output_check. */
snug_strings comparison_input_paths(comparison *open);
/* How much of the rows calibrated sides[index], by its own fingerprint or by --calibration, whichever is more. */
bool comparison_exposure(comparison *open, size_t index, exposure *out);

/* Every row, into out[count - 1], which the comparison's pool then backs. libllama confirms each candidate that is a
 * model, and scores all rows itself where it disagrees. */
bool comparison_score(comparison *open, scores *out);
/* A dump does not say which position it left out or added. If it is one off, the likeliest tokens give it away. */
bool comparison_check_alignment(const comparison *open, size_t index, const scores *scored);
/* Adds the inputs with their hashes, the settings, `panel` and `reference` to a result. */
bool comparison_describe(comparison *open, json_t *result);
/* For sides[index]: {path, kind, arithmetic, sha256, bytes, bits_per_weight, exposure, overlap}. */
json_t *comparison_describe_candidate(comparison *open, size_t index);
/* [{row, domain, position, kld, context, next, reference_top, candidate_top, confidence, tokens: [{text, kld}]}], worst
 * first. Without `words`, tokens are spelled as their ids. NULL when memory is out. */
json_t *worst_positions(const tokenizer *words, const scores *scored);
