/* Tensors to try recipes on when there is no model: 100 layers of the usual kinds, and of those that the rules name. */
#pragma once

#include "format/recipe.h"

/* Their shapes fit every type, and their sizes mean nothing. */
model_tensor *recipe_stand_ins(pool *memory, const recipe *recipes, size_t recipe_count, size_t *count);

/* The plain text at the end of a regex, without a leading dot: "ffn_up.weight" for `blk\..*\.ffn_up\.weight$`. */
void recipe_literal_tail(const char *pattern, char tail[GGML_MAX_NAME]);
