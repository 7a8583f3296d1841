/* The parts of a gate's report that other results hold too. */
#pragma once

#include "report/render.h"

/* "rule NAME (HASH)", from the object at `key`. */
void verdict_add_rule(text *out, const json_t *result, const char *key);
/* What one check found, in words that are not yet escaped. */
void verdict_add_finding(text *out, const json_t *check);
/* A line for each check. */
void verdict_add_checks(text *out, const json_t *checks);
/* A line on what the runtime made of a replay's figure, whose label is `width` wide; nothing if there was no replay to
 * confirm. */
void verdict_add_confirmation(text *out, const char *indent, int width, const json_t *confirmed);
/* From a report on decision rows: each side's accuracy and its kinds, then some rows that the candidate gets wrong.
 * Nothing if no row has an answer. */
void verdict_add_answers(text *out, const json_t *report);
/* A report's table of sources. */
void verdict_add_sources(text *out, const json_t *report);
