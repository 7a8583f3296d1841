/* Rounding tensors into the journal, and from there into files. A tensor is rounded once for each type, however many
 * files and runs want it so. */
#include "allocate/plan.h"
#include "base/random.h"
#include "format/model_writer.h"
#include "rounding/matrix_pass.h"

#include <inttypes.h>

typedef struct {
    snug_context *context;
    const curvature *source;
    const type_set *types; /* by tensor */
} rounding;

static uint64_t first_row_of(const matrix_piece *piece) {
    return piece->matrix * piece->tensor->shape[1] + piece->first_row;
}

static bool round_piece(snug_context *context, const matrix_piece *piece, int type, void *bytes) {
    return round_matrix(context, &piece->problem, type, bytes) ||
           fail_within(context, "tensor %s", piece->tensor->name);
}

/* No weight takes on another's error, and the quiet columns count for more than calibration says. */
static bool round_cautiously(snug_context *context, matrix_piece piece, int type, void *bytes) {
    feedback *over_columns = feedback_tempered(piece.problem.over_columns, OVER_COLUMNS);
    feedback *over_rows = feedback_tempered(piece.problem.over_rows, OVER_ROWS);
    piece.problem.over_columns = over_columns;
    piece.problem.over_rows = over_rows;
    bool ok = over_columns && over_rows && round_piece(context, &piece, type, bytes);
    feedback_free(over_columns);
    feedback_free(over_rows);
    return ok;
}

static journal_key piece_key(const curvature *source, const model_tensor *tensor, int type, bool cautious,
                             int64_t matrix, int64_t row) {
    return journal_key_of("%s %td %s %" PRId64 " %" PRId64, cautious ? "cautious" : "rounded",
                          tensor - source->model->tensors, ggml_type_name(type), matrix, row);
}

static bool is_cautious(const rounding *self, const model_tensor *tensor) {
    return self->types[tensor - self->source->model->tensors].is_cautious;
}

static bool has_type(const rounding *self, const model_tensor *tensor, int type) {
    return self->types[tensor - self->source->model->tensors].has[type] && type != tensor->type.id;
}

static bool changes_type(void *user, const model_tensor *tensor) {
    for (int type = 0; type < GGML_TYPE_COUNT; type++)
        if (has_type(user, tensor, type))
            return true;
    return false;
}

static bool is_rounded(void *user, const model_tensor *tensor, int64_t matrix) {
    const rounding *self = user;
    for (int type = 0; type < GGML_TYPE_COUNT; type++) {
        for (int64_t row = 0; has_type(self, tensor, type) && row < tensor->shape[1];) {
            uint64_t size = journal_size_of(
                self->source->finished, piece_key(self->source, tensor, type, is_cautious(self, tensor), matrix, row));
            if (size == 0)
                return false;
            row += (int64_t)(size / ggml_row_size(type, tensor->shape[0]));
        }
    }
    return true;
}

static bool record_piece(void *user, const matrix_piece *piece) {
    const rounding *self = user;
    bool ok = true, cautious = is_cautious(self, piece->tensor);
    for (int type = 0; ok && type < GGML_TYPE_COUNT; type++) {
        if (!has_type(self, piece->tensor, type))
            continue;
        journal_key key = piece_key(self->source, piece->tensor, type, cautious, piece->matrix, piece->first_row);
        if (journal_size_of(self->source->finished, key))
            continue;
        uint64_t size = piece->problem.rows * ggml_row_size(type, piece->problem.columns);
        pool memory = {.context = self->context};
        void *bytes = pool_alloc(&memory, size, 1);
        ok = bytes &&
             (cautious ? round_cautiously(self->context, *piece, type, bytes)
                       : round_piece(self->context, piece, type, bytes)) &&
             journal_add(self->source->finished, key, bytes, size);
        pool_free(&memory);
    }
    return ok;
}

