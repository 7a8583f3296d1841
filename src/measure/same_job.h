/* Ranks whose work could not be put together are refused before it starts. */
#pragma once

#include "panel/panel.h"

/* Compares the build, the arithmetic, the inputs so far, the rows to score, and the result's settings. */
bool ranks_require_same_job(snug_context *context, const snug_result *result, const panel *rows);
