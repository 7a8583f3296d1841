/* What the results of the panel commands share. */
#pragma once

#include "report/render.h"

void panel_text_summary(text *out, const json_t *result);
/* The same, and where it was written. */
void panel_text_written(text *out, const json_t *result);