void plan_mark_types(const plan *choices, type_set *types) {
    for (size_t i = 0; i < choices->model->tensor_count; i++) {
        types[i].has[plan_type(choices, i)] |= !menu_is_corrected(&choices->menus[i]);
        types[i].is_cautious = choices->menus[i].is_cautious;
    }
}

bool plan_round(snug_context *context, const curvature *source, const type_set *types) {
    rounding self = {context, source, types};
    return matrix_pass_by_pieces(context, source,
                                 &(matrix_visitor){changes_type, record_piece, &self, "rounding", is_rounded});
}

uint64_t plan_identity(const plan *choices) {
    uint64_t types = 0;
    for (size_t i = 0; i < choices->model->tensor_count; i++)
        types = random_stream(types, 2 * plan_type(choices, i) + choices->menus[i].is_cautious);
    return types;
}

journal_key plan_corrected_key(const plan *choices, size_t index) {
    return journal_key_of("corrected %zu %" PRIx64, index, plan_identity(choices));
}

/* Into `bytes`, or else to the end of `file`. */
static bool recall_tensor(snug_context *context, const plan *choices, const curvature *source, size_t index,
                          char *bytes, output_file *file) {
    const model_tensor *tensor = &choices->model->tensors[index];
    const tensor_menu *menu = &choices->menus[index];
    int type = plan_type(choices, index);
    int64_t rows = tensor->shape[1];
    uint64_t row_bytes = ggml_row_size(type, tensor->shape[0]);
    bool ok = true;
    for (int64_t row = 0; ok && row < model_tensor_rows(tensor);) {
        journal_key key = menu_is_corrected(menu)
                              ? plan_corrected_key(choices, index)
                              : piece_key(source, tensor, type, menu->is_cautious, row / rows, row % rows);
        uint64_t size = journal_size_of(source->finished, key);
        if (size < row_bytes || size > (model_tensor_rows(tensor) - row) * row_bytes)
            return fail(context, "%s was not rounded", tensor->name);
        pool memory = {.context = context};
        void *piece = bytes ? bytes + row * row_bytes : pool_alloc(&memory, size, 1);
        ok = piece && context_running(context) && journal_recall(source->finished, key, piece, size) &&
             (bytes || output_write(file, piece, size));
        pool_free(&memory);
        row += (int64_t)(size / row_bytes);
    }
    return ok;
}

bool plan_read_tensor(snug_context *context, const plan *choices, const curvature *source, size_t index, void *bytes) {
    return recall_tensor(context, choices, source, index, bytes, NULL);
}

bool plan_write_tensor(const plan *choices, const curvature *source, size_t index, output_file *file) {
    const model_tensor *tensor = &choices->model->tensors[index];
    return (plan_type(choices, index) == tensor->type.id
                ? output_write_mapped(file, tensor->data, tensor->bytes)
                : recall_tensor(file->memory.context, choices, source, index, NULL, file)) &&
           model_write_padding(file);
}

typedef struct {
    snug_context *context;
    const model_tensor *tensor;
    const float *weights;
    int type;
    char *bytes;
} single;

static bool is_the_one(void *user, const model_tensor *tensor) {
    return tensor == ((const single *)user)->tensor;
}

static bool keep_piece(void *user, const matrix_piece *piece) {
    const single *self = user;
    matrix_piece given = *piece;
    if (self->weights)
        given.problem.weights = self->weights + first_row_of(piece) * piece->problem.columns;
    return round_piece(self->context, &given, self->type,
                       self->bytes + first_row_of(piece) * ggml_row_size(self->type, piece->problem.columns));
}

bool plan_round_tensor(snug_context *context, const curvature *source, const model_tensor *tensor, const float *weights,
                       int type, void *bytes) {
    single self = {context, tensor, weights, type, bytes};
    return matrix_pass(context, source, &(matrix_visitor){is_the_one, keep_piece, &self, NULL, NULL});
}
