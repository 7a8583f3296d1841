#include "fit/target.h"

#include "base/size.h"
#include "base/text.h"
#include "engine/ik/tools.h"
#include "format/protected_tensor.h"
#include "format/provenance.h"
#include "ledger/settings.h"
#include "report/collection.h"

#include <inttypes.h>
#include <string.h>

enum { MAX_TIGHTENINGS = 8 };

static bool check_release(snug_context *context, const snug_fit_options *options, bool has_sizes) {
    if (options->dry_run && (options->baseline || options->card))
        return fail(context, "--baseline and --card describe real files, so they cannot be a --dry-run");
    if (options->modelfile && (options->dry_run || options->split_max_size))
        return fail(context, "--modelfile names one whole file, so it cannot go with %s",
                    options->dry_run ? "--dry-run" : "--split-max-size");
    if (options->baseline && !has_sizes)
        return fail(context, "--baseline needs sizes to choose presets by, as in --like IQ4_XS,Q4_K_M,Q6_K");
    if (options->card && options->output && !file_is_folder(options->output) &&
        (string_ends_with(options->output, ".gguf") || file_exists(options->output)))
        return fail(context, "--card fills a folder, so -o must name one, not %s", options->output);
    return !options->repository || repository_is_valid(options->repository) ||
           fail(context, "--repo needs a name on the hub, as in owner/model-GGUF, not '%s'", options->repository);
}

static bool choose_runtime(snug_context *context, const snug_fit_options *options, runtime_kind *runtime) {
    const char *name = options->runtime ? options->runtime : "llama";
    *runtime =
        strcasecmp(name, "ik") == 0 || strcasecmp(name, runtime_name(RUNTIME_IK)) == 0 ? RUNTIME_IK : RUNTIME_LLAMA;
    if (*runtime == RUNTIME_LLAMA)
        return strcasecmp(name, "llama") == 0 || strcasecmp(name, runtime_name(RUNTIME_LLAMA)) == 0 ||
               fail(context, "--runtime is llama or ik, not '%s'", name);
    if (options->modelfile)
        return fail(context, "Ollama does not run ik_llama.cpp's types, so --modelfile cannot go with --runtime ik");
    return options->dry_run || options->estimate || ik_check_tools(context);
}

bool target_choose(snug_context *context, const snug_fit_options *options, fit_target *out) {
    int sizes = (options->size > 0) + !!options->sizes + !!options->bits_per_weight + !!options->like;
    int rules = (options->max_kld > 0) + !!options->rule, machines = serving_is_given(&options->serving);
    if (!(options->max_kld >= 0))
        return fail(context, "--max-kld must be a number above 0");
    if (sizes + rules + machines > 1)
        return fail(context, "give one target: --size, --bpw, --like, --max-kld, --rule, or a machine (--ram, "
                             "--vram, -c and llama-server's other flags)");
    if (options->decisions && !rules)
        return fail(context, "--decisions are the rows that judge a rule; add --rule");
    if (rules && options->speed != 0)
        return fail(context, "--speed needs a size or a machine, which says what preset to keep up with");
    if (rules && options->dry_run)
        return fail(context, "--max-kld and --rule measure real files, so they cannot be a --dry-run");
    if (!check_release(context, options, sizes) || !choose_runtime(context, options, &out->runtime))
        return false;
    if (options->imatrix &&
        (options->calibration.text.count || options->calibration.vocabulary_sweep || options->calibration.tokens))
        return fail(context,
                    "--imatrix stands in for calibration; leave out --calibration, --tokens and --vocab-sweep");
    model_arithmetic how;
    if (!arithmetic_parse(context, &(snug_arithmetic_options){.activations = options->activations}, &how))
        return false;
    out->context = context;
    out->activations = how.activations;
    out->kind = sizes                          ? TARGET_SIZES
                : rules                        ? TARGET_RULE
                : options->recipe && !machines ? TARGET_RECIPE
                                               : TARGET_MACHINE;
    out->file_count = 1;
    return true;
}

