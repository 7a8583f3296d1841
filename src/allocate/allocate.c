/* From menus and budgets to a knapsack, and back. */
#include "allocate/knapsack.h"
#include "allocate/timed.h"
#include "format/model_layout.h"
#include "format/model_writer.h"

#include <math.h>
#include <string.h>

/* A budget for each device, and then one for each measure of time. */
_Static_assert(BUDGET_DEVICES + PACE_MEASURES == KNAPSACK_BUDGETS, "the knapsack's budgets");

typedef struct {
    plan *choices;
    const machine_budget *machine;
    const time_terms *terms;
    size_t *item_of; /* by tensor */
    knapsack_item *items;
    size_t item_count;
} problem;

/* CUDA fuses a gate with its up projection only when they have one type. A pair on two devices cannot fuse. It would
 * also draw on two budgets, and the knapsack enumerates such items. */
static size_t leader_of(const plan *choices, const machine_budget *machine, size_t tensor) {
    const model_tensor *gate = model_gate_of(choices->model, &choices->model->tensors[tensor]);
    size_t leader = gate ? (size_t)(gate - choices->model->tensors) : tensor;
    const tensor_menu *own = &choices->menus[tensor], *other = &choices->menus[leader];
    if (machine && machine->homes[tensor].gpu != machine->homes[leader].gpu)
        return tensor;
    return own->count == other->count && memcmp(own->types, other->types, own->count * sizeof *own->types) == 0
               ? leader
               : tensor;
}

static void add_time(const time_terms *terms, size_t tensor, int type, knapsack_option *option) {
    token_time time = pace_of_tensor(terms->pace, terms->cpu, tensor, type);
    for (int measure = 0; measure < PACE_MEASURES; measure++) {
        option->cost += terms->prices.of[measure] * time.of[measure];
        option->takes[BUDGET_DEVICES + measure] += terms->limits ? (uint64_t)time.of[measure] : 0;
    }
}

static void add_to_item(const problem *self, size_t tensor) {
    const tensor_menu *menu = &self->choices->menus[tensor];
    knapsack_item *item = &self->items[self->item_of[tensor]];
    for (int i = 0; i < menu->count; i++) {
        knapsack_option *option = &item->options[i];
        tensor_type type = tensor_type_of(menu->types[i]);
        option->cost += plan_price_of(self->choices, tensor, i);
        if (self->terms)
            add_time(self->terms, tensor, type.id, option);
        if (!self->machine) {
            option->takes[0] +=
                model_padded_bytes(model_tensor_bytes_as(&self->choices->model->tensors[tensor], &type));
            continue;
        }
        for (int device = 0; device < BUDGET_DEVICES; device++)
            option->takes[device] += budget_tensor_bytes(self->machine, tensor, type.id, device);
    }
}

/* False if the time outside products is already too much. */
static bool set_budgets(const problem *self, uint64_t bytes, uint64_t budgets[KNAPSACK_BUDGETS]) {
    const time_terms *terms = self->terms;
    budgets[0] = bytes;
    if (self->machine)
        memcpy(budgets, self->machine->bytes, sizeof self->machine->bytes);
    for (int measure = 0; terms && terms->limits && measure < PACE_MEASURES; measure++) {
        double left = terms->limits->of[measure] - pace_of_rest(terms->pace, terms->cpu).of[measure];
        if (left < 0)
            return false;
        budgets[BUDGET_DEVICES + measure] = (uint64_t)fmin(left, 0x1p62);
    }
    return true;
}

static bool solve(snug_context *context, const problem *self, uint64_t bytes, bool *fits) {
    size_t count = self->choices->model->tensor_count;
    uint64_t budgets[KNAPSACK_BUDGETS] = {0};
    double cost = INFINITY;
    for (size_t i = 0; i < count; i++)
        add_to_item(self, i);
    if (set_budgets(self, bytes, budgets) && !knapsack_solve(context, self->items, self->item_count, budgets, &cost))
        return false;
    *fits = isfinite(cost);
    for (size_t i = 0; *fits && i < count; i++)
        self->choices->menus[i].chosen = self->items[self->item_of[i]].chosen;
    return true;
}

bool plan_allocate_timed(snug_context *context, plan *choices, uint64_t bytes, const machine_budget *machine,
                         const time_terms *terms, bool *fits) {
    pool memory = {.context = context};
    size_t count = choices->model->tensor_count;
    problem self = {choices, machine, terms, POOL_ARRAY(&memory, size_t, count),
                    .items = POOL_ARRAY(&memory, knapsack_item, count)};
    for (size_t i = 0; !memory.failed && i < count; i++)
        if (leader_of(choices, machine, i) == i) {
            knapsack_item *item = &self.items[self.item_of[i] = self.item_count++];
            item->count = choices->menus[i].count;
            item->options = POOL_ARRAY(&memory, knapsack_option, item->count);
        }
    for (size_t i = 0; !memory.failed && i < count; i++)
        self.item_of[i] = self.item_of[leader_of(choices, machine, i)];
    bool ok = !memory.failed && solve(context, &self, bytes, fits);
    pool_free(&memory);
    return ok;
}

bool plan_allocate(snug_context *context, plan *choices, uint64_t bytes, const machine_budget *machine, bool *fits) {
    return plan_allocate_timed(context, choices, bytes, machine, NULL, fits);
}

token_time plan_time(const plan *choices, const pace_model *pace, processor cpu) {
    token_time total = pace_of_rest(pace, cpu);
    for (size_t i = 0; i < choices->model->tensor_count; i++)
        token_time_add(&total, pace_of_tensor(pace, cpu, i, plan_type(choices, i)));
    return total;
}
