/* Each tensor's menu of types. */
#include "allocate/plan.h"

#include "base/random.h"
#include "format/model_layout.h"
#include "format/model_writer.h"
#include "format/tensor_use.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

typedef struct {
    int ids[TENSOR_TYPE_ID_LIMIT];
    size_t count;
} type_list;

static bool contains(const int *ids, size_t count, int id) {
    for (size_t i = 0; i < count; i++)
        if (ids[i] == id)
            return true;
    return false;
}

static void add_type(type_list *list, int id) {
    if (!contains(list->ids, list->count, id))
        list->ids[list->count++] = id;
}

static type_list encodable_types(runtime_kind runtime) {
    type_list list = {{GGML_TYPE_F32, GGML_TYPE_F16, GGML_TYPE_BF16}, 3};
    size_t count = 0;
    const int *quantized = runtime_rounding_types(runtime, &count);
    for (size_t i = 0; i < count; i++)
        add_type(&list, quantized[i]);
    return list;
}

static bool is_encodable(runtime_kind runtime, int id) {
    type_list known = encodable_types(runtime);
    return contains(known.ids, known.count, id);
}

/* `tensor` may be NULL. The floats always work. */
static tensor_type nearest_that_works(runtime_kind runtime, const tensor_type *type, const model_tensor *tensor) {
    type_list known = encodable_types(runtime), taken = {0};
    for (size_t i = 0; i < known.count; i++) {
        tensor_type candidate = tensor_type_of(known.ids[i]);
        if (tensor ? model_tensor_takes(tensor, &candidate) : candidate.row_group == 1)
            add_type(&taken, candidate.id);
    }
    return tensor_type_of(tensor_type_nearest(type, NULL, taken.ids, taken.count));
}

static bool require_encodable(snug_context *context, runtime_kind runtime, const tensor_type *type,
                              const model_tensor *tensor) {
    if (is_encodable(runtime, type->id))
        return true;
    tensor_type nearest = nearest_that_works(runtime, type, tensor);
    return is_encodable(RUNTIME_IK, type->id)
               ? fail(context, "only ik_llama.cpp runs %s; add --runtime ik, or take the nearest standard type, %s",
                      type->name, nearest.name)
               : fail(context, "snug cannot encode %s; the nearest that it can is %s", type->name, nearest.name);
}

static bool require_taken(snug_context *context, runtime_kind runtime, const tensor_type *type,
                          const model_tensor *tensor) {
    if (model_tensor_takes(tensor, type))
        return true;
    tensor_type nearest = nearest_that_works(runtime, type, tensor);
    if (tensor->shape[0] % type->block)
        return fail(context,
                    "%s has rows of %" PRId64 ", which are not whole blocks of %s; the nearest that works is %s",
                    tensor->name, tensor->shape[0], type->name, nearest.name);
    return fail(context, "%s cannot be %s, which interleaves each %d rows: %s; the nearest that works is %s",
                tensor->name, type->name, type->row_group,
                tensor_is_lookup(tensor) ? "tokens are looked up in it a row at a time"
                                         : "its rows are not whole groups",
                nearest.name);
}

static bool parse_types(pool *memory, const plan_limits *limits, type_list *list) {
    const char *names = limits->types;
    *list = names ? (type_list){0} : encodable_types(limits->runtime);
    for (const char *at = names; at && *(at += strspn(at, ", ")); at += strcspn(at, ", ")) {
        tensor_type type;
        const char *name = pool_string(memory, at, strcspn(at, ", "));
        if (!name || !tensor_type_parse(memory->context, name, &type) ||
            !require_encodable(memory->context, limits->runtime, &type, NULL))
            return fail_within(memory->context, "--types");
        add_type(list, type.id);
    }
    return list->count > 0 || fail(memory->context, "--types names no type");
}

static void fix_type(tensor_menu *menu, int type, choice_reason reason) {
    *menu = (tensor_menu){.types = {type}, .count = 1, .reason = reason, .sensitivity = NAN};
}

/* A broad rule such as .*=q4_k passes over norms, as it does in llama-quantize; the result says where. */
static bool apply_rule(snug_context *context, runtime_kind runtime, const recipe_rule *rule, const model_tensor *tensor,
                       bool is_quantizable, tensor_menu *menu) {
    const tensor_type *type = &rule->type;
    if (type->id != tensor->type.id && !is_quantizable) {
        fix_type(menu, tensor->type.id, NEVER_QUANTIZED);
        menu->overruled_line = rule->line;
        return true;
    }
    if ((type->id != tensor->type.id && !require_encodable(context, runtime, type, tensor)) ||
        !require_taken(context, runtime, type, tensor))
        return false;
    fix_type(menu, type->id, CHOSEN_BY_RULE);
    return true;
}

/* Nothing as wide as the source beats it; and F16 overflows where BF16 does not. An interleaved type holds the values
 * of its plain form, which more back ends run. ik_llama.cpp mishandles large activations before the fragile types, and
 * has better ones of their sizes. */
static bool is_worth_pricing(const plan_limits *limits, const model_tensor *tensor, const tensor_type *type) {
    return type->id != GGML_TYPE_F16 && tensor_type_bits(type) < tensor_type_bits(&tensor->type) &&
           type->row_group == 1 && !(limits->runtime == RUNTIME_IK && type_is_fragile(limits->runtime, type->id));
}

