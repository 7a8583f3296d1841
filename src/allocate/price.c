/* What each type would cost each tensor: the error of its weights, and that of the 8-bit activations which it brings.
 */
#include "allocate/overflow.h"
#include "kernel/rows.h"

#include <inttypes.h>
#include <math.h>

/* A stack of experts shares its sample between them. */
enum { SAMPLED_ROWS = 64, LEAST_SAMPLED_ROWS = 16 };

/* On other text an embedding or a head costs about this much of its prediction, where the blocks cost all of theirs:
 * little amplifies its errors, and its H needs less doubt than damping gives it. */
static const double TABLE_SHARE = 0.65;

typedef struct {
    snug_context *context;
    const plan *choices; /* as offered, before any type is struck out */
    double **rows; /* by tensor: a row for each matrix, so that threads share nothing and the sums have one order */
    journal *journal;
    bool *must_wait; /* by tensor */
} pricing;

/* The cost of each type on the menu, and then the sensitivity. */
static uint64_t row_bytes(const pricing *self, size_t index) {
    return (self->choices->menus[index].count + 1) * sizeof(double);
}

static double *row_of(const pricing *self, size_t index, int64_t matrix) {
    return self->rows[index] + matrix * (self->choices->menus[index].count + 1);
}

static bool wants_price(void *user, const model_tensor *tensor) {
    const pricing *self = user;
    size_t index = tensor - self->choices->model->tensors;
    const tensor_menu *menu = &self->choices->menus[index];
    return !self->must_wait[index] && !menu->is_unmeasured && menu->reason != NEVER_QUANTIZED;
}

static journal_key price_key(const pricing *self, size_t index, int64_t matrix) {
    const tensor_menu *menu = &self->choices->menus[index];
    uint64_t types = menu->widest_activation_block + menu->runtime;
    for (int i = 0; i < menu->count; i++)
        types = types * 131 + menu->types[i] + 1;
    return journal_key_of("price %zu %" PRId64 " %" PRIx64, index, matrix, types);
}

static bool recall_price(void *user, const model_tensor *tensor, int64_t matrix) {
    const pricing *self = user;
    size_t index = tensor - self->choices->model->tensors;
    return journal_recall(self->journal, price_key(self, index, matrix), row_of(self, index, matrix),
                          row_bytes(self, index));
}

/* ½ Σⱼ noiseⱼ Σᵢ Gᵢᵢ Wᵢⱼ², for blocks of 32 and of 256. */
static bool price_activations(snug_context *context, const matrix_piece *piece, double costs[2]) {
    const row_kernels *kernels = KERNELS(row_kernels, context->cpu);
    pool memory = {.context = context};
    int64_t columns = piece->problem.columns;
    float *gains = POOL_ARRAY(&memory, float, columns);
    for (int64_t row = 0; gains && row < piece->problem.rows; row++) {
        const float *weights = piece->problem.weights + row * columns;
        kernels->add_product(gains, weights, weights, piece->row_weights[row], columns);
    }
    for (int i = 0; gains && i < 2; i++)
        costs[i] = kernels->dot(gains, piece->noise + i * columns, columns) / 2;
    pool_free(&memory);
    return gains;
}

static bool price_piece(void *user, const matrix_piece *piece) {
    const pricing *self = user;
    const model_tensor *tensor = piece->tensor;
    size_t index = tensor - self->choices->model->tensors;
    const tensor_menu *menu = &self->choices->menus[index];
    int types[TENSOR_TYPE_ID_LIMIT + 1] = {SENSITIVITY_TYPE}, places[TENSOR_TYPE_ID_LIMIT], count = 1;
    for (int i = 0; i < menu->count; i++) {
        places[i] = menu->types[i] == SENSITIVITY_TYPE || menu->types[i] == tensor->type.id ? 0 : count++;
        types[places[i]] = places[i] ? menu->types[i] : SENSITIVITY_TYPE;
    }
    double costs[TENSOR_TYPE_ID_LIMIT + 1], noise[2] = {0};
    int64_t sampled = MAX(SAMPLED_ROWS / tensor->shape[2], LEAST_SAMPLED_ROWS);
    if (!rounding_costs(self->context, &piece->problem, types, count, sampled, costs) ||
        (piece->noise && !price_activations(self->context, piece, noise)))
        return fail_within(self->context, "tensor %s", tensor->name);
    double *sums = row_of(self, index, piece->matrix);
    double share = model_tensor_role(tensor->name).layer < 0 ? TABLE_SHARE : 1;
    sums[menu->count] += share * costs[0];
    for (int i = 0; i < menu->count; i++) {
        int block = MIN(runtime_activation_block(menu->runtime, menu->types[i]), menu->widest_activation_block);
        sums[i] += (menu->types[i] == tensor->type.id ? 0 : share * costs[places[i]]) + (block ? noise[block > 32] : 0);
    }
    return piece->first_row + piece->problem.rows < tensor->shape[1] ||
           journal_add(self->journal, price_key(self, index, piece->matrix), sums, row_bytes(self, index));
}

