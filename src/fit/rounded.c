#include "fit/rounded.h"

#include "format/model_writer.h"

#include <inttypes.h>
#include <string.h>

typedef struct {
    const matrix_rounder *rounder;
    const model_file *model;
    const rounding_order *orders;
    size_t count;
} rounding;

/* No weight takes on another's error, and the quiet columns count for more than calibration says. */
static bool round_cautiously(snug_context *context, matrix_piece piece, int type, void *bytes) {
    feedback *over_columns = feedback_tempered(piece.problem.over_columns, OVER_COLUMNS);
    feedback *over_rows = feedback_tempered(piece.problem.over_rows, OVER_ROWS);
    piece.problem.over_columns = over_columns;
    piece.problem.over_rows = over_rows;
    bool ok = over_columns && over_rows && matrix_round_piece(context, &piece, type, bytes);
    feedback_free(over_columns);
    feedback_free(over_rows);
    return ok;
}

static journal_key piece_key(size_t tensor, rounding_order order, int64_t matrix, int64_t row) {
    return journal_key_of("%s %zu %s %" PRId64 " %" PRId64, order.is_cautious ? "cautious" : "rounded", tensor,
                          tensor_type_spelling(order.type), matrix, row);
}

static uint64_t row_bytes_as(const model_tensor *tensor, int id) {
    tensor_type type = tensor_type_of(id);
    return tensor_type_row_bytes(&type, tensor->shape[0]);
}

static bool changes_type(void *user, const model_tensor *tensor) {
    const rounding *self = user;
    for (size_t i = tensor - self->model->tensors; i < self->count; i += self->model->tensor_count)
        if (self->orders[i].type != tensor->type.id)
            return true;
    return false;
}

static bool is_rounded(void *user, const model_tensor *tensor, int64_t matrix) {
    const rounding *self = user;
    size_t index = tensor - self->model->tensors;
    for (size_t i = index; i < self->count; i += self->model->tensor_count) {
        for (int64_t row = 0; self->orders[i].type != tensor->type.id && row < tensor->shape[1];) {
            uint64_t size = journal_size_of(self->rounder->journal, piece_key(index, self->orders[i], matrix, row));
            if (size == 0)
                return false;
            row += (int64_t)(size / row_bytes_as(tensor, self->orders[i].type));
        }
    }
    return true;
}

static bool record_piece(void *user, const matrix_piece *piece) {
    const rounding *self = user;
    size_t index = piece->tensor - self->model->tensors;
    bool ok = true;
    for (size_t i = index; ok && i < self->count; i += self->model->tensor_count) {
        rounding_order order = self->orders[i];
        journal_key key = piece_key(index, order, piece->matrix, piece->first_row);
        if (order.type == piece->tensor->type.id || journal_size_of(self->rounder->journal, key))
            continue;
        uint64_t row_bytes = row_bytes_as(piece->tensor, order.type), size = piece->problem.rows * row_bytes;
        int64_t first_row = piece->matrix * piece->tensor->shape[1] + piece->first_row;
        pool memory = {.context = self->rounder->context};
        void *bytes = pool_alloc(&memory, size, 1);
        ok = bytes &&
             (order.is_cautious ? round_cautiously(memory.context, *piece, order.type, bytes)
                                : matrix_round_piece(memory.context, piece, order.type, bytes)) &&
             (order.offset
                  ? journal_add_to_annex(self->rounder->journal, key, bytes, size, order.offset + first_row * row_bytes)
                  : journal_add(self->rounder->journal, key, bytes, size));
        pool_free(&memory);
    }
    return ok;
}

void rounding_orders(const plan *choices, rounding_order *out) {
    for (size_t i = 0; i < choices->model->tensor_count; i++) {
        int type = menu_is_corrected(&choices->menus[i]) ? choices->model->tensors[i].type.id : plan_type(choices, i);
        out[i] = (rounding_order){type, .is_cautious = choices->menus[i].is_cautious};
    }
}

