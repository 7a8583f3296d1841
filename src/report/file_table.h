/* The table that ends the text of a fit of several files, or of one with baselines. */
#pragma once

#include "report/render.h"

void text_add_file_table(text *out, const json_t *result);
