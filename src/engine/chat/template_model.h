/* All that llama-server needs of a model in order to apply its chat templates. */
#pragma once

#include "base/output.h"
#include "engine/tokenizer.h"

/* Texts that the model can be made to say, each as one token. */
typedef struct {
    snug_strings texts; /* a NULL or empty one gets no token */
    int32_t *tokens;    /* is filled in */
} template_sayings;

/* In bytes, which are its tokens, if it has sayings. */
#define TEMPLATE_MODEL_CONTEXT 262144

/* A model of about 16 kB, all zeros, with the templates and the BOS and EOS of `words`. */
bool template_model_write(const tokenizer *words, bool with_templates, template_sayings sayings, output_file *file);
