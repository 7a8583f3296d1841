/* The parts of a gate's report that other results hold too. */
#pragma once

#include "report/render.h"

/* "rule NAME (HASH)", from the object at `key`. */
void verdict_add_rule(text *out, const json_t *result, const char *key);
/* What one check found, in words that are not yet escaped. */
void verdict_add_finding(text *out, const json_t *check);
/* A line for each check. */
void verdict_add_checks(text *out, const json_t *checks);
/* A line on what libllama made of a replay's figure, after `lead`; nothing if there was no replay to confirm. */
void verdict_add_confirmation(text *out, const char *lead, const json_t *confirmed);
