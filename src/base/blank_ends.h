/* Trimming white space from bytes that need not end in a zero. */
#pragma once

#include <ctype.h>
#include <stddef.h>

/* Shortens `*length`, and gives the new start. */
static inline const char *without_blank_ends(const char *start, size_t *length) {
    for (; *length && isspace((unsigned char)*start); --*length)
        start++;
    while (*length && isspace((unsigned char)start[*length - 1]))
        --*length;
    return start;
}
