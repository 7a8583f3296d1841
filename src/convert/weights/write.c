/* Rows stream through one small buffer, and the pages that they came from are released behind them. */
#include "convert/weights/weights.h"

#include "os/process.h"

#include <string.h>

/* A step fits the processor's cache. The buffers also hold the longest row that config.json may ask for. */
enum { STEP_BYTES = 512 << 10, BUFFER_BYTES = 4 << 20, FLUSH_BYTES = 32 << 20 };

typedef struct {
    snug_context *context;
    output_file *file;
    char *buffer, *untiled;
    double file_bytes;
} copier;

static int64_t untile(tiling order, int64_t index) {
    if (!order.groups || index < order.start)
        return index;
    int64_t run = (index - order.start) / order.width;
    return index + (run % order.groups * order.members + run / order.groups - run) * order.width;
}

static int64_t source_row(const tensor_origin *origin, int64_t matrix, int64_t row) {
    int64_t head = origin->interleaved_head;
    row = head ? row - row % head + row % 2 * (head / 2) + row % head / 2 : untile(origin->row_order, row);
    return (origin->source_per_matrix ? 0 : matrix * origin->sources->rows) + origin->first_row +
           row * origin->row_step;
}

static bool make_row(copier *copy, const tensor_origin *origin, row_reader *reader, int type, int64_t row, void *out) {
    tiling order = origin->column_order;
    if (!stored_read_row(reader, row, type, order.groups ? copy->untiled : out))
        return false;
    for (int64_t column = 0; order.groups && column < origin->columns; column += order.width)
        memcpy((char *)out + ggml_row_size(type, column), copy->untiled + ggml_row_size(type, untile(order, column)),
               ggml_row_size(type, order.width));
    float *value = out;
    if (origin->traits & PLUS_ONE)
        *value += 1;
    if (origin->traits & MINUS_EXP)
        *value = -expf(*value);
    return true;
}

static bool copy_rows(copier *copy, const tensor_origin *origin, row_reader *reader, int type, int64_t matrix) {
    int64_t row_bytes = (int64_t)ggml_row_size(type, origin->columns), step = MAX(STEP_BYTES / row_bytes, 1),
            unreleased = 0;
    for (int64_t first = 0; first < origin->rows; first += step) {
        int64_t count = MIN(step, origin->rows - first), bytes = count * row_bytes;
        for (int64_t i = 0; i < count; i++)
            if (!make_row(copy, origin, reader, type, source_row(origin, matrix, first + i),
                          copy->buffer + i * row_bytes))
                return false;
        /* Every row of a transposed matrix touches all of it. */
        if (((unreleased += bytes) >= MAPPED_STEP && !reader->stored->transposed) || first + count == origin->rows) {
            stored_release(reader->stored);
            unreleased = 0;
        }
        if (type != GGML_TYPE_MXFP4 && !tensor_type_all_finite(type, copy->buffer, count * origin->columns))
            return fail_as(copy->context, ERROR_NOT_FINITE,
                           "tensor %s%s holds a NaN or an infinity; the model is damaged", reader->stored->values->name,
                           reader->stored->update.left ? ", with the adapter," : "");
        if (copy->file->size / FLUSH_BYTES != (copy->file->size + bytes) / FLUSH_BYTES)
            file_start_flushing(copy->file->descriptor);
        if (!output_write(copy->file, copy->buffer, bytes) ||
            !context_progress(copy->context, "converting", (double)copy->file->size / copy->file_bytes))
            return false;
    }
    return true;
}

static bool copy_matrix(copier *copy, const tensor_origin *origin, int type, int64_t matrix) {
    row_reader reader = {.memory = {.context = copy->context},
                         .stored = &origin->sources[origin->source_per_matrix ? matrix : 0]};
    bool ok = copy_rows(copy, origin, &reader, type, matrix);
    pool_free(&reader.memory);
    return ok;
}

bool weights_write(const model_writer *writer, const tensor_origin *origins, output_file *file) {
    pool memory = {.context = writer->memory.context};
    copier copy = {memory.context, file, pool_alloc(&memory, BUFFER_BYTES, 1), pool_alloc(&memory, BUFFER_BYTES, 1),
                   (double)model_writer_file_bytes(writer)};
    bool ok = !memory.failed;
    for (size_t i = 0; ok && i < writer->tensor_count; i++) {
        const model_tensor *tensor = &writer->tensors[i];
        if (origins[i].computed)
            ok = output_write(file, origins[i].computed, tensor->bytes);
        for (int64_t matrix = 0; ok && matrix < origins[i].matrices; matrix++)
            ok = copy_matrix(&copy, &origins[i], tensor->type.id, matrix);
        ok = ok && model_write_padding(file);
    }
    pool_free(&memory);
    return ok;
}
