/* A fingerprint's sampled n-grams, and which of them are boilerplate, as a system prompt is: text that is common in the
 * calibration rows, or that recurs there and also in several of the measured documents. */
#pragma once

#include "panel/fingerprint_filter.h"
#include "panel/panel.h"

typedef struct {
    int64_t tested, found;
    int64_t recurring; /* of those found, in the calibration rows */
    bool has_boilerplate;
} passage_tally;

bool passages_insert(snug_context *context, uint8_t *bits, uint64_t bytes, int gram, const panel *calibration);
/* One for each row. `knows_recurring` is false for the first version's filters. */
passage_tally *passages_tally(pool *memory, const filter *sketch, int gram, bool knows_recurring, const panel *rows);
