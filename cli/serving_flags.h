#pragma once

#include "command.h"

/* Fills a snug_serving: give it as a command's `more_flags`, after a heading for its first group. */
extern const flag SERVING_FLAGS[];
/* For a command that replays, in which --device is the common flag. */
#define SERVING_FLAGS_BUT_DEVICE (SERVING_FLAGS + 1)

/* One of llama-server's flags that snug has no use for. */
typedef enum {
    SERVER_FLAG_UNKNOWN,
    SERVER_FLAG_PASSED,  /* it changes no buffer, and goes into the printed command */
    SERVER_FLAG_DROPPED, /* the printed command settles the matter */
    SERVER_FLAG_UNSIZED, /* it changes memory in a way that snug cannot size */
} server_flag_fate;

server_flag_fate server_flag_find(const char *name, bool *takes_value);
