/* Whether the linked llama.cpp can run a checkpoint's family. */
#pragma once

#include "convert/checkpoint.h"

/* Every build that snug links runs the families that snug converts itself. */
bool require_runnable(const checkpoint *source);
