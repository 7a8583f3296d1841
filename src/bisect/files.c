/* The files of a bisection: rounded copies of the reference, the repaired model and its recipe. */
#include "bisect/weights.h"

#include "base/size.h"
#include "base/text.h"
#include "format/recipe.h"
#include "rounding/rounding.h"

enum { WEIGHTS_AT_ONCE = 1 << 22 };

static bool holds(const rounded_copy *copy, size_t index) {
    return copy->holds && copy->holds[index];
}

/* A simulated candidate must run in libllama, so its copy is a whole model. */
static bool is_whole(const bisect_weights *weights, const rounded_copy *copy) {
    return copy == weights->copies && copy->simulated;
}

uint64_t bisect_weights_disk_bytes(const bisect_weights *weights) {
    uint64_t copies = 0, unrepaired = 0, parameters = 0;
    for (size_t i = 0; i < weights->reference->tensor_count; i++) {
        const model_tensor *tensor = &weights->reference->tensors[i];
        uint64_t largest =
            weights->candidate ? model_find_tensor(weights->candidate, tensor->name)->bytes : tensor->bytes;
        for (const rounded_copy *copy = weights->copies; copy < weights->copies + COPY_COUNT; copy++) {
            uint64_t bytes = holds(copy, i) ? model_tensor_bytes_as(tensor, &copy->type) : 0;
            copies += bytes || !is_whole(weights, copy) ? bytes : tensor->bytes;
            largest = MAX(largest, bytes);
        }
        const bisect_part *part = weights->part_of[i];
        unrepaired += part && part->layer < 0 ? MAX(largest, tensor->bytes) : largest;
        parameters += part ? part->parameters : 0;
    }
    uint64_t restored = SIMULATED_FLOAT_BYTES * MIN(parameters, weights->space.cap_parameters);
    return 2 * model_writer_header_bytes(&weights->layout) + copies + unrepaired + restored;
}

/* With no curvature: bisect has no calibration rows. */
static bool round_plainly(snug_context *context, const float *values, int64_t rows, int64_t columns, int type,
                          void *bytes) {
    feedback *over_columns = feedback_new(context, (curvature_side){.size = columns}, OVER_COLUMNS);
    feedback *over_rows = feedback_new(context, (curvature_side){.size = rows}, OVER_ROWS);
    bool ok = over_columns && over_rows &&
              round_matrix(context, &(rounding_problem){values, rows, columns, over_columns, over_rows, EFFORT_DEFAULT},
                           type, bytes);
    feedback_free(over_rows);
    feedback_free(over_columns);
    return ok;
}

static bool write_rounded(snug_context *context, const model_tensor *tensor, const rounded_copy *copy,
                          output_file *file) {
    pool memory = {.context = context};
    int64_t columns = tensor->shape[0], rows = model_tensor_rows(tensor),
            step = round_up(MAX(1, WEIGHTS_AT_ONCE / columns), copy->type.row_group);
    uint64_t row_bytes = tensor_type_row_bytes(&copy->type, columns);
    float *values = POOL_ARRAY(&memory, float, step *columns);
    void *bytes = copy->simulated ? values : pool_alloc(&memory, step, row_bytes);
    bool ok = !memory.failed;
    for (int64_t first = 0; ok && first < rows; first += step) {
        int64_t count = MIN(step, rows - first);
        ok = model_read_rows(context, tensor, first, count, values) &&
             (copy->simulated ? simulated_round(copy->simulated, values, count * columns) ||
                                    fail(context, "tensor %s holds weights beyond f16", tensor->name)
                              : round_plainly(context, values, count, columns, copy->type.id, bytes)) &&
             output_write(file, bytes, count * row_bytes);
    }
    pool_free(&memory);
    return ok;
}