/* In a line pasted from llama-server, --device is meant for the server too. `cpu` is no word of its. */
static bool plan_machine(snug_context *context, const snug_fit_options *options, const model_file *model,
                         fit_target *self) {
    snug_serving serving = options->serving;
    const char *device = context->device_name;
    if (!serving.devices && *device && strcasecmp(device, "cpu") != 0)
        serving.devices = device;
    if (self->runtime == RUNTIME_IK)
        serving_turn_to_ik(model, &serving);
    if (!budget_plan(context, model, &serving, &self->machine))
        return false;
    bool uses_cpu = false;
    for (size_t i = 0; i < model->tensor_count; i++)
        uses_cpu |= self->machine.homes[i].cpu_share > 0;
    if (!uses_cpu && !options->activations)
        self->activations = ACTIVATIONS_FLOAT;
    for (size_t i = 0; i < self->machine.assumptions.count; i++)
        context_note(context, "%s", self->machine.assumptions.items[i]);
    return true;
}

/* Where the original fits, the most faithful file would be a copy of it, which nobody needs made. */
static bool settle_for_q8(pool *memory, const machine_budget *budget, snug_fit_options *options) {
    snug_context *context = memory->context;
    const model_file *model = budget->model;
    tensor_type q8 = tensor_type_of(GGML_TYPE_Q8_0), *types = POOL_ARRAY(memory, tensor_type, model->tensor_count);
    for (size_t i = 0; types && i < model->tensor_count; i++)
        types[i] = model->tensors[i].type;
    if (!types || !budget_holds(budget, types))
        return context_running(context);
    bool is_free = !options->types && !options->recipe && !model_is_quantized(model);
    for (size_t i = 0; i < model->tensor_count; i++)
        if (!tensor_protection(&model->tensors[i]) && tensor_type_fits(&q8, model->tensors[i].shape))
            types[i] = q8;
    if (is_free && budget_holds(budget, types)) {
        options->types = "q8_0";
        context_note(context,
                     "The original already fits this machine. snug makes Q8_0, which is smaller and hardly differs; "
                     "for another file, give --types or a size.");
    } else {
        context_note(context, "The original already fits this machine.");
    }
    return context_running(context);
}

/* A copy of a quantized source would meet any bound, however far both are from the original. */
static bool check_source(snug_context *context, const snug_fit_options *options, const model_file *model,
                         target_kind kind) {
    if (!model_is_quantized(model))
        return true;
    if (kind == TARGET_RULE)
        return fail(context,
                    "%s is itself quantized, so %s would say nothing about the original. Fit from the original's F16, "
                    "BF16 or F32 weights, or give a size: --size, --bpw or --like",
                    options->model, options->rule ? "--rule" : "--max-kld");
    context_note(context, "%s is itself quantized. Its errors stay in the new file, and no figure counts them.",
                 options->model);
    return true;
}

static bool read_by_kind(pool *memory, snug_fit_options *options, const model_file *model, fit_target *self) {
    snug_context *context = memory->context;
    switch (self->kind) {
    case TARGET_SIZES:
        return target_read_sizes(memory, options, model_parameters(model), self) &&
               (!options->dry_run || self->file_count == 1 ||
                fail(context, "a --dry-run prints one recipe; give one size, and --work to share the calibration"));
    case TARGET_RULE:
        return options->rule ? rule_load(memory, options->rule, &self->rule)
                             : rule_from_kld(memory, options->max_kld, &self->rule);
    case TARGET_MACHINE:
        return plan_machine(context, options, model, self) && settle_for_q8(memory, &self->machine, options);
    default:
        return true;
    }
}

bool target_read(pool *memory, snug_fit_options *options, const model_file *model, fit_target *self) {
    snug_context *context = memory->context;
    if (model->runtime == RUNTIME_IK && self->runtime != RUNTIME_IK)
        return fail(context, "%s has ik_llama.cpp's types, which the new file may keep; add --runtime ik",
                    options->model);
    const machine_budget *machine = self->kind == TARGET_MACHINE ? &self->machine : NULL;
    if (!check_source(context, options, model, self->kind) || !read_by_kind(memory, options, model, self) ||
        !(self->speed = speed_goal_make(memory, model, machine, options->speed, options->speed_on)))
        return false;
    self->speed->pace.runtime = self->runtime;
    return true;
}

