/* SmolLM2-135M-Instruct for tests in tests/real. Each file is made once, in BUILD_FOLDER/models, and is not to be
 * changed. The first call downloads the model. */
#pragma once

#include "support/support.h"

#define REAL_MODEL_NAME "HuggingFaceTB/SmolLM2-135M-Instruct"
/* As XDG_CACHE_HOME, it lets a command take REAL_MODEL_NAME without another download. */
#define REAL_MODEL_CACHE BUILD_FOLDER "/models/cache"

/* The path of its BF16 GGUF. */
const char *real_model_path(fixture *test);
/* The path of what llama-quantize makes of it, without an imatrix, for a preset such as "Q4_K_M". */
const char *real_model_preset(fixture *test, const char *preset);
