/* snug recipe show */
#include "base/output.h"
#include "recipe/apply.h"
#include "recipe/export.h"
#include "source/source.h"

#include <string.h>

static bool show(snug_context *context, const model_file *model, const snug_recipe_show_options *options,
                 json_t *result) {
    int64_t file_type = model_integer(model, "general.file_type", -1);
    recipe_export_request request = {.tensors = model->tensors,
                                     .count = model->tensor_count,
                                     .dialect = quantizer_for(model->tensors, model->tensor_count),
                                     .recipe_path = options->output,
                                     .with_imatrix = model_find_entry(model, "quantize.imatrix.file"),
                                     .file_type = {file_type >= 0, file_type}};
    if (!recipe_parse_format(context, options->format, &request.dialect) || !recipe_export(context, &request, result) ||
        !model_add_header_input(context, model, "model", result) ||
        !result_set(context, result, "settings.format", json_string(recipe_format_name(request.dialect))) ||
        !result_set(context, result, "output", result_text(options->output)))
        return false;
    const char *rules = snug_result_string(result, "recipe");
    if (!*rules)
        return fail(context, "%s has no weight matrices, and so no recipe", options->model);
    if (options->output &&
        !(output_check(context, options->output, (snug_strings){model->paths, model->part_count}, strlen(rules)) &&
          output_save(context, options->output, rules, strlen(rules))))
        return false;
    recipe_export_notes(context, result);
    return true;
}

snug_result *snug_recipe_show(snug_context *context, const snug_recipe_show_options *options) {
    BEGIN_COMMAND(context);
    if (!options->model)
        return fail_null(context, "recipe show needs a GGUF");
    json_t *result = result_new(context, "snug.recipe_show/1");
    model_file model = {0};
    bool ok = result && source_open(context, options->model, MODEL_HEADER_ONLY, &model) &&
              show(context, &model, options, result);
    model_close(&model);
    return result_finish(result, ok);
}
