/* Headers that libllama accepts and then crashes on, where no error can be caught: in a division, on another thread, or
 * past the end of an array. Private to this folder. */
#pragma once

#include "base/context.h"

bool screen_model(snug_context *context, const char *path);
