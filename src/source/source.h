/* A model as users name it: any part of a GGUF, a folder of safetensors, or OWNER/NAME[@REVISION] on the hub. */
#pragma once

#include "format/model_file.h"

/* Downloads and converts into snug's cache where that is needed; model->paths then name the cached GGUF. Call
 * model_close whatever the outcome. */
bool source_open(snug_context *context, const char *source, model_extent extent, model_file *model);

/* The same, where a capture will do too. */
bool source_open_or_capture(snug_context *context, const char *source, model_extent extent, model_file *model);
/* For commands about the very file that llama-server would load: a checkpoint or a hub name is refused. */
bool source_open_gguf(snug_context *context, const char *path, model_extent extent, model_file *model);

/* For default file names: "SmolLM2-135M-Instruct", without folder, owner, revision, part number or a type such as
 * -BF16. Never empty, and safe as a file name. NULL only when memory is out. */
char *source_short_name(pool *memory, const char *source);

typedef struct {
    const char *folder; /* of the checkpoint; NULL if the source is a GGUF */
    const char *commit; /* NULL unless it came from the hub */
} source_place;

/* The first half of source_open: it downloads, but does not convert. `destination` is the folder that will need room
 * for the GGUF; NULL means the cache. */
bool source_find(pool *memory, const char *source, const char *destination, source_place *place);
