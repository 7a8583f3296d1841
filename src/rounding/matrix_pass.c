#include "rounding/matrix_pass.h"

#include "base/parallel.h"
#include "curvature/sharing.h"
#include "kernel/quick.h"
#include "os/host.h"

#include <stdlib.h>

/* Fixed, so that the bytes do not depend on the memory at hand. */
enum { PIECE_WEIGHTS = 1 << 23 };
enum { WORKSPACE_BYTES = 8 << 20, SUMMED_TOKENS = 512 };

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
    unit *units; /* this rank's, that are left */
    size_t count;
    bool *groups; /* that were not at hand, and in which any rank has units */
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
int64_t matrix_piece_rows(const model_tensor *tensor) {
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
    int64_t step = ok && output.matrix ? rows : matrix_piece_rows(piece.tensor);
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

static bool visit_unit(pass *self, const unit *work) {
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

/* In whole numbers. Only a triangle is written, but a large page is resident whole; wide factors are the rough ones. */
static uint64_t factor_copy_bytes(const snug_context *context, int64_t columns) {
    return MAX(quick_bytes(context, PRECISION_ROUGH, columns, columns),
               quick_bytes(context, PRECISION_FINE, columns, columns) / 2);
}

/* First H and its factor. H takes half as much, unless it is summed from samples or blended from two. Then the factor,
 * and a piece: its weights mapped, as floats and rounded. A full G adds itself, its factor and two sets of errors;
 * without one, polishing makes H again. */
uint64_t matrix_pass_bytes(const snug_context *context, const curvature_group *group, rounding_effort effort) {
    uint64_t columns = group->weights[0]->shape[0];
    uint64_t factor = group->site < 0 ? 0 : columns * columns;
    uint64_t halves = group->lookup_site >= 0 ? 3 : group->weights[0]->shape[2] > 1 ? 2 : 1;
    uint64_t floats = factor + halves * factor / 2 + 2 * SUMMED_TOKENS * columns;
    uint64_t polishing = rounding_may_polish((int64_t)columns, effort) ? 2 * factor : 0;
    for (int i = 0; i < group->weight_count; i++) {
        uint64_t rows = group->weights[i]->shape[1], piece = matrix_piece_rows(group->weights[i]) * columns;
        floats = MAX(floats, group->has_full_output[i] ? factor + 4 * rows * columns + 2 * rows * rows
                                                       : factor + polishing + 2 * piece);
    }
    return floats * sizeof(float) + (factor ? factor_copy_bytes(context, (int64_t)columns) : 0) + WORKSPACE_BYTES +
           HOST_HEAP_SLACK;
}

/* Small units go one to a thread. One that is large among those `at_hand`, or that memory cannot hold many of, gets all
 * threads to itself. */
static bool needs_all_threads(const pass *self, const unit *work, uint64_t at_hand, uint64_t memory) {
    uint64_t threads = self->context->threads;
    return work->weights * threads * 4 > at_hand ||
           matrix_pass_bytes(self->context, &self->rounder->curvature->groups[work->group], self->rounder->effort) *
                   threads >
               memory;
}

typedef struct {
    pass *self;
    const unit *units;
} batch;

static bool visit_shared_unit(void *user, int64_t index, int worker) {
    (void)worker;
    const batch *shared = user;
    return visit_unit(shared->self, &shared->units[index]);
}

static bool is_at_hand(const pass *self, const unit *work) {
    return curvature_is_at_hand(self->rounder->curvature, &self->rounder->curvature->groups[work->group]);
}

static bool visit_units_at_hand(void *user) {
    pass *self = user;
    pool memory = {.context = self->context};
    unit *shared = POOL_ARRAY(&memory, unit, self->count);
    uint64_t left = host_memory_left(self->context), at_hand = 0;
    for (size_t i = 0; i < self->count; i++)
        at_hand += is_at_hand(self, &self->units[i]) ? self->units[i].weights : 0;
    size_t shared_count = 0, waiting = 0;
    bool ok = shared;
    for (size_t i = 0; ok && i < self->count; i++) {
        unit work = self->units[i];
        if (!is_at_hand(self, &work))
            self->units[waiting++] = work;
        else if (needs_all_threads(self, &work, at_hand, left))
            ok = visit_unit(self, &work);
        else
            shared[shared_count++] = work;
    }
    self->count = waiting;
    ok = ok && parallel_for(self->context, (int64_t)shared_count, visit_shared_unit, &(batch){self, shared});
    pool_free(&memory);
    return ok;
}

/* Before the units are dealt, so that all ranks mark the same. */
static bool mark_groups_to_remake(pool *memory, pass *self) {
    self->groups = POOL_ARRAY(memory, bool, self->rounder->curvature->group_count);
    for (size_t i = 0; self->groups && self->units && i < self->count; i++)
        self->groups[self->units[i].group] = !is_at_hand(self, &self->units[i]);
    return self->groups;
}

/* Only the leader knows what is done. */
static bool hear_units(pool *memory, pass *self) {
    void *told = self->units;
    bool ok = team_tell_array(memory, &told, &self->count, sizeof *self->units);
    self->units = told;
    return ok;
}

static bool keep_own_units(pool *memory, pass *self) {
    const int *owners = group_owners(memory, self->rounder->curvature);
    self->total = self->done;
    size_t kept = 0;
    for (size_t i = 0; owners && self->units && i < self->count; i++) {
        unit work = self->units[i];
        work.owner = owners[work.group];
        if (work.owner == TEAM_EVERYONE && !self->visitor->takes_pieces_apart)
            work.owner = (int)work.group;
        if (team_takes(self->context, work.owner)) {
            self->units[kept++] = work;
            self->total += work.weights;
        }
    }
    self->count = kept;
    return owners;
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
    bool is_split = visitor->is_done && rounder->journal;
    self.units = list_units(&memory, &self, &self.count);
    bool ok = !memory.failed && (!is_split || hear_units(&memory, &self)) && mark_groups_to_remake(&memory, &self) &&
              (!is_split || keep_own_units(&memory, &self)) && visit_units_at_hand(&self) &&
              (visitor->needs_no_remaking ||
               curvature_remake(rounder->curvature, self.groups, &(input_visitor){visit_units_at_hand, &self})) &&
              (self.count == 0 || fail(context, "the curvature of %zu matrices is not at hand", self.count)) &&
              (!is_split || gather_units(&memory, &self));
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
    return matrix_pass(rounder, &(matrix_visitor){is_the_one, keep_piece, &self, .needs_no_remaking = true});
}
