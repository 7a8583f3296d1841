/* From a source's name to its files. */
#pragma once

#include "source/checkpoints.h"
#include "source/source.h"

typedef struct {
    const char *source;
    model_extent extent;
    const char *work;
    /* If given, a checkpoint is not converted: the caller will write its GGUF into this folder. */
    const char *destination;
    /* If given, the source names a projector for the model's file of this name, which may be empty. */
    const char *projector_for;
} source_request;

typedef struct {
    source_gguf gguf; /* without a path where the caller is to convert `checkpoint` */
    named_checkpoint checkpoint;
    hub_repository hub;
    hub_files downloaded; /* a GGUF's parts, unless the stores had them all before */
    cache_lock lock;
} source_place;

/* Call source_place_close whatever the outcome. The paths outlast it. */
bool source_place_open(pool *memory, const source_request *request, source_place *place);
void source_place_close(source_place *place);
