#include "release/preset_file.h"

#include "base/parallel.h"
#include "base/size.h"
#include "format/model_writer.h"

#include <string.h>

enum { LONGEST_RECORDED = 127, WEIGHTS_IN_A_PIECE = 1 << 21, WEIGHTS_IN_A_TASK = 1 << 14 };

imatrix_record imatrix_record_of(const imatrix *matrix, const char *file) {
    return (imatrix_record){file, matrix->dataset_count ? matrix->datasets[0] : NULL, (uint32_t)matrix->count,
                            (uint32_t)matrix->chunk_count};
}

static void remove_key(model_writer *header, const char *key) {
    size_t kept = 0;
    for (size_t i = 0; i < header->entry_count; i++)
        if (strcmp(header->entries[i].key, key) != 0)
            header->entries[kept++] = header->entries[i];
    header->entry_count = kept;
}

/* ggml moves a key that it sets to the end. */
static void append_number(model_writer *header, const char *key, uint32_t value) {
    remove_key(header, key);
    model_set_u32(header, key, value);
}

static void append_string(model_writer *header, const char *key, const char *value) {
    const char *cut = pool_string(&header->memory, value, strnlen(value, LONGEST_RECORDED));
    remove_key(header, key);
    if (cut)
        model_set_string(header, key, cut);
}

/* Check `memory.failed`, and free it. */
static model_writer header_of(snug_context *context, const preset_file *self, imatrix_record record) {
    static const char *const SPLIT_KEYS[] = {"split.no", "split.count", "split.tensors.count"};
    model_writer header = {.memory = {.context = context}};
    for (size_t i = 0; i < self->model->entry_count; i++)
        model_set_entry(&header, &self->model->entries[i]);
    for (size_t i = 0; i < COUNT_OF(SPLIT_KEYS); i++)
        remove_key(&header, SPLIT_KEYS[i]);
    append_number(&header, "general.quantization_version", GGML_QNT_VERSION);
    append_number(&header, "general.file_type", self->kind->file_type);
    append_string(&header, "quantize.imatrix.file", record.file);
    if (record.dataset)
        append_string(&header, "quantize.imatrix.dataset", record.dataset);
    append_number(&header, "quantize.imatrix.entries_count", record.entries);
    if (record.chunks)
        append_number(&header, "quantize.imatrix.chunks_count", record.chunks);
    for (const quantized_tensor *at = self->tensors; at < self->tensors + self->model->tensor_count; at++) {
        int dimensions = GGML_MAX_DIMS;
        while (dimensions > 1 && at->source->shape[dimensions - 1] <= 1)
            dimensions--;
        model_add_tensor(&header, at->source->name, at->type, dimensions, at->source->shape);
    }
    return header;
}

bool preset_file_plan(pool *memory, const model_file *model, const preset *kind, imatrix_record record,
                      preset_file *out) {
    *out = (preset_file){kind, model, .tensors = engine_preset_types(memory, model, kind->file_type)};
    if (!out->tensors)
        return fail_within(memory->context, "%s", kind->name);
    model_writer header = header_of(memory->context, out, record);
    bool ok = !header.memory.failed;
    out->bytes = model_writer_file_bytes(&header);
    model_writer_free(&header);
    return ok;
}

static const float *importance_of(const imatrix *matrix, const model_tensor *tensor) {
    const imatrix_entry *entry = imatrix_find(matrix, tensor->name);
    return entry && entry->columns * entry->matrices == tensor->shape[0] * tensor->shape[2] ? entry->means : NULL;
}

const model_tensor *preset_file_obstacle(const preset_file *self, const imatrix *matrix) {
    for (const quantized_tensor *at = self->tensors; at < self->tensors + self->model->tensor_count; at++)
        if (at->type != at->source->type.id && engine_needs_importance(at->type) && !importance_of(matrix, at->source))
            return at->source;
    return NULL;
}

/* One type that some of the files want for a tensor. */
typedef struct {
    int type;
    uint64_t row_bytes;
    uint8_t *bytes; /* of a piece */
} form;

/* Some rows of one matrix, on their way into every form. */
typedef struct {
    snug_context *context;
    form *forms;
    size_t form_count;
    int64_t columns, rows, rows_in_a_task;
    float *values;
    const float *importance;
} piece;

