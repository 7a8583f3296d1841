/* Which tokens of a row the assistant says, as rising bounds: the first token of a reply, the one after its last, and
 * so on. A row without bounds is scored whole. */
#pragma once

#include "base/pool.h"
#include "format/token_row.h"

/* Those within [first, end), renumbered so that `first` becomes `to`. */
token_row replies_within(pool *memory, token_row bounds, int64_t first, int64_t end, int64_t to);
/* The first token of a reply from `token` on, or INT64_MAX. */
int64_t replies_next(token_row bounds, int64_t token);
int64_t replies_token_count(token_row bounds);
/* No position predicts a row's first token, so it is never a reply. */
bool replies_check(snug_context *context, token_row bounds, int64_t row_length);
