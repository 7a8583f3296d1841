/* What a fit will take. Time is a count of operations over the speed of one small product, timed now. */
#pragma once

#include "fit/ranks.h"

/* Tells the user, sets `estimate`, and refuses what memory or the disk cannot hold. */
bool fit_estimate(pool *memory, const fit_crew *crew, const plan *choices, json_t *result);