/* `menu` holds some of the types that were offered. */
static bool gather(const pricing *self, size_t index, tensor_menu *menu) {
    const model_tensor *tensor = &self->choices->model->tensors[index];
    const tensor_menu *offered = &self->choices->menus[index];
    bool possible = false;
    menu->sensitivity = 0;
    for (int64_t matrix = 0; matrix < tensor->shape[2] * tensor->shape[3]; matrix++) {
        menu->sensitivity += row_of(self, index, matrix)[offered->count];
        for (int i = 0, place = 0; i < menu->count; i++) {
            while (offered->types[place] != menu->types[i])
                place++;
            menu->costs[i] += row_of(self, index, matrix)[place];
        }
    }
    for (int i = 0; i < menu->count; i++)
        possible = possible || isfinite(menu->costs[i]);
    return possible || fail(self->context, "tensor %s has weights too large for every type allowed it", tensor->name);
}

static bool pricing_start(pool *memory, const matrix_rounder *rounder, const plan *offered, pricing *out) {
    const model_file *model = offered->model;
    *out = (pricing){rounder->context, offered, POOL_ARRAY(memory, double *, model->tensor_count), rounder->journal,
                     POOL_ARRAY(memory, bool, model->tensor_count)};
    for (size_t i = 0; out->rows && i < model->tensor_count; i++)
        out->rows[i] = pool_alloc(memory, model->tensors[i].shape[2] * model->tensors[i].shape[3], row_bytes(out, i));
    return !memory->failed;
}

bool plan_price_ahead(const matrix_rounder *rounder, const plan *choices) {
    pool memory = {.context = rounder->context};
    const model_curvature *curvature = rounder->curvature;
    pricing self;
    bool ok = pricing_start(&memory, rounder, choices, &self);
    for (const curvature_group *group = curvature->groups; ok && group < curvature->groups + curvature->group_count;
         group++)
        for (int k = 0; k < group->weight_count; k++)
            self.must_wait[group->weights[k] - choices->model->tensors] =
                !group->may_be_remade || !curvature_is_at_hand(curvature, group);
    ok = ok && matrix_pass(rounder, &(matrix_visitor){wants_price, price_piece, &self, .is_done = recall_price,
                                                      .needs_no_remaking = true});
    pool_free(&memory);
    return ok;
}

/* The menus are priced as they were offered, so that prices made ahead hold whichever types overflow. */
bool plan_price(const matrix_rounder *rounder, plan *choices) {
    pool memory = {.context = rounder->context};
    const model_file *model = choices->model;
    plan offered = {model, .menus = pool_copy(&memory, choices->menus, model->tensor_count * sizeof *choices->menus)};
    pricing self;
    bool ok = offered.menus && pricing_start(&memory, rounder, &offered, &self) &&
              plan_avoid_overflow(memory.context, choices, rounder->curvature) &&
              matrix_pass(rounder,
                          &(matrix_visitor){wants_price, price_piece, &self, "pricing types", .is_done = recall_price});
    for (size_t i = 0; ok && i < model->tensor_count; i++)
        ok = !wants_price(&self, &model->tensors[i]) || gather(&self, i, &choices->menus[i]);
    pool_free(&memory);
    return ok;
}
