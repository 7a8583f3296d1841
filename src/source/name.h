/* What can be told of a source from the way the user named it. */
#pragma once

#include "hub/name.h"

/* That of a GGUF or of safetensors. */
bool source_has_file_extension(const char *source);
/* False for a path that exists. A missing GGUF in a folder that exists is a mistyped path, and is not sent anywhere. */
bool source_read_hub_name(pool *memory, const char *source, hub_name *name);
