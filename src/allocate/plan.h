/* The types that each tensor may take, what each would cost, and which is chosen. */
#pragma once

#include "format/recipe.h"
#include "ledger/budget.h"
#include "panel/panel.h"
#include "rounding/matrix_pass.h"

/* Every tensor's sensitivity is stated as its cost at this type, which fits nearly any row. */
#define SENSITIVITY_TYPE GGML_TYPE_Q4_0

typedef enum {
    CHOSEN_BY_COST,
    CHOSEN_BY_RULE,
    CHOSEN_FOR_SAFETY,
    CHOSEN_FOR_RANGE, /* of its activations */
    NEVER_QUANTIZED,
} choice_reason;

/* Plain bytes, which ranks can pass on, with room for every type that has a number. */
typedef struct {
    int types[TENSOR_TYPE_ID_LIMIT];
    double costs[TENSOR_TYPE_ID_LIMIT]; /* predicted KLD */
    int count;
    int chosen; /* an index into both */
    choice_reason reason;
    int overruled_line; /* of a rule that would change a tensor which is never quantized; otherwise 0 */
    double sensitivity; /* NaN where there is none */
    runtime_kind runtime;
    int widest_activation_block; /* where it will run; 0 where activations stay floats */
    bool is_unmeasured;          /* nothing says how much it matters, so it has no costs */
    bool is_probed;              /* see plan_probe */
    bool is_corrected;           /* see fit/correct.h */
    product_peaks peaks;         /* see allocate/overflow.h */
    bool has_guessed_peaks;
    bool is_cautious; /* rounded without feedback or correction, since the written file showed them to harm it */
    double surcharge; /* see plan_raise_price; as if at no bits */
} tensor_menu;

/* Against the choice that ignores the CPU's speed. */
typedef struct {
    double work_ratio, kld_ratio;
} speed_trade;

typedef struct {
    const model_file *model;
    tensor_menu *menus; /* one for each of its tensors */
    speed_trade trade;
    uint64_t header_bytes; /* what a file takes beside its tensors */
} plan;

typedef struct {
    const char *types;             /* names joined by commas; NULL: all that snug encodes, and the model's own */
    const recipe *rules;           /* may be NULL */
    bool rules_decide_all;         /* there is no target, so a tensor without a rule is an error */
    const machine_budget *machine; /* may be NULL */
    activation_mode activations;
    uint64_t header_bytes;
    runtime_kind runtime;
} plan_limits;

/* `curvature` may be NULL for a first look from names alone. Costs start at zero. */
bool plan_make(pool *memory, const model_file *model, const model_curvature *curvature, const plan_limits *limits,
               plan *out);

static inline runtime_kind plan_runtime(const plan *choices) {
    return choices->model->tensor_count ? choices->menus->runtime : RUNTIME_LLAMA;
}

static inline int plan_type(const plan *choices, size_t tensor) {
    return choices->menus[tensor].types[choices->menus[tensor].chosen];
}

/* Of all tensors with their padding: as chosen, at their smallest, and at their largest. */
typedef struct {
    uint64_t chosen, least, most;
} plan_sizes;
plan_sizes plan_measure(const plan *choices);
double plan_cost(const plan *choices);

/* Within `bytes` for the padded tensors; or, with a machine, within its budgets. `*fits` is false if nothing does. */
bool plan_allocate(snug_context *context, plan *choices, uint64_t bytes, const machine_budget *machine, bool *fits);

/* Strikes out the types that would overflow, and fills in the costs and sensitivities. */
bool plan_price(const matrix_rounder *rounder, plan *choices);
/* While lean curvature is measured: prices the blocks that are at hand into the journal, for plan_price to find. */
bool plan_price_ahead(const matrix_rounder *rounder, const plan *choices);
/* Gives the costs of tensors that no gradient reaches their scale: it rounds each alone, and measures the KLD on a
 * few of the rows. */
bool plan_probe(const matrix_rounder *rounder, replay *run, const panel *rows, plan *choices);

/* In its chosen type the tensor really costs `excess` more. Each bit more divides that by four. Allocation goes by
 * prices, which are the costs with such surcharges; predictions stay the costs alone. */
void plan_raise_price(plan *choices, size_t tensor, double excess);
double plan_price_of(const plan *choices, size_t tensor, int option);
/* Surcharges and caution hold for one file. */
void plan_forget_mending(plan *choices);
/* A hash of all choices that shape the file's tensors. */
uint64_t plan_identity(const plan *choices);
/* Whether a CPU keeps such a weight's activations, or sums of them, in F16. */
bool type_is_fragile(runtime_kind runtime, int type);
/* Rules out, where others are allowed, the types that large activations break first. False if none is chosen. */
bool plan_shun_fragile_types(plan *choices);

static inline bool menu_is_corrected(const tensor_menu *menu) {
    return menu->is_corrected && !menu->is_cautious;
}

/* [{name, layer, kind, weights, sensitivity}] for the tensors that have a sensitivity; or for all, and with `type`,
 * `bytes`, `predicted_kld`, `chosen_by` and, if there are any, `overflows`. */
json_t *plan_describe_tensors(const plan *choices, bool with_types);
/* {KIND: {types: {TYPE: tensors}, weights, bytes}}. */
json_t *plan_describe_kinds(snug_context *context, const plan *choices);