static bool write_copy(const bisect_weights *weights, rounded_copy *copy, const char *folder) {
    snug_context *context = weights->memory->context;
    const model_file *reference = weights->reference;
    model_writer writer = {.memory = {.context = context}};
    if (is_whole(weights, copy))
        model_copy_keys(&writer, reference);
    for (size_t i = 0; i < reference->tensor_count; i++) {
        const model_tensor *tensor = &reference->tensors[i];
        if (holds(copy, i) || is_whole(weights, copy))
            model_add_tensor(&writer, tensor->name, holds(copy, i) ? copy->type.id : tensor->type.id,
                             tensor->dimensions, tensor->shape);
    }
    const char *phase =
        pool_format(weights->memory, "rounding to %s", copy->simulated ? copy->simulated->name : copy->type.name);
    bool ok =
        phase && output_open_scratch(context, folder, &copy->scratch) && model_write_header(&writer, &copy->scratch);
    for (size_t i = 0; ok && i < reference->tensor_count; i++) {
        const model_tensor *tensor = &reference->tensors[i];
        ok = context_progress(context, phase, (double)i / (double)reference->tensor_count) &&
             (holds(copy, i)
                  ? write_rounded(context, tensor, copy, &copy->scratch)
                  : !is_whole(weights, copy) || output_write_mapped(&copy->scratch, tensor->data, tensor->bytes)) &&
             model_write_padding(&copy->scratch);
    }
    model_writer_free(&writer);
    return ok && model_open(context, copy->scratch.partial_path, MODEL_WITH_DATA, &copy->file);
}

bool bisect_weights_round(bisect_weights *weights, const char *folder) {
    for (rounded_copy *copy = weights->copies; copy < weights->copies + COPY_COUNT; copy++)
        if (copy->holds && !write_copy(weights, copy, folder))
            return false;
    if (!weights->candidate)
        weights->candidate = &weights->copies[0].file;
    return true;
}

/* NULL where the tensor is the reference's or the candidate's own. */
static const rounded_copy *copy_behind(const bisect_weights *weights, const bisect_config *config, size_t index) {
    const bisect_part *part = weights->part_of[index];
    const rounded_copy *copy = NULL;
    if (!part && config->table_lowered)
        copy = &weights->copies[COPY_TABLES];
    else if (part && config->base != BASE_EXACT)
        copy = &weights->copies[bisect_restores(&weights->space, config, part) ? COPY_RESTORED : config->base];
    return copy && holds(copy, index) ? copy : NULL;
}

const model_tensor *bisect_tensor(const bisect_weights *weights, const bisect_config *config, size_t index) {
    const model_tensor *exact = &weights->reference->tensors[index];
    const bisect_part *part = weights->part_of[index];
    const rounded_copy *copy = copy_behind(weights, config, index);
    if (!copy && (!part || bisect_restores(&weights->space, config, part)))
        return exact;
    return model_find_tensor(copy ? &copy->file : weights->candidate, exact->name);
}

static void retype_layout(bisect_weights *weights, const bisect_config *config) {
    for (size_t i = 0; i < weights->reference->tensor_count; i++)
        model_retype_tensor(&weights->layout, i, bisect_tensor(weights, config, i)->type.id);
}

bool bisect_write_model(bisect_weights *weights, const bisect_config *config, output_file *file) {
    retype_layout(weights, config);
    size_t count = weights->reference->tensor_count;
    bool ok = output_resize(file, 0) && model_write_header(&weights->layout, file);
    for (size_t i = 0; ok && i < count; i++) {
        const model_tensor *tensor = bisect_tensor(weights, config, i);
        ok = context_progress(weights->memory->context, "writing the repair", (double)i / (double)count) &&
             output_write_mapped(file, tensor->data, tensor->bytes) && model_write_padding(file);
    }
    return ok;
}

const char *bisect_recipe(bisect_weights *weights, const bisect_config *config) {
    retype_layout(weights, config);
    const model_writer *layout = &weights->layout;
    if (!weights->copies[0].simulated)
        return recipe_write(weights->memory, layout->tensors, layout->tensor_count,
                            quantizer_for(layout->tensors, layout->tensor_count));
    text lines = {0};
    for (size_t i = 0; i < weights->reference->tensor_count; i++) {
        const rounded_copy *copy = copy_behind(weights, config, i);
        if (!weights->part_of[i] && !holds(&weights->copies[COPY_TABLES], i))
            continue;
        text_add_printable(&lines, weights->reference->tensors[i].name, 0);
        text_printf(&lines, "=%s\n", copy ? copy->simulated->name : "f16");
    }
    const char *kept = lines.failed ? fail_null_out_of_memory(weights->memory->context)
                                    : pool_string(weights->memory, lines.bytes, lines.length);
    text_free(&lines);
    return kept;
}
