/* Which tokens of a corpus go into which row. Domains take turns in proportion to their quotas, and within a domain the
 * documents take turns, so any prefix of the rows is a fair sample. Nothing here is random. */
#pragma once

#include "panel/corpus.h"

typedef struct {
    int64_t row_length;
    int64_t lead;      /* tokens that start each row: 1 for BOS */
    int64_t separator; /* tokens between two documents in a row */
    int64_t max_tokens;
    bool pack, equal_domains;
    bool shorten;       /* take short excerpts of the built-in text if that reaches more documents */
    const int *weights; /* of the domains */
} selection_rules;

/* A row is a run of excerpts with the same `row`. */
typedef struct {
    size_t row, document;
    int64_t first, count;
    int64_t gap; /* tokens of the separator that come before it */
} excerpt;

typedef struct {
    excerpt *excerpts;
    size_t count, rows;
} selection;

bool selection_make(pool *memory, const corpus *texts, const selection_rules *rules, selection *out);
