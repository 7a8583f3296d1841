/* The rows that a user asks for with --panel or --text. */
#pragma once

#include "panel/panel.h"

bool rows_are_given(const snug_rows_options *options);
/* `model` may be NULL for a sealed panel. With `pack`, text fills every row. Call panel_free whatever the outcome. */
bool rows_make(snug_context *context, const snug_rows_options *options, const model_file *model, bool pack, panel *out);
/* Where models come without text: the rows on which `fit` proves its files. */
bool rows_built_in(snug_context *context, const snug_rows_options *options, const model_file *model, panel *out);
/* Keeps whole rows, evenly spaced, that have at most so many tokens together. 0 keeps them all. */
bool rows_thin(panel *rows, int64_t tokens);

static inline int64_t first_scored_position(const snug_rows_options *options) {
    return options->score_from.given ? options->score_from.value : FIRST_USEFUL_POSITION;
}
