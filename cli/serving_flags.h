#pragma once

#include "command.h"

/* Fills a snug_serving: give it as a command's `more_flags`. */
extern const flag SERVING_FLAGS[];
