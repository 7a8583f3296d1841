/* Results as text for a terminal. text/NAME.c defines `const text_renderer NAME_text` for the schema "snug.NAME/1".
 * Strings from a result go through text_add_printable. */
#pragma once

#include "base/result.h"
#include "base/text.h"

typedef void (*text_renderer)(text *out, const json_t *result);

typedef struct {
    const char *schema_prefix;
    const text_renderer *render;
} renderer_entry;

/* Written by the build; ends with NULLs. */
extern const renderer_entry RENDERERS[];

/* "Wrote PATH", for the path at `key`. */
void text_add_written(text *out, const json_t *object, const char *key, const char *after);
