#pragma once

#include "command.h"

/* Fills a snug_serving: give it as a command's `more_flags`, after a heading for its first group. */
extern const flag SERVING_FLAGS[];
/* For a command that replays, in which --device is the common flag. */
#define SERVING_FLAGS_BUT_DEVICE (SERVING_FLAGS + 1)
