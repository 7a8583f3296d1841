/* A Modelfile, from which Ollama imports a GGUF. */
#pragma once

#include "ledger/budget.h"

/* Beside the GGUF: model.Modelfile for model.gguf. Fails for a name that Ollama would misread. */
const char *modelfile_path(pool *memory, const char *model_path);
/* `machine` may be NULL. With one, it has those of the plan's settings that Ollama takes. */
const char *modelfile_text(pool *memory, const char *model_path, const machine_budget *machine);
