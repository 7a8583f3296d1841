/* What a result's figures are measured against: fit's source, or another command's reference. */
#pragma once

#include "base/text.h"
#include "report/stored.h"

#define BASELINE_WARNING "The reference is itself quantized: these figures leave out its own errors."

bool baseline_is_quantized(const json_t *result);
/* "the original" only where it is known to be one. Otherwise "the quantized source", "the reference" and so on. */
const char *baseline_name(const json_t *result);
/* A line with the warning, if it is due. */
void baseline_add_warning(text *out, const json_t *result);
