#include "rounding/matrix_pass.h"

#include "base/parallel.h"
#include "curvature/sharing.h"
#include "os/host.h"

#include <stdlib.h>

/* Fixed, so that the bytes do not depend on the memory at hand. */
enum { PIECE_WEIGHTS = 1 << 23 };
enum { WORKSPACE_BYTES = 8 << 20 };

/* One matrix of each weight of a group: what shares a factor of H. */
typedef struct {
    size_t group;
    int64_t matrix;
    uint64_t weights;
    unsigned wanted; /* a bit for each weight of the group */
    int owner;       /* with TEAM_EVERYONE, the ranks take its pieces in turn */
} unit;

typedef struct {
    snug_context *context;
    const matrix_rounder *rounder;
    const matrix_visitor *visitor;
    const unit *units;
    uint64_t total;
    _Atomic uint64_t done;
} pass;

static bool visit_piece(pass *self, matrix_piece piece, curvature_side output) {
    pool memory = {.context = self->context};
    rounding_problem *problem = &piece.problem;
    float *weights = POOL_ARRAY(&memory, float, problem->rows * problem->columns);
    output.size = problem->rows;
    output.diagonal = piece.row_weights = output.diagonal ? output.diagonal + piece.first_row : NULL;
    feedback *over_rows = weights ? feedback_new(self->context, output, OVER_ROWS) : NULL;
    problem->weights = weights;
    problem->over_rows = over_rows;
    int64_t first = piece.matrix * piece.tensor->shape[1] + piece.first_row;
    bool ok = over_rows && model_read_rows(self->context, piece.tensor, first, problem->rows, weights) &&
              self->visitor->visit(self->visitor->user, &piece);
    uint64_t row_bytes = tensor_type_row_bytes(&piece.tensor->type, problem->columns);
    file_release_pages(piece.tensor->data + first * row_bytes, problem->rows * row_bytes);
    feedback_free(over_rows);
    pool_free(&memory);
    uint64_t size = problem->rows * problem->columns, done = atomic_fetch_add(&self->done, size) + size;
    return ok && (!self->visitor->phase ||
                  context_progress(self->context, self->visitor->phase, (double)done / (double)self->total));
}

/* Polishing costs each piece the cube of its columns, so a wide matrix comes in few. */
static int64_t piece_rows(const model_tensor *tensor) {
    int64_t rows = MAX(PIECE_WEIGHTS / tensor->shape[0], tensor->shape[0] / 4);
    return MIN(MAX(rows / 256, 1) * 256, tensor->shape[1]);
}

static bool visit_weight(pass *self, const unit *work, int weight, matrix_piece piece) {
    pool memory = {.context = self->context};
    curvature_side output;
    const curvature_group *group = &self->rounder->curvature->groups[work->group];
    piece.tensor = group->weights[weight];
    bool ok = curvature_output(&memory, self->rounder->curvature, group, weight, work->matrix, &output);
    int64_t rows = piece.tensor->shape[1];
    int64_t step = ok && output.matrix ? rows : piece_rows(piece.tensor);
    for (; ok && piece.first_row < rows; piece.first_row += step) {
        piece.problem.rows = MIN(step, rows - piece.first_row);
        if (work->owner != TEAM_EVERYONE || team_takes(self->context, piece.first_row / step))
            ok = visit_piece(self, piece, output);
        else
            self->done += piece.problem.rows * piece.problem.columns;
    }
    pool_free(&memory);
    return ok;
}

static bool visit_unit(void *user, int64_t index, int worker) {
    (void)worker;
    pass *self = user;
    const unit *work = &self->units[index];
    const curvature_group *group = &self->rounder->curvature->groups[work->group];
    pool memory = {.context = self->context}, stored = {.context = self->context};
    input_curvature input = {0};
    feedback *over_columns = NULL;
    if (curvature_input(&stored, self->rounder->curvature, group, work->matrix, &input))
        over_columns = feedback_new(self->context, input.side, OVER_COLUMNS);
    matrix_piece piece = {
        .matrix = work->matrix,
        .problem = {.columns = input.side.size, .over_columns = over_columns, .effort = self->rounder->effort}};
    piece.noise = input.noise ? pool_copy(&memory, input.noise, 2 * input.side.size * sizeof(float)) : NULL;
    pool_free(&stored);
    bool ok = over_columns && !memory.failed;
    for (int i = 0; ok && i < group->weight_count; i++)
        if (work->wanted >> i & 1)
            ok = visit_weight(self, work, i, piece);
    feedback_free(over_columns);
    pool_free(&memory);
    if (self->context->settings.memory)
        host_trim_memory();
    return ok;
}

static int compare_units(const void *a, const void *b) {
    const unit *first = a, *second = b;
    return (first->weights < second->weights) - (first->weights > second->weights);
}

static unit unit_of(pass *self, const curvature_group *group, int64_t matrix) {
    const matrix_visitor *visitor = self->visitor;
    unit work = {.group = group - self->rounder->curvature->groups, .matrix = matrix};
    for (int i = 0; i < group->weight_count; i++) {
        const model_tensor *tensor = group->weights[i];
        uint64_t weights = visitor->wants(visitor->user, tensor) ? tensor->shape[0] * tensor->shape[1] : 0;
        self->total += weights;
        if (!weights || (visitor->is_done && visitor->is_done(visitor->user, tensor, matrix))) {
            self->done += weights;
        } else {
            work.weights += weights;
            work.wanted |= 1U << i;
        }
    }
    return work;
}

