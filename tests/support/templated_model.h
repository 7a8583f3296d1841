/* The header of a tiny model, with a chat template of the test's own. */
#pragma once

#include "support.h"

/* `template` may be NULL, for a model that has none. */
void templated_model_write(fixture *test, const char *path, const char *template);
