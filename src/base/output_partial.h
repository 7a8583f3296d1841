/* Where the bytes of an output lie until its commit. */
#pragma once

#include "base/pool.h"

char *output_partial_path(pool *memory, const char *path);
