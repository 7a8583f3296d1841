/* Whether `ledger` may send a user to `fit`. */
#pragma once

#include "ledger/settings.h"

/* A `snug fit` line for this file and these flags; JSON's null unless it has been planned and a file fits. NULL after a
 * failure. */
json_t *fit_advice(snug_context *context, const char *path, const snug_serving *given);
