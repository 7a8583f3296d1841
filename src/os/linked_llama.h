/* llama.cpp's structs and enums change from build to build while its libraries keep their names. So the loader takes
 * any build, and any but the one that snug was compiled against may crash it or mislead it. */
#pragma once

#include "base/context.h"

/* Fails unless that very build is loaded, with a back end for this processor. */
bool linked_llama_check(snug_context *context);
