/* The lines that every result about an importance matrix shares. */
#pragma once

#include "report/render.h"

/* What was written, and the experts that lack data. */
void text_add_written_imatrix(text *out, const json_t *result);
void text_add_imatrix_summary(text *out, const json_t *result);
void text_add_idle_experts(text *out, const json_t *result, size_t most_lines);