static bool refuse_size(snug_context *context, const plan *choices, const char *target) {
    uint64_t least = choices->header_bytes + plan_measure(choices).least;
    return fail(context, "no file fits %s: the smallest possible is %s (%" PRIu64 " bytes, %.2f bits per weight)",
                target, size_describe(least).text, least,
                8.0 * (double)least / (double)model_parameters(choices->model));
}

static const preset *preset_of_size(const fit_target *self, uint64_t bytes) {
    for (size_t i = 0; i < self->file_count; i++)
        if (self->sizes[i] == bytes)
            return self->likes[i];
    return NULL;
}

static bool allocate_for_size(const fit_target *self, uint64_t bytes, plan *choices) {
    bool fits = bytes >= choices->header_bytes + plan_measure(choices).least;
    return (!fits || speed_goal_allocate(self->speed, preset_of_size(self, bytes), bytes - choices->header_bytes, NULL,
                                         choices, &fits)) &&
           (fits || refuse_size(self->context, choices, size_describe(bytes).text));
}

static bool refuse_machine(pool *memory, const plan *choices, const machine_budget *budget) {
    uint64_t vram = budget_total_bytes(budget, BUDGET_GPU);
    const char *room = pool_format(memory, "the %s of RAM%s%s%s that this machine and context leave for weights",
                                   size_describe(budget->bytes[BUDGET_CPU]).text, vram ? " and " : "",
                                   vram ? size_describe(vram).text : "", vram ? " of VRAM" : "");
    return room && refuse_size(memory->context, choices, room);
}

/* The budgets assume that the other buffers do not depend on the types. Where they do, as when a pinned tensor is too
 * large for the room kept to stream it to a GPU, the ledger shows it, and the weights give way. */
static bool allocate_for_machine(pool *memory, const fit_target *self, plan *choices) {
    machine_budget budget = self->machine;
    tensor_type *types = POOL_ARRAY(memory, tensor_type, choices->model->tensor_count);
    for (int attempt = 0; types; attempt++) {
        bool fits = false;
        uint64_t missing[BUDGET_DEVICES];
        if (!speed_goal_allocate(self->speed, NULL, 0, &budget, choices, &fits))
            return false;
        if (!fits || attempt == MAX_TIGHTENINGS)
            return refuse_machine(memory, choices, &budget);
        for (size_t i = 0; i < choices->model->tensor_count; i++)
            types[i] = tensor_type_of(plan_type(choices, i));
        if (!budget_shortfalls(&budget, types, missing))
            return false;
        if (memcmp(missing, (uint64_t[BUDGET_DEVICES]){0}, sizeof missing) == 0)
            return true;
        for (int device = 0; device < BUDGET_DEVICES; device++) {
            uint64_t used = 0;
            for (size_t i = 0; i < choices->model->tensor_count; i++)
                used += budget_tensor_bytes(&budget, i, types[i].id, device);
            if (missing[device])
                budget.bytes[device] = used - MIN(missing[device], used);
        }
    }
    return false;
}

bool target_allocate(const fit_target *self, uint64_t bytes, plan *choices) {
    pool memory = {.context = self->context};
    bool ok = self->kind == TARGET_MACHINE ? allocate_for_machine(&memory, self, choices)
                                           : allocate_for_size(self, bytes, choices);
    pool_free(&memory);
    return ok;
}

bool target_describe_speed(const fit_target *self, uint64_t bytes, const plan *choices, json_t *into) {
    return speed_goal_describe(self->speed, preset_of_size(self, bytes), bytes - choices->header_bytes, choices, into);
}

uint64_t target_bytes(const fit_target *self, size_t file) {
    return self->kind == TARGET_SIZES ? self->sizes[file] : INT64_MAX;
}
