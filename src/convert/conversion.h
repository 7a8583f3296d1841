/* A checkpoint as a GGUF. Opening does all the checks that need no pass over the weights. */
#pragma once

#include "convert/weights/weights.h"

/* Raise it when the same checkpoint would give other bytes, so that cached conversions are made again. */
enum { CONVERSION_VERSION = 2 };

typedef struct {
    checkpoint source;
    architecture model;
    model_writer writer;
    tensor_origin *origins;
} conversion;

/* Whether the small files describe a model that snug converts. The weights need not be there yet. */
bool conversion_is_possible(snug_context *context, const char *folder);

/* `name` becomes general.name. Call conversion_close whatever the outcome. */
bool conversion_open(snug_context *context, const char *folder, const char *name, conversion *job);
/* The same for an adapter whose base lies in the folder `base`, wherever it says that it lies. */
bool conversion_open_on(snug_context *context, const char *folder, const char *base, const char *name, conversion *job);
bool conversion_write(const conversion *job, const char *path);
void conversion_close(conversion *job);
