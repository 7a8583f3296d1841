/* The last stage of a comparison: each candidate's `grade`. */
#pragma once

#include "compare/comparison.h"

/* Closes the sides' logits first, to make room. `candidates` is the result's array. Only the leader calls it. */
bool comparison_grade(comparison *open, snug_optional answers, const scores *scored, json_t *candidates);
