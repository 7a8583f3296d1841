/* Many tensors in a few words. */
#pragma once

#include "report/render.h"

/* An array of names as "output; attn_k, attn_q 0-3,7": kinds, with the layers that they share. Ends the line. */
void text_add_tensor_names(text *out, const json_t *names);
/* A rising array of integers as "0-3,7". */
void text_add_ranges(text *out, const json_t *numbers);
