/* A growing string of bytes, and what keeps strangers' text harmless. Start with `text out = {0}`. */
#pragma once

#include "base/context.h"

typedef struct {
    char *bytes; /* ends in a zero once anything is added */
    size_t length, capacity;
    bool failed; /* memory ran out; later additions do nothing */
} text;

void text_add(text *out, const void *bytes, size_t length);
void text_printf(text *out, const char *format, ...) PRINTF_LIKE(2);
/* One line for a terminal or a table: control characters and broken UTF-8 are spelled as escapes. Padded with spaces
 * to `width` characters. NULL counts as empty. */
void text_add_printable(text *out, const char *string, int width);
/* One word of a POSIX shell command, quoted where it needs to be. */
void text_add_shell_word(text *out, const char *word);
/* Hands the string to the caller, who frees it. NULL if memory ran out. */
char *text_finish(text *out);
void text_free(text *out);

bool string_ends_with(const char *string, const char *ending);
/* The length without `ending`, if the string has it after something else. */
size_t string_stem_length(const char *string, const char *ending);
/* 3 if the string starts with UTF-8's mark, and otherwise 0. */
size_t byte_order_mark_length(const char *string);
/* Past white space and byte-order marks: files that were joined keep one at each seam. */
const char *string_skip_blanks(const char *string);

/* Replaces control characters and broken UTF-8 with '?' in place. */
void text_make_printable(char *string);
/* The length of the valid UTF-8 character at `bytes`, or 0. */
size_t utf8_character_length(const char *bytes, size_t available);