bool rounded_lie_in_their_file(rounded_tensors rounded) {
    return rounded.journal->annex.is_open && rounded.journal->layout == plan_identity(rounded.choices);
}

void rounding_orders_place(rounded_tensors rounded, rounding_order *orders) {
    const plan *choices = rounded.choices;
    if (!rounded_lie_in_their_file(rounded))
        return;
    uint64_t offset = rounded.journal->annex.size - plan_measure(choices).chosen;
    for (size_t i = 0; i < choices->model->tensor_count; i++) {
        tensor_type type = tensor_type_of(plan_type(choices, i));
        orders[i].offset = offset;
        offset += model_padded_bytes(model_tensor_bytes_as(&choices->model->tensors[i], &type));
    }
}

bool round_tensors(const matrix_rounder *rounder, const rounding_order *orders, size_t count) {
    rounding self = {rounder, rounder->curvature->model, orders, count};
    return matrix_pass(rounder, &(matrix_visitor){changes_type, record_piece, &self, "rounding", is_rounded,
                                                  .takes_pieces_apart = true});
}

bool rounded_adopt(journal *kept, size_t index, const model_tensor *rounded) {
    int64_t rows = rounded->shape[1];
    uint64_t row_bytes = row_bytes_as(rounded, rounded->type.id);
    for (int64_t row = 0; row < model_tensor_rows(rounded);) {
        journal_key key = piece_key(index, (rounding_order){.type = rounded->type.id}, row / rows, row % rows);
        uint64_t size = journal_size_of(kept, key);
        if (size < row_bytes) {
            const uint8_t *piece = rounded->data + row * row_bytes;
            size = MIN(MAPPED_STEP / row_bytes + 1, (uint64_t)(rows - row % rows)) * row_bytes;
            if (!context_running(kept->file.memory.context) || !journal_add(kept, key, piece, size))
                return false;
            file_release_pages(piece, size);
        }
        row += (int64_t)(size / row_bytes);
    }
    return true;
}

journal_key corrected_key(const plan *choices, size_t index) {
    return journal_key_of("corrected %zu %" PRIx64, index, plan_identity(choices));
}

bool rounded_is_annex(const journal *kept, const output_file *file) {
    return kept->annex.is_open && file->is_open && strcmp(kept->annex.partial_path, file->partial_path) == 0;
}

static bool recall_piece(journal *kept, journal_key key, uint64_t size, void *bytes, output_file *file) {
    pool memory = {.context = kept->file.memory.context};
    void *piece = bytes ? bytes : pool_alloc(&memory, size, 1);
    bool ok = piece && context_running(memory.context) && journal_recall(kept, key, piece, size) &&
              (bytes || output_write(file, piece, size));
    pool_free(&memory);
    return ok;
}

bool rounded_recall(rounded_tensors rounded, size_t index, char *bytes, output_file *file) {
    snug_context *context = rounded.journal->file.memory.context;
    const model_tensor *tensor = &rounded.choices->model->tensors[index];
    const tensor_menu *menu = &rounded.choices->menus[index];
    rounding_order order = {plan_type(rounded.choices, index), .is_cautious = menu->is_cautious};
    int64_t rows = tensor->shape[1];
    uint64_t row_bytes = row_bytes_as(tensor, order.type);
    bool ok = true, is_own_file = !bytes && rounded_is_annex(rounded.journal, file);
    for (int64_t row = 0; ok && row < model_tensor_rows(tensor);) {
        journal_key key = menu_is_corrected(menu) ? corrected_key(rounded.choices, index)
                                                  : piece_key(index, order, row / rows, row % rows);
        uint64_t size = journal_size_of(rounded.journal, key);
        if (size < row_bytes || size > (model_tensor_rows(tensor) - row) * row_bytes)
            return fail(context, "%s was not rounded", tensor->name);
        if (is_own_file && journal_is_in_annex(rounded.journal, key))
            file->size += size;
        else
            ok = recall_piece(rounded.journal, key, size, bytes ? bytes + row * row_bytes : NULL, file);
        row += (int64_t)(size / row_bytes);
    }
    return ok;
}
