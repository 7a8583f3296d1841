/* From menus and budgets to a knapsack, and back. */
#include "allocate/knapsack.h"
#include "allocate/plan.h"
#include "format/model_layout.h"
#include "format/model_writer.h"

#include <math.h>
#include <string.h>

typedef struct {
    plan *choices;
    const machine_budget *machine;
    double price_of_work; /* KLD worth giving up to spare the CPU one unit of budget_decode_work */
    size_t *item_of;      /* by tensor */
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

static void add_to_item(const problem *self, size_t tensor) {
    const tensor_menu *menu = &self->choices->menus[tensor];
    knapsack_item *item = &self->items[self->item_of[tensor]];
    for (int i = 0; i < menu->count; i++) {
        knapsack_option *option = &item->options[i];
        tensor_type type = tensor_type_of(menu->types[i]);
        option->cost += plan_price_of(self->choices, tensor, i);
        if (!self->machine) {
            option->takes[0] +=
                model_padded_bytes(model_tensor_bytes_as(&self->choices->model->tensors[tensor], &type));
            continue;
        }
        option->cost += self->price_of_work * budget_decode_work(self->machine, tensor, type.id);
        for (int device = 0; device < BUDGET_DEVICES; device++)
            option->takes[device] += budget_tensor_bytes(self->machine, tensor, type.id, device);
    }
}

static bool solve(snug_context *context, problem *self, const uint64_t *budgets, bool *fits) {
    size_t count = self->choices->model->tensor_count;
    double cost = 0;
    for (size_t i = 0; i < self->item_count; i++)
        memset(self->items[i].options, 0, self->items[i].count * sizeof *self->items[i].options);
    for (size_t i = 0; i < count; i++)
        add_to_item(self, i);
    uint64_t all[KNAPSACK_BUDGETS] = {0};
    memcpy(all, budgets, BUDGET_DEVICES * sizeof *all);
    if (!knapsack_solve(context, self->items, self->item_count, all, &cost))
        return false;
    *fits = isfinite(cost);
    for (size_t i = 0; *fits && i < count; i++)
        self->choices->menus[i].chosen = self->items[self->item_of[i]].chosen;
    return true;
}

static double decode_work(const plan *choices, const machine_budget *machine) {
    double work = 0;
    for (size_t i = 0; i < choices->model->tensor_count; i++)
        work += budget_decode_work(machine, i, plan_type(choices, i));
    return work;
}

/* At the margin, one percent more work for the CPU must buy one percent less KLD. */
static bool spare_the_cpu(snug_context *context, problem *self, speed_trade *trade) {
    double work = decode_work(self->choices, self->machine), cost = plan_cost(self->choices);
    if (work <= 0 || cost <= 0)
        return true;
    bool fits = false;
    self->price_of_work = cost / work;
    if (!solve(context, self, self->machine->bytes, &fits))
        return false;
    *trade = (speed_trade){decode_work(self->choices, self->machine) / work, plan_cost(self->choices) / cost};
    return true;
}

bool plan_allocate(snug_context *context, plan *choices, uint64_t bytes, const machine_budget *machine, bool *fits) {
    _Static_assert((int)BUDGET_DEVICES <= (int)KNAPSACK_BUDGETS, "a budget for each device");
    pool memory = {.context = context};
    size_t count = choices->model->tensor_count;
    problem self = {choices, machine, 0, POOL_ARRAY(&memory, size_t, count), POOL_ARRAY(&memory, knapsack_item, count),
                    0};
    for (size_t i = 0; !memory.failed && i < count; i++)
        if (leader_of(choices, machine, i) == i) {
            knapsack_item *item = &self.items[self.item_of[i] = self.item_count++];
            item->count = choices->menus[i].count;
            item->options = POOL_ARRAY(&memory, knapsack_option, item->count);
        }
    for (size_t i = 0; !memory.failed && i < count; i++)
        self.item_of[i] = self.item_of[leader_of(choices, machine, i)];
    choices->trade = (speed_trade){1, 1};
    bool ok = !memory.failed &&
              solve(context, &self, machine ? machine->bytes : (uint64_t[KNAPSACK_BUDGETS]){bytes}, fits) &&
              (!machine || !*fits || spare_the_cpu(context, &self, &choices->trade));
    pool_free(&memory);
    return ok;
}
