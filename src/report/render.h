/* Results as text for a terminal. text/NAME.c defines `const text_renderer NAME_text` for the schema "snug.NAME/1".
 * Strings from a result go through text_add_printable. */
#pragma once

#include "base/result.h"
#include "base/size.h"
#include "base/text.h"

typedef void (*text_renderer)(text *out, const json_t *result);

typedef struct {
    const char *schema_prefix;
    const text_renderer *render;
} renderer_entry;

/* Written by the build; ends with NULLs. */
extern const renderer_entry RENDERERS[];

/* A stranger's string, made printable, between two of snug's own. */
void text_add_between(text *out, const char *before, const char *string, const char *after);
/* The same for the string at `key`. */
void text_add_field(text *out, const char *before, const json_t *object, const char *key, const char *after);
/* The same for each string of an array. */
void text_add_each(text *out, const char *before, const json_t *strings, const char *after);
/* Those strings with commas between them, after `lead` if there are any. */
void text_add_list(text *out, const char *lead, const json_t *strings, size_t most);
/* The bytes at `key`. */
size_label size_at(const json_t *object, const char *key);

/* What the results of the panel commands share. */
void panel_text_summary(text *out, const json_t *result);
/* The same, and where it was written. */
void panel_text_written(text *out, const json_t *result);

/* Of an importance matrix: what was written, and the experts that lack data. */
void text_add_written_imatrix(text *out, const json_t *result);
void text_add_imatrix_summary(text *out, const json_t *result);
void text_add_idle_experts(text *out, const json_t *result, size_t most_lines);
