/* Bringing models in, and looking inside them. A source is any part of a GGUF, a checkpoint's folder, or
 * a name on the hub: OWNER/NAME, OWNER/NAME:TYPE or OWNER/NAME/FILE.gguf, each with an optional @REVISION. */
#ifndef SNUG_IMPORT_H
#define SNUG_IMPORT_H

#include "core.h"

typedef struct {
    const char *source;
    const char *output; /* NULL: NAME-TYPE.gguf in the working folder */
} snug_import_options;

/* Writes the source as one GGUF, with no weight changed. */
snug_result *snug_import(snug_context *context, const snug_import_options *options);

typedef struct {
    const char *source;
    bool hash; /* fill `inputs` with each part's SHA-256, which reads the whole model and not just its header */
} snug_inspect_options;

/* Lists tensors, types, bytes and bits per weight. */
snug_result *snug_inspect(snug_context *context, const snug_inspect_options *options);

#endif
