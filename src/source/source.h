/* A model as users name it: any part of a GGUF, a folder of safetensors, or a name on the hub (hub/name.h). */
#pragma once

#include "format/model_file.h"

/* Downloads and converts into snug's cache where that is needed; model->paths then name the cached GGUF. With
 * MODEL_HEADER_ONLY no weight is downloaded or converted. Call model_close whatever the outcome. */
bool source_open(snug_context *context, const char *source, model_extent extent, model_file *model);
/* The same, where a capture will do too. */
bool source_open_or_capture(snug_context *context, const char *source, model_extent extent, model_file *model);
/* With its weights, for a command whose --work may stand in for a read-only cache. */
bool source_open_with_work(snug_context *context, const char *source, const char *work, model_file *model);

/* Where a source's GGUF is, and what it was made from. */
typedef struct {
    const char *path;
    bool is_cached;
    bool is_header; /* `path` holds only headers; the weights are on the hub or in the checkpoint */
    /* NULL unless it is on the hub. A checkpoint has no `file`. */
    const char *repository, *revision, *commit, *file;
} source_gguf;

/* The two halves of source_open_or_capture. `work` may be NULL. */
bool source_find(pool *memory, const char *source, model_extent extent, const char *work, source_gguf *found);
bool source_open_found(snug_context *context, const source_gguf *found, model_extent extent, model_file *model);
bool source_refuse_capture(snug_context *context, const char *source, const model_file *model);

/* Fetches a projector or a draft that is named on the hub, and puts its path in place of the name. The projector
 * "auto" is the one that lies beside `model` there. */
bool source_fetch_companions(pool *memory, const char *model, const char *work, snug_serving *serving);

/* For an argument that may also be another kind of file: whether it reads as a hub name, and not as a mistyped path. */
bool source_is_on_hub(pool *memory, const char *source);
/* OWNER/NAME, or NULL if the source is not on the hub. */
const char *source_repository(pool *memory, const char *source);

/* For default file names: "SmolLM2-135M-Instruct", without folder, owner, revision, part number or a type such as
 * -BF16. Never empty, and safe as a file name. NULL only when memory is out. */
char *source_short_name(pool *memory, const char *source);
