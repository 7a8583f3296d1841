/* snug recipe diff: the tensors whose types differ between two GGUFs, two recipes, or one of each. */
#include "base/result.h"
#include "recipe/apply.h"
#include "recipe/stand_ins.h"
#include "source/source.h"

#include <stdlib.h>
#include <string.h>

enum { SIDES = 2 };
static const char *const ROLES[SIDES] = {"first", "second"};

typedef struct {
    pool memory;
    json_t *result;
    model_file files[SIDES], named_model;
    recipe recipes[SIDES];
    model_tensor *tensors[SIDES]; /* sorted by name */
    size_t counts[SIDES];
    bool has_sizes; /* false on stand-ins */
} comparison;

static bool open_side(comparison *both, int side, const char *source) {
    snug_context *context = both->memory.context;
    if (model_has_magic(source) || file_is_folder(source) || source_is_on_hub(&both->memory, source))
        return source_open(context, source, MODEL_HEADER_ONLY, &both->files[side]) &&
               model_add_header_input(context, &both->files[side], ROLES[side], both->result);
    return recipe_load(context, source, &both->recipes[side]) &&
           recipe_add_input(&both->recipes[side], ROLES[side], both->result);
}

static int compare_names(const void *a, const void *b) {
    return strverscmp(((const model_tensor *)a)->name, ((const model_tensor *)b)->name);
}

static bool resolve_types(comparison *both, const tensor_type *base) {
    const model_file *model =
        both->named_model.part_count ? &both->named_model : &both->files[!both->files[0].part_count];
    size_t count = model->tensor_count;
    both->has_sizes = model->part_count;
    const model_tensor *tensors =
        both->has_sizes ? model->tensors : recipe_stand_ins(&both->memory, both->recipes, SIDES, &count);
    for (int side = 0; side < SIDES && (tensors || both->has_sizes); side++) {
        const model_file *file = &both->files[side];
        applied_recipe applied = {.count = file->tensor_count};
        if (file->part_count)
            applied.written = pool_copy(&both->memory, file->tensors, file->tensor_count * sizeof *file->tensors);
        else if (!recipe_apply(&both->memory, &both->recipes[side], base, tensors, count, &applied))
            return false;
        if (!applied.written)
            return false;
        if (both->has_sizes && applied.stops_at)
            return fail(both->memory.context,
                        "the %s recipe makes no file: llama-quantize stops at %s; snug recipe check says why",
                        ROLES[side], applied.stops_at->name);
        qsort(applied.written, applied.count, sizeof *applied.written, compare_names);
        both->tensors[side] = applied.written;
        both->counts[side] = applied.count;
    }
    return both->tensors[1];
}

/* One of the tensors may be NULL. */
static json_t *describe_change(const comparison *both, const char *name, const model_tensor *first,
                               const model_tensor *second) {
    int64_t change = (int64_t)(second ? second->bytes : 0) - (int64_t)(first ? first->bytes : 0);
    return json_pack("{s:o, s:s?, s:s?, s:o}", "name", result_text(name), "first", first ? first->type.name : NULL,
                     "second", second ? second->type.name : NULL, "bytes",
                     both->has_sizes ? json_integer(change) : json_null());
}

static bool list_changes(const comparison *both) {
    snug_context *context = both->memory.context;
    json_t *changes = json_array();
    if (!result_set(context, both->result, "changes", changes))
        return false;
    int64_t same = 0;
    for (size_t a = 0, b = 0; a < both->counts[0] || b < both->counts[1];) {
        int order = a == both->counts[0]   ? 1
                    : b == both->counts[1] ? -1
                                           : compare_names(&both->tensors[0][a], &both->tensors[1][b]);
        const char *name = order <= 0 ? both->tensors[0][a].name : both->tensors[1][b].name;
        const model_tensor *first = order <= 0 ? &both->tensors[0][a++] : NULL,
                           *second = order >= 0 ? &both->tensors[1][b++] : NULL;
        if (first && second && memcmp(first->shape, second->shape, sizeof first->shape) != 0)
            return fail(context, "the two are of different models: %s has another shape in each", first->name);
        if (first && second && first->type.id == second->type.id)
            same++;
        else if (!result_append(context, changes, describe_change(both, name, first, second)))
            return false;
    }
    return result_set(context, both->result, "same", json_integer(same)) &&
           result_set(context, both->result, "stand_ins", json_boolean(!both->has_sizes));
}

static bool add_totals(const comparison *both, int side) {
    uint64_t bytes = 0, weights = 0;
    for (size_t i = 0; i < both->counts[side]; i++) {
        const model_tensor *tensor = &both->tensors[side][i];
        bytes += tensor->bytes;
        weights += model_tensor_weights(tensor);
    }
    return !both->has_sizes || result_set(both->memory.context, both->result, ROLES[side],
                                          json_pack("{s:I, s:o}", "tensor_bytes", (json_int_t)bytes, "bits_per_weight",
                                                    result_real(8.0 * (double)bytes / (double)weights)));
}

snug_result *snug_recipe_diff(snug_context *context, const snug_recipe_diff_options *options) {
    BEGIN_COMMAND(context);
    if (!options->first || !options->second)
        return fail_null(context, "recipe diff needs two GGUFs or recipes");
    comparison both = {.memory = {.context = context}, .result = result_new(context, "snug.recipe_diff/1")};
    tensor_type base;
    bool ok = both.result && recipe_parse_base(context, options->base, &base) &&
              result_set(context, both.result, "settings.base", json_string(base.name)) &&
              open_side(&both, 0, options->first) && open_side(&both, 1, options->second) &&
              (!options->model || (source_open(context, options->model, MODEL_HEADER_ONLY, &both.named_model) &&
                                   model_add_header_input(context, &both.named_model, "model", both.result))) &&
              resolve_types(&both, &base) && list_changes(&both) && add_totals(&both, 0) && add_totals(&both, 1);
    for (int side = 0; side < SIDES; side++) {
        model_close(&both.files[side]);
        recipe_free(&both.recipes[side]);
    }
    model_close(&both.named_model);
    pool_free(&both.memory);
    return result_finish(both.result, ok);
}