static bool fill_menu(snug_context *context, const plan_limits *limits, const type_list *allowed, size_t index,
                      const model_tensor *tensor, tensor_menu *menu) {
    *menu = (tensor_menu){.sensitivity = NAN};
    if (!limits->types && (!limits->machine || budget_allows(limits->machine, index, tensor->type.id)))
        menu->types[menu->count++] = tensor->type.id;
    for (size_t i = 0; i < allowed->count; i++) {
        tensor_type type = tensor_type_of(allowed->ids[i]);
        if ((limits->types || is_worth_pricing(limits, tensor, &type)) && model_tensor_takes(tensor, &type) &&
            (!limits->machine || budget_allows(limits->machine, index, type.id)))
            menu->types[menu->count++] = type.id;
    }
    if (menu->count == 0 && tensor->shape[0] % 32 != 0)
        fix_type(menu, tensor->type.id, NEVER_QUANTIZED);
    if (menu->count > 0)
        return true;
    tensor_type first = tensor_type_of(allowed->ids[0]);
    return require_taken(context, limits->runtime, &first, tensor)
               ? fail(context, "none of --types suits %s on this machine; add a smaller or a more usual one",
                      tensor->name)
               : fail_within(context, "none of --types fits");
}

static void keep_safe_type(const model_tensor *tensor, tensor_menu *menu) {
    tensor_type safe = tensor_type_of(GGML_TYPE_Q8_0);
    fix_type(menu, tensor_type_nearest(&safe, tensor->shape, menu->types, menu->count), CHOSEN_FOR_SAFETY);
}

static void find_reasons(const model_curvature *curvature, plan *out) {
    const model_file *model = out->model;
    for (size_t i = 0; i < model->tensor_count; i++)
        out->menus[i].reason = curvature || tensor_protection(&model->tensors[i]) ? NEVER_QUANTIZED : CHOSEN_BY_COST;
    for (size_t i = 0; curvature && i < curvature->group_count; i++)
        for (int k = 0; k < curvature->groups[i].weight_count; k++)
            out->menus[curvature->groups[i].weights[k] - model->tensors].reason =
                curvature_is_known(curvature, &curvature->groups[i]) ? CHOSEN_BY_COST : CHOSEN_FOR_SAFETY;
}

static bool make_menu(snug_context *context, const plan_limits *limits, const type_list *allowed, size_t index,
                      plan *out) {
    const model_tensor *tensor = &out->model->tensors[index];
    tensor_menu *menu = &out->menus[index];
    choice_reason reason = menu->reason;
    const recipe_rule *rule = NULL;
    if (limits->rules && !recipe_match_in_model(limits->rules, model_is_tied(out->model), tensor->name, &rule))
        return false;
    if (!rule && limits->rules && limits->rules_decide_all && limits->rules->base.line && reason != NEVER_QUANTIZED)
        rule = &limits->rules->base;
    if (rule)
        return apply_rule(context, limits->runtime, rule, tensor, reason != NEVER_QUANTIZED, menu) ||
               fail_within(context, "%s, line %d", limits->rules->label, rule->line);
    if (reason == NEVER_QUANTIZED) {
        fix_type(menu, tensor->type.id, NEVER_QUANTIZED);
        return true;
    }
    if (limits->rules_decide_all)
        return fail(context,
                    "no rule of the recipe takes %s; end it with one for the rest, such as .*=q8_0, or give a size",
                    tensor->name);
    if (!fill_menu(context, limits, allowed, index, tensor, menu))
        return false;
    if (reason == CHOSEN_FOR_SAFETY)
        keep_safe_type(tensor, menu);
    return true;
}

/* CUDA and Vulkan round activations in blocks of 32 before any type, where the CPU takes 256 before K and most IQ
 * types. */
static int widest_activation_block(const plan_limits *limits, size_t index) {
    if (limits->activations == ACTIVATIONS_FLOAT)
        return 0;
    return limits->machine && limits->machine->homes[index].cpu_share == 0 ? 32 : 256;
}

bool plan_make(pool *memory, const model_file *model, const model_curvature *curvature, const plan_limits *limits,
               plan *out) {
    type_list allowed;
    *out = (plan){model, POOL_ARRAY(memory, tensor_menu, model->tensor_count), {1, 1}, limits->header_bytes};
    if (!out->menus || !parse_types(memory, limits, &allowed))
        return false;
    find_reasons(curvature, out);
    for (size_t i = 0; i < model->tensor_count; i++) {
        bool is_unmeasured = out->menus[i].reason == CHOSEN_FOR_SAFETY;
        if (!make_menu(memory->context, limits, &allowed, i, out))
            return false;
        out->menus[i].is_unmeasured = is_unmeasured;
        out->menus[i].runtime = limits->runtime;
        out->menus[i].widest_activation_block = widest_activation_block(limits, i);
    }
    return true;
}

plan_sizes plan_measure(const plan *choices) {
    plan_sizes total = {0};
    for (size_t i = 0; i < choices->model->tensor_count; i++) {
        const tensor_menu *menu = &choices->menus[i];
        uint64_t least = UINT64_MAX, most = 0;
        for (int k = 0; k < menu->count; k++) {
            tensor_type type = tensor_type_of(menu->types[k]);
            uint64_t bytes = model_padded_bytes(model_tensor_bytes_as(&choices->model->tensors[i], &type));
            least = MIN(least, bytes);
            most = MAX(most, bytes);
            total.chosen += k == menu->chosen ? bytes : 0;
        }
        total.least += least;
        total.most += most;
    }
    return total;
}

double plan_cost(const plan *choices) {
    double cost = 0;
    for (size_t i = 0; i < choices->model->tensor_count; i++)
        cost += choices->menus[i].costs[choices->menus[i].chosen];
    return cost;
}

uint64_t plan_identity(const plan *choices) {
    uint64_t types = 0;
    for (size_t i = 0; i < choices->model->tensor_count; i++)
        types = random_stream(types, 2 * plan_type(choices, i) + choices->menus[i].is_cautious);
    return types;
}
