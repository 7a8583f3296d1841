/* The positions of largest divergence, with the text around them. */
#pragma once

#include "engine/tokenizer.h"
#include "measure/score.h"

/* [{row, domain, position, kld, context, next, reference_top, candidate_top, confidence, tokens: [{text, kld}]}], worst
 * first. Without `words`, tokens are spelled as their ids. NULL when memory is out. */
json_t *worst_positions(const tokenizer *words, const scores *scored);
