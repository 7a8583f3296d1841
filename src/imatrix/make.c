/* snug imatrix make */
#include "base/input_watch.h"
#include "base/output.h"
#include "base/size.h"
#include "base/text.h"
#include "device/device.h"
#include "imatrix/collect.h"
#include "imatrix/output.h"
#include "panel/built_in.h"
#include "panel/panel.h"
#include "panel/vocabulary_sweep.h"
#include "source/source.h"

#include <libgen.h>
#include <string.h>

enum { BUILT_IN_TOKENS = 32768 };

static bool check_output(pool *memory, const char *output, const model_file *model, const panel *calibration) {
    snug_strings inputs = panel_input_paths(memory, calibration, (snug_strings){model->paths, model->part_count});
    return !memory->failed && output_check(memory->context, output, inputs, imatrix_collected_bytes(model));
}

/* The names end up in published models, so they need --passages, and go without their folders. */
static bool name_datasets(imatrix *matrix, const snug_imatrix_make_options *options) {
    static const char built_in[] = "snug's calibration text", sweep[] = "vocabulary sweep";
    bool ok = options->calibration.count || imatrix_add_dataset(matrix, built_in, strlen(built_in));
    for (size_t i = 0; ok && i < options->calibration.count; i++) {
        char *path = pool_format(&matrix->memory, "%s", options->calibration.items[i]);
        const char *name = !matrix->memory.context->settings.passages ? "PRIVATE" : path ? basename(path) : NULL;
        name = panel_source_is_built_in(options->calibration.items[i]) ? built_in : name;
        ok = name && imatrix_add_dataset(matrix, name, strlen(name));
    }
    return ok && (!options->vocabulary_sweep || imatrix_add_dataset(matrix, sweep, strlen(sweep)));
}

/* Returns the tokens. */
static int64_t count_chunks(imatrix *matrix, const token_row *rows, size_t count) {
    int64_t tokens = 0;
    for (size_t i = 0; i < count; i++)
        tokens += rows[i].length;
    matrix->chunk_count = divide_up(tokens, matrix->chunk_size);
    return tokens;
}

/* Under a name of its own, so that no script takes it for the whole. Always false. */
static bool keep_rows_before(imatrix *matrix, imatrix_setback setback, const char *output, imatrix_format format) {
    snug_context *context = matrix->memory.context;
    size_t stem = MIN(string_stem_length(output, ".gguf"), string_stem_length(output, ".dat"));
    const char *path = pool_format(&matrix->memory, "%.*s-partial%s", (int)stem, output, output + stem);
    for (int number = 2; path && file_exists(path); number++)
        path = pool_format(&matrix->memory, "%.*s-partial-%d%s", (int)stem, output, number, output + stem);
    if (!path || !imatrix_save(matrix, path, format))
        return fail_within(context, "%s", setback.cause);
    return fail_as(context, ERROR_NOT_FINITE, "%s; %s holds the matrix of the rows before row %zu", setback.cause, path,
                   setback.row);
}

static bool collect(imatrix *matrix, const model_file *model, const panel *calibration,
                    const snug_imatrix_make_options *options, imatrix_format format, json_t *result) {
    snug_context *context = matrix->memory.context;
    token_row *rows = calibration->rows;
    size_t count = calibration->count;
    int64_t longest = MAX(longest_of_rows(rows, count), 1);
    if (options->vocabulary_sweep &&
        !vocabulary_sweep_append(&matrix->memory, model, options->row_length, &rows, &count))
        return false;
    matrix->chunk_size = longest;
    int64_t tokens = count_chunks(matrix, rows, count);
    imatrix_setback setback;
    bool ok = result_set(context, result, "settings",
                         json_pack("{s:I, s:I, s:b, s:b}", "tokens", (json_int_t)calibration->tokens, "row_length",
                                   (json_int_t)longest, "vocabulary_sweep", options->vocabulary_sweep, "process_output",
                                   options->process_output)) &&
              result_set(context, result, "panel", panel_summary(context, calibration)) &&
              result_set(context, result, "tokens", json_integer(tokens)) && name_datasets(matrix, options) &&
              imatrix_collect(model, rows, count, options->process_output, matrix, &setback);
    if (!ok || !setback.cause)
        return ok;
    count_chunks(matrix, rows, setback.row);
    return keep_rows_before(matrix, setback, options->output, format);
}

snug_result *snug_imatrix_make(snug_context *context, const snug_imatrix_make_options *options) {
    BEGIN_COMMAND(context);
    if (!options->model)
        return fail_null(context, "imatrix make needs a model");
    panel_request request = {
        .sources = options->calibration,
        .built_in = BUILT_IN_CALIBRATION,
        .row_length = options->row_length,
        .pack = true,
        .max_tokens = options->tokens || !built_in_is_all_of(options->calibration) ? options->tokens : BUILT_IN_TOKENS};
    json_t *result = result_new(context, "snug.imatrix_make/1");
    imatrix matrix = {.memory = {.context = context}, .path = options->model};
    imatrix_format format = IMATRIX_GGUF;
    model_file model = {0};
    panel calibration = {0};
    bool ok = result && imatrix_choose_format(context, options->format, options->output, &format) &&
              output_check(context, options->output, (snug_strings){&options->model, 1}, 0) &&
              source_open(context, options->model, MODEL_WITH_DATA, &model) &&
              panel_make(context, &model, &request, &calibration) &&
              check_output(&matrix.memory, options->output, &model, &calibration) &&
              model_add_inputs(context, &model, "model", result) &&
              panel_add_inputs(context, &calibration, "calibration", result) &&
              collect(&matrix, &model, &calibration, options, format, result) && device_record(context, result) &&
              imatrix_publish(&matrix, options->output, format, result);
    ok = inputs_held(context, ok);
    panel_free(&calibration);
    model_close(&model);
    imatrix_free(&matrix);
    return result_finish(result, ok);
}
