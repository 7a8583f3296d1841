/* What makes a folder of fitted files ready to upload: the result, a model card, its plot and a page. */
#pragma once

#include "base/result.h"

/* Before the long work. `inputs` as for output_check. */
bool card_check(snug_context *context, const char *folder, snug_strings inputs);
/* They appear together, without the user's folders in them. `result` gains `card`, which lists them. */
bool card_write(snug_context *context, const char *folder, snug_strings arguments, json_t *result);