static const form *form_of(const piece *self, int type) {
    for (size_t i = 0; i < self->form_count; i++)
        if (self->forms[i].type == type)
            return &self->forms[i];
    return NULL;
}

static bool quantize_some_rows(void *user, int64_t index, int worker) {
    (void)worker;
    const piece *self = user;
    int64_t first = index * self->rows_in_a_task, rows = MIN(self->rows_in_a_task, self->rows - first);
    bool ok = true;
    for (const form *as = self->forms; ok && as < self->forms + self->form_count; as++)
        ok = engine_quantize_rows(self->context, as->type, self->values + first * self->columns, rows, self->columns,
                                  self->importance, as->bytes + first * as->row_bytes);
    return ok;
}

typedef struct {
    const preset_file *const *presets;
    output_file *const *files;
    size_t count;
    const imatrix *matrix;
    double weights_done, weights;
} pass;

static bool write_forms(pass *self, size_t index, piece *part, int64_t most_rows) {
    const model_tensor *source = self->presets[0]->tensors[index].source;
    const float *importance = importance_of(self->matrix, source);
    int64_t rows = source->shape[1];
    bool ok = true;
    for (int64_t row = 0; ok && row < model_tensor_rows(source); row += part->rows) {
        part->rows = MIN(most_rows, rows - row % rows);
        part->importance = importance ? importance + row / rows % source->shape[2] * part->columns : NULL;
        ok = model_read_rows(part->context, source, row, part->rows, part->values) &&
             parallel_for(part->context, divide_up(part->rows, part->rows_in_a_task), quantize_some_rows, part);
        for (size_t i = 0; ok && i < self->count; i++) {
            const form *as = form_of(part, self->presets[i]->tensors[index].type);
            ok = !as || output_write(self->files[i], as->bytes, part->rows * as->row_bytes);
        }
        self->weights_done += (double)(part->rows * part->columns);
        ok = ok && context_progress(part->context, "quantizing the presets", self->weights_done / self->weights);
    }
    return ok;
}

static bool write_tensor(pool *memory, pass *self, size_t index) {
    const model_tensor *source = self->presets[0]->tensors[index].source;
    int64_t columns = MAX(source->shape[0], 1),
            most_rows = MIN(divide_up(WEIGHTS_IN_A_PIECE, columns), source->shape[1]);
    piece part = {memory->context, POOL_ARRAY(memory, form, self->count), .columns = columns,
                  .rows_in_a_task = divide_up(WEIGHTS_IN_A_TASK, columns)};
    bool ok = part.forms;
    for (size_t i = 0; ok && i < self->count; i++) {
        tensor_type type = tensor_type_of(self->presets[i]->tensors[index].type);
        if (type.id == source->type.id) {
            ok = output_write_mapped(self->files[i], source->data, source->bytes);
        } else if (!form_of(&part, type.id)) {
            uint64_t row_bytes = tensor_type_row_bytes(&type, columns);
            part.forms[part.form_count++] = (form){type.id, row_bytes, pool_alloc(memory, most_rows, row_bytes)};
        }
    }
    part.values = POOL_ARRAY(memory, float, part.form_count ? most_rows *columns : 0);
    ok = ok && !memory->failed && (!part.form_count || write_forms(self, index, &part, most_rows));
    for (size_t i = 0; ok && i < self->count; i++)
        ok = model_write_padding(self->files[i]);
    return ok;
}

bool preset_files_write(const preset_file *const *presets, output_file *const *files, size_t count,
                        const imatrix *matrix, imatrix_record record) {
    snug_context *context = matrix->memory.context;
    bool ok = true;
    for (size_t i = 0; ok && i < count; i++) {
        model_writer header = header_of(context, presets[i], record);
        ok = model_write_header(&header, files[i]);
        model_writer_free(&header);
    }
    pass self = {presets, files, count, matrix, .weights = count ? (double)model_parameters(presets[0]->model) : 0};
    for (size_t i = 0; ok && count && i < presets[0]->model->tensor_count; i++) {
        pool memory = {.context = context};
        ok = write_tensor(&memory, &self, i);
        pool_free(&memory);
    }
    return ok;
}
