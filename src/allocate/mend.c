/* Changes to a plan's prices, where a written file has shown them wrong. */
#include "allocate/plan.h"

#include <math.h>

static double bits_of(int type) {
    tensor_type known = tensor_type_of(type);
    return tensor_type_bits(&known);
}

void plan_raise_price(plan *choices, size_t tensor, double excess) {
    choices->menus[tensor].surcharge += excess * pow(4, bits_of(plan_type(choices, tensor)));
}

double plan_price_of(const plan *choices, size_t tensor, int option) {
    const tensor_menu *menu = &choices->menus[tensor];
    bool is_charged = menu->surcharge > 0 && menu->types[option] != choices->model->tensors[tensor].type.id;
    return menu->costs[option] + (is_charged ? menu->surcharge / pow(4, bits_of(menu->types[option])) : 0);
}

void plan_forget_mending(plan *choices) {
    for (size_t i = 0; i < choices->model->tensor_count; i++) {
        choices->menus[i].surcharge = 0;
        choices->menus[i].is_cautious = false;
    }
}

/* A block's scale is far smaller, and does not count. */
bool type_is_fragile(runtime_kind runtime, int type) {
    product_peaks ones = {.input = {.value = 1, .block_sum = 1}};
    return largest_half_quantity(BACKEND_CPU, runtime_rounds_like(runtime, type), ones).peak >= 1;
}

static bool has_sturdy_type(const tensor_menu *menu) {
    for (int i = 0; i < menu->count; i++)
        if (!type_is_fragile(menu->runtime, menu->types[i]) && isfinite(menu->costs[i]))
            return true;
    return false;
}

bool plan_shun_fragile_types(plan *choices) {
    bool changes = false;
    for (size_t i = 0; i < choices->model->tensor_count; i++)
        changes |= type_is_fragile(plan_runtime(choices), plan_type(choices, i)) && has_sturdy_type(&choices->menus[i]);
    for (tensor_menu *menu = choices->menus; changes && menu < choices->menus + choices->model->tensor_count; menu++)
        for (int i = 0; has_sturdy_type(menu) && i < menu->count; i++)
            menu->costs[i] = type_is_fragile(menu->runtime, menu->types[i]) ? INFINITY : menu->costs[i];
    return changes;
}
