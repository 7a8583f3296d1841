/* Where the llama-server lies that came with the linked libllama. */
#pragma once

#include "base/pool.h"

/* A bare name, for the PATH, if it is not beside the library. */
const char *engine_server_program(pool *memory);
