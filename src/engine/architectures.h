/* Which architectures the linked libllama has. */
#pragma once

#include "base/context.h"

/* `name` is a value of general.architecture. */
bool engine_has_architecture(snug_context *context, const char *name, bool *has);
