/* A recipe to hand to llama-quantize, with the command that applies it and whatever that program cannot reproduce. */
#pragma once

#include "base/result.h"
#include "format/recipe.h"

typedef struct {
    const model_tensor *tensors; /* with the types to reproduce */
    size_t count;
    quantizer dialect;
    const char *recipe_path; /* as the command names it; "recipe.txt" */
    const char *source_path; /* "SOURCE.gguf" */
    bool with_imatrix;       /* also where no type requires one */
    snug_optional file_type; /* the label in general.file_type, which would otherwise read Q8_0 */
    bool has_comments;       /* the file does, and llama-quantize takes none */
} recipe_export_request;

/* Sets `format`, `recipe`, `command` and `caveats` in `object`. */
bool recipe_export(snug_context *context, const recipe_export_request *request, json_t *object);
/* Sends the command and the caveats of such an object out as notes. */
void recipe_export_notes(snug_context *context, const json_t *object);
