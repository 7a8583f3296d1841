/* All that llama-server needs of a model in order to apply its chat templates. */
#pragma once

#include "base/output.h"
#include "engine/tokenizer.h"

/* A model of about 16 kB, all zeros, with the templates and the BOS and EOS of `words`. */
bool template_model_write(const tokenizer *words, bool with_templates, output_file *file);