static unit *list_units(pool *memory, pass *self, size_t *count) {
    unit *units = NULL;
    const model_curvature *curvature = self->rounder->curvature;
    for (const curvature_group *group = curvature->groups; group < curvature->groups + curvature->group_count;
         group++) {
        for (int64_t matrix = 0; matrix < group->weights[0]->shape[2] * group->weights[0]->shape[3]; matrix++) {
            unit work = unit_of(self, group, matrix);
            if (!work.wanted)
                continue;
            if (!(units = pool_grow(memory, units, *count, sizeof *units)))
                return NULL;
            units[(*count)++] = work;
        }
    }
    if (units)
        qsort(units, *count, sizeof *units, compare_units);
    return units;
}

/* First H and its factor. Then the factor, and a piece: its weights mapped, as floats and rounded. A full G adds
 * itself, its factor and two sets of errors; without one, polishing makes H again. */
uint64_t matrix_pass_bytes(const curvature_group *group) {
    uint64_t columns = group->weights[0]->shape[0];
    uint64_t factor = group->site < 0 ? 0 : columns * columns;
    uint64_t floats = factor * (group->lookup_site < 0 ? 3 : 5);
    for (int i = 0; i < group->weight_count; i++) {
        uint64_t rows = group->weights[i]->shape[1], piece = piece_rows(group->weights[i]) * columns;
        floats = MAX(floats, group->has_full_output[i] ? factor + 4 * rows * columns + 2 * rows * rows
                                                       : factor * 7 / 2 + 2 * piece);
    }
    return floats * sizeof(float) + WORKSPACE_BYTES + HOST_HEAP_SLACK;
}

/* Small units go one to a thread. A large one, or one that memory cannot hold many of, gets all threads to itself. */
static bool needs_all_threads(const pass *self, const unit *work, uint64_t memory) {
    uint64_t threads = self->context->threads;
    return work->weights * threads * 4 > self->total ||
           matrix_pass_bytes(&self->rounder->curvature->groups[work->group]) * threads > memory;
}

/* Only the leader knows what is done. Each rank keeps its own of the rest. */
static bool deal_units(pool *memory, pass *self, unit **units, size_t *count) {
    void *told = *units;
    const int *owners = group_owners(memory, self->rounder->curvature);
    if (!owners || !team_tell_array(memory, &told, count, sizeof **units))
        return false;
    *units = told;
    self->total = self->done;
    size_t kept = 0;
    for (size_t i = 0; told && i < *count; i++) {
        unit work = (*units)[i];
        work.owner = owners[work.group];
        if (work.owner == TEAM_EVERYONE && !self->visitor->takes_pieces_apart)
            work.owner = (int)work.group;
        if (team_takes(self->context, work.owner)) {
            (*units)[kept++] = work;
            self->total += work.weights;
        }
    }
    *count = kept;
    return true;
}

static bool gather_units(pool *memory, pass *self) {
    size_t left = 0;
    if (!journal_gather(self->rounder->journal))
        return false;
    list_units(memory, self, &left);
    return !memory->failed && team_tell(self->context, &left, sizeof left) &&
           (left == 0 || fail(self->context, "the ranks left %zu matrices undone", left));
}

bool matrix_pass(const matrix_rounder *rounder, const matrix_visitor *visitor) {
    snug_context *context = rounder->context;
    pool memory = {.context = context};
    pass self = {context, rounder, .visitor = visitor};
    size_t count = 0, shared = 0;
    bool is_split = visitor->is_done && rounder->journal;
    unit *units = list_units(&memory, &self, &count);
    bool ok = !memory.failed && (!is_split || deal_units(&memory, &self, &units, &count));
    uint64_t left = host_memory_left(context);
    self.units = units;
    for (size_t i = 0; ok && units && i < count; i++) {
        if (needs_all_threads(&self, &units[i], left))
            ok = visit_unit(&self, (int64_t)i, 0);
        else
            units[shared++] = units[i];
    }
    ok = ok && parallel_for(context, (int64_t)shared, visit_unit, &self) && (!is_split || gather_units(&memory, &self));
    pool_free(&memory);
    return ok;
}

bool matrix_round_piece(snug_context *context, const matrix_piece *piece, int type, void *bytes) {
    return round_matrix(context, &piece->problem, type, bytes) ||
           fail_within(context, "tensor %s", piece->tensor->name);
}

model_tensor *matrix_retyped(pool *memory, const model_tensor *tensor, int type) {
    model_tensor copy = *tensor;
    copy.type = tensor_type_of(type);
    copy.bytes = model_tensor_bytes_as(tensor, &copy.type);
    copy.data = pool_alloc(memory, copy.bytes, 1);
    return copy.data ? pool_copy(memory, &copy, sizeof copy) : NULL;
}

typedef struct {
    snug_context *context;
    const model_tensor *tensor, *rounded;
    const float *weights;
} single;

static bool is_the_one(void *user, const model_tensor *tensor) {
    return tensor == ((const single *)user)->tensor;
}

static bool keep_piece(void *user, const matrix_piece *piece) {
    const single *self = user;
    matrix_piece given = *piece;
    int64_t first_row = piece->matrix * piece->tensor->shape[1] + piece->first_row;
    uint64_t offset = first_row * tensor_type_row_bytes(&self->rounded->type, piece->problem.columns);
    if (self->weights)
        given.problem.weights = self->weights + first_row * piece->problem.columns;
    return matrix_round_piece(self->context, &given, self->rounded->type.id, (char *)self->rounded->data + offset);
}

bool matrix_round_tensor(const matrix_rounder *rounder, const model_tensor *tensor, const float *weights,
                         const model_tensor *rounded) {
    single self = {rounder->context, tensor, rounded, weights};
    return matrix_pass(rounder, &(matrix_visitor){is_the_one, keep_piece, .user = &self});
}
