/* What llama-quantize makes of a recipe: each tensor's type, and the size of the file. */
#pragma once

#include "format/recipe.h"

typedef struct {
    const model_tensor *source;
    model_tensor *written;        /* the same tensors with their new types and bytes */
    const recipe_rule **taken_by; /* NULL where no rule matches */
    size_t count;
    const model_tensor *stops_at; /* the first that the tool cannot write; there is then no file, and no size */
} applied_recipe;

/* "tensor-type" or "custom-q". NULL leaves `dialect` as it is. */
bool recipe_parse_format(snug_context *context, const char *name, quantizer *dialect);
const char *recipe_format_name(quantizer dialect);
/* NULL means Q8_0, the one preset that gives every tensor the same type. */
bool recipe_parse_base(snug_context *context, const char *name, tensor_type *base);

bool recipe_apply(pool *memory, const recipe *rules, const tensor_type *base, const model_tensor *tensors, size_t count,
                  applied_recipe *out);
/* What the tool writes for a tensor that it does not skip, where `rule` asks for its type; -1 where it stops. */
int recipe_written_type(quantizer dialect, const recipe_rule *rule, const model_tensor *tensor);
/* Its rows are looked up, so they cannot be interleaved. */
/* With the model's keys and the two that the tool always sets. */
bool recipe_file_bytes(snug_context *context, const model_file *model, const applied_recipe *applied, uint64_t *bytes);
