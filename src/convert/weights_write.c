/* Rows stream through one small buffer, and the pages that they came from are released behind them. */
#include "convert/weights.h"

#include <string.h>

/* Holds the longest row that config.json may ask for. */
enum { BUFFER_BYTES = 4 << 20 };

typedef struct {
    snug_context *context;
    output_file *file;
    void *buffer;
    double file_bytes;
} copier;

static int64_t source_row(const tensor_origin *origin, int64_t matrix, int64_t row) {
    int64_t head = origin->interleaved_head;
    if (head)
        row = row - row % head + row % 2 * (head / 2) + row % head / 2;
    return (origin->source_per_matrix ? 0 : matrix * origin->source_rows) + origin->first_row + row;
}

static bool copy_matrix(copier *copy, const tensor_origin *origin, int type, int64_t matrix) {
    const safetensors_tensor *source = origin->sources[origin->source_per_matrix ? matrix : 0];
    int64_t row_bytes = (int64_t)ggml_row_size(type, origin->columns), step = BUFFER_BYTES / row_bytes;
    for (int64_t first = 0; first < origin->rows; first += step) {
        int64_t count = MIN(step, origin->rows - first), bytes = count * row_bytes;
        for (int64_t i = 0; i < count; i++) {
            int64_t row = source_row(origin, matrix, first + i);
            void *place = (char *)copy->buffer + i * row_bytes;
            if (type != GGML_TYPE_F32)
                memcpy(place, source->data + row * row_bytes, row_bytes);
            else if (!safetensors_read_floats(copy->context, source, row * origin->columns, origin->columns, place))
                return false;
        }
        file_release_pages(source->data, source->bytes);
        if (!tensor_type_all_finite(type, copy->buffer, count * origin->columns))
            return fail_as(copy->context, ERROR_NOT_FINITE,
                           "tensor %s holds a NaN or an infinity; the model is damaged", source->name);
        if (!output_write(copy->file, copy->buffer, bytes) ||
            !context_progress(copy->context, "converting", (double)copy->file->size / copy->file_bytes))
            return false;
    }
    return true;
}

bool weights_write(const model_writer *writer, const tensor_origin *origins, output_file *file) {
    pool memory = {.context = writer->memory.context};
    copier copy = {memory.context, file, pool_alloc(&memory, BUFFER_BYTES, 1), (double)model_writer_file_bytes(writer)};
    bool ok = copy.buffer;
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
