/* Rounding each tensor to its chosen type, straight to its place in the file. */
#include "format/model_writer.h"
#include "quantize/matrix_pass.h"
#include "quantize/plan.h"

typedef struct {
    snug_context *context;
    const plan *choices;
    output_file *file;
    uint64_t *offsets; /* by tensor */
} writing;

static uint64_t piece_offset(const matrix_piece *piece, int type) {
    return (piece->matrix * piece->tensor->shape[1] + piece->first_row) * ggml_row_size(type, piece->problem.columns);
}

static bool round_piece(snug_context *context, const matrix_piece *piece, int type, void *bytes) {
    return round_matrix(context, &piece->problem, type, bytes) ||
           fail_within(context, "tensor %s", piece->tensor->name);
}

static bool changes_type(void *user, const model_tensor *tensor) {
    const writing *self = user;
    return plan_type(self->choices, tensor - self->choices->model->tensors) != tensor->type.id;
}

static bool write_piece(void *user, const matrix_piece *piece) {
    const writing *self = user;
    size_t index = piece->tensor - self->choices->model->tensors;
    int type = plan_type(self->choices, index);
    uint64_t size = piece->problem.rows * ggml_row_size(type, piece->problem.columns);
    pool memory = {.context = self->context};
    void *bytes = pool_alloc(&memory, size, 1);
    bool ok = bytes && round_piece(self->context, piece, type, bytes) &&
              output_write_at(self->file, self->offsets[index] + piece_offset(piece, type), bytes, size);
    pool_free(&memory);
    return ok;
}

static bool copy_tensor(writing *self, const model_tensor *tensor, uint64_t offset) {
    bool ok = context_running(self->context) && output_write_at(self->file, offset, tensor->data, tensor->bytes);
    file_release_pages(tensor->data, tensor->bytes);
    return ok;
}

bool plan_write_tensors(snug_context *context, const plan *choices, const curvature *source, output_file *file) {
    pool memory = {.context = context};
    const model_file *model = choices->model;
    writing self = {context, choices, file, POOL_ARRAY(&memory, uint64_t, model->tensor_count)};
    uint64_t offset = file->size;
    bool ok = self.offsets && output_resize(file, offset + plan_measure(choices).chosen);
    for (size_t i = 0; ok && i < model->tensor_count; i++) {
        tensor_type type = tensor_type_of(plan_type(choices, i));
        self.offsets[i] = offset;
        ok = changes_type(&self, &model->tensors[i]) || copy_tensor(&self, &model->tensors[i], offset);
        offset += model_padded_bytes(model_tensor_bytes_as(&model->tensors[i], &type));
    }
    ok = ok && matrix_pass(context, source, &(matrix_visitor){changes_type, write_piece, &self, "rounding"});
    pool_free(&memory);
    return ok;
}

typedef struct {
    snug_context *context;
    const model_tensor *tensor;
    int type;
    char *bytes;
} single;

static bool is_the_one(void *user, const model_tensor *tensor) {
    return tensor == ((const single *)user)->tensor;
}

static bool keep_piece(void *user, const matrix_piece *piece) {
    const single *self = user;
    return round_piece(self->context, piece, self->type, self->bytes + piece_offset(piece, self->type));
}

bool plan_round_tensor(snug_context *context, const curvature *source, const model_tensor *tensor, int type,
                       void *bytes) {
    single self = {context, tensor, type, bytes};
    return matrix_pass(context, source, &(matrix_visitor){is_the_one, keep_piece, &self, NULL});
}
