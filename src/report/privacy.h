/* Results get published, so they go out without the names of the user's texts and without passages of them. This is
 * the one place that knows where a result holds either. It reads only the result, and so serves stored ones too. */
#pragma once

#include "report/stored.h"

/* Stands for a path. */
#define PRIVATE_PATH "PRIVATE"

/* In place. Doing it again changes nothing. False if memory ran out, and the result must then not be shown. */
bool privacy_remove(json_t *result);
/* Whether a record's path names text that comes with snug. */
bool record_is_built_in(const json_t *record);
