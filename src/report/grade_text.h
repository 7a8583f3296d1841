/* A result's `grade` in words. Results of older releases have none. */
#pragma once

#include "report/render.h"

/* Why the file has its grade, and what size would do: whole sentences, not yet escaped. */
void grade_add_reasons(text *out, const json_t *grade);
/* What follows an answer's text: nothing if it stops. `side` is "reference" or "candidate". */
const char *grade_ending_remark(const json_t *exchange, const char *side);
/* For a terminal: the grade with its reasons, and then the answers. */
void text_add_grade(text *out, const json_t *grade);
