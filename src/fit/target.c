/* What the user asked the file to fit. */
#include "base/size.h"
#include "fit/job.h"
#include "format/model_layout.h"
#include "format/provenance.h"
#include "ledger/settings.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_TIGHTENINGS = 8 };

bool fit_choose_target(fit_job *job) {
    const snug_fit_options *options = job->options;
    int sizes = (options->size > 0) + !!options->bits_per_weight + !!options->like;
    int rules = (options->max_kld > 0) + !!options->rule, machines = serving_is_given(&options->serving);
    if (!(options->max_kld >= 0))
        return fail(job->context, "--max-kld must be a number above 0");
    if (sizes + rules + machines > 1)
        return fail(job->context, "give one target: --size, --bpw, --like, --max-kld, --rule, or a machine (--ram, "
                                  "--vram, -c and llama-server's other flags)");
    if (rules && options->dry_run)
        return fail(job->context, "--max-kld and --rule measure real files, so they cannot be a --dry-run");
    if (options->dry_run && options->bits_per_weight && strchr(options->bits_per_weight, ','))
        return fail(job->context, "a --dry-run prints one recipe; give one --bpw, and --work to share the calibration");
    if (options->imatrix &&
        (options->calibration.text.count || options->calibration.vocabulary_sweep || options->calibration.tokens))
        return fail(job->context,
                    "--imatrix stands in for calibration; leave out --calibration, --tokens and --vocab-sweep");
    model_arithmetic how;
    if (!arithmetic_parse(job->context, &(snug_arithmetic_options){.activations = options->activations}, &how))
        return false;
    job->activations = how.activations;
    job->target = sizes                          ? TARGET_SIZES
                  : rules                        ? TARGET_RULE
                  : options->recipe && !machines ? TARGET_RECIPE
                                                 : TARGET_MACHINE;
    job->file_count = 1;
    return true;
}

bool fit_read_bits_per_weight(fit_job *job) {
    const char *list = job->options->bits_per_weight;
    job->file_count = 0;
    for (const char *at = list; *(at += strspn(at, ", ")); at += strcspn(at, ", ")) {
        char *label = pool_string(&job->memory, at, strcspn(at, ", ")), *end = NULL;
        double bits = label ? strtod(label, &end) : 0;
        if (!label || *end || !(bits > 0 && bits <= 64) || job->file_count == FIT_MAX_FILES)
            return fail(job->context, "--bpw needs up to %d numbers such as 4.25 or 3,4,5, not '%s'", FIT_MAX_FILES,
                        list);
        job->size_labels[job->file_count] = label;
        job->sizes[job->file_count] = (uint64_t)(bits * (double)model_parameters(&job->model) / 8);
        for (size_t i = 0; i < job->file_count; i++)
            if (job->sizes[i] == job->sizes[job->file_count])
                return fail(job->context, "--bpw lists %s twice", label);
        job->file_count++;
    }
    return job->file_count > 0 || fail(job->context, "--bpw needs a number such as 4.25");
}

static bool read_like(fit_job *job) {
    model_file other;
    bool ok = model_open(job->context, job->options->like, MODEL_HEADER_ONLY, &other);
    uint64_t stored = 0;
    for (size_t i = 0; ok && i < other.part_count; i++)
        stored += other.parts[i].size;
    /* Some writers leave out the last padding; a header fetched alone still says how large its file is. */
    job->sizes[0] = other.bytes - stored <= other.alignment * other.part_count ? stored : other.bytes;
    model_close(&other);
    return ok;
}

/* A misspelt rule would otherwise leave its tensors to the allocation, or to a broader rule, unnoticed. */
static bool note_idle_rules(fit_job *job) {
    const recipe *rules = &job->rules;
    bool *used = POOL_ARRAY(&job->memory, bool, rules->count);
    for (size_t i = 0; used && i < job->model.tensor_count; i++) {
        const recipe_rule *rule = NULL;
        if (!recipe_match_in_model(rules, model_is_tied(&job->model), job->model.tensors[i].name, &rule))
            return false;
        if (rule)
            used[rule - rules->rules] = true;
    }
    size_t idle = 0, first = 0;
    for (size_t i = 0; used && i < rules->count; i++)
        if (!used[i] && idle++ == 0)
            first = i;
    if (idle)
        context_note(job->context, "The rule on line %d of %s takes no tensor%s; snug recipe check says why.",
                     rules->rules[first].line, rules->label, idle > 1 ? ", nor do some later ones" : "");
    return used;
}

/* In a line pasted from llama-server, --device is meant for the server too. `cpu` is no word of its. */
static bool plan_machine(fit_job *job) {
    snug_serving serving = job->options->serving;
    const char *device = job->context->device_name;
    if (!serving.devices && *device && strcasecmp(device, "cpu") != 0)
        serving.devices = device;
    if (!budget_plan(job->context, &job->model, &serving, &job->machine))
        return false;
    bool uses_cpu = false;
    for (size_t i = 0; i < job->model.tensor_count; i++)
        uses_cpu |= job->machine.homes[i].cpu_share > 0;
    if (!uses_cpu && !job->options->activations)
        job->activations = ACTIVATIONS_FLOAT;
    return true;
}

/* A copy of a quantized source would meet any bound, however far both are from the original. */
static bool check_source(fit_job *job) {
    if (!model_is_quantized(&job->model))
        return true;
    if (job->target == TARGET_RULE)
        return fail(job->context,
                    "%s is itself quantized, so %s would say nothing about the original. Fit from the original's F16, "
                    "BF16 or F32 weights, or give a size: --size, --bpw or --like",
                    job->options->model, job->options->rule ? "--rule" : "--max-kld");
    context_note(job->context, "%s is itself quantized. Its errors stay in the new file, and no figure counts them.",
                 job->options->model);
    return true;
}

bool fit_read_target(fit_job *job) {
    const snug_fit_options *options = job->options;
    if (!check_source(job) || (options->recipe && !note_idle_rules(job)))
        return false;
    switch (job->target) {
    case TARGET_SIZES:
        job->sizes[0] = options->size;
        return options->size || (options->like ? read_like(job) : fit_read_bits_per_weight(job));
    case TARGET_RULE:
        return (options->rule ? rule_load(&job->memory, options->rule, &job->rule)
                              : rule_from_kld(&job->memory, options->max_kld, &job->rule)) &&
               rule_record(job->context, &job->rule, "rule", job->result);
    case TARGET_MACHINE:
        if (!plan_machine(job))
            return false;
        for (size_t i = 0; i < job->machine.assumptions.count; i++)
            context_note(job->context, "%s", job->machine.assumptions.items[i]);
        return true;
    default:
        return true;
    }
}

static bool refuse_size(fit_job *job, const char *target) {
    uint64_t least = job->header_bytes + plan_measure(&job->choices).least;
    return fail(job->context, "no file fits %s: the smallest possible is %s (%" PRIu64 " bytes, %.2f bits per weight)",
                target, size_describe(least).text, least, 8.0 * (double)least / (double)model_parameters(&job->model));
}

static bool allocate_for_size(fit_job *job, uint64_t bytes) {
    bool fits = bytes >= job->header_bytes + plan_measure(&job->choices).least;
    return (!fits || plan_allocate(job->context, &job->choices, bytes - job->header_bytes, NULL, &fits)) &&
           (fits || refuse_size(job, size_describe(bytes).text));
}

static bool refuse_machine(fit_job *job, const machine_budget *budget) {
    const char *room = pool_format(&job->memory, "the %s of RAM%s%s%s that this machine and context leave for weights",
                                   size_describe(budget->bytes[BUDGET_CPU]).text, budget->serving.vram ? " and " : "",
                                   budget->serving.vram ? size_describe(budget->bytes[BUDGET_GPU]).text : "",
                                   budget->serving.vram ? " of VRAM" : "");
    return room && refuse_size(job, room);
}

/* The budgets assume that the other buffers do not depend on the types. Where they do, as when a pinned tensor is too
 * large for the room kept to stream it to a GPU, the ledger shows it, and the weights give way. */
static bool allocate_for_machine(fit_job *job) {
    machine_budget budget = job->machine;
    tensor_type *types = POOL_ARRAY(&job->memory, tensor_type, job->model.tensor_count);
    for (int attempt = 0; types; attempt++) {
        bool fits = false;
        uint64_t missing[BUDGET_DEVICES];
        if (!plan_allocate(job->context, &job->choices, 0, &budget, &fits))
            return false;
        if (!fits || attempt == MAX_TIGHTENINGS)
            return refuse_machine(job, &budget);
        for (size_t i = 0; i < job->model.tensor_count; i++)
            types[i] = tensor_type_of(plan_type(&job->choices, i));
        if (!budget_shortfalls(&budget, types, missing))
            return false;
        if (!missing[BUDGET_CPU] && !missing[BUDGET_GPU])
            return true;
        for (int device = 0; device < BUDGET_DEVICES; device++) {
            uint64_t used = 0;
            for (size_t i = 0; i < job->model.tensor_count; i++)
                used += budget_tensor_bytes(&budget, i, types[i].id, device);
            if (missing[device])
                budget.bytes[device] = used - MIN(missing[device], used);
        }
    }
    return false;
}

bool fit_allocate_size(fit_job *job, uint64_t bytes) {
    return job->target == TARGET_MACHINE ? allocate_for_machine(job) : allocate_for_size(job, bytes);
}

uint64_t fit_target_bytes(const fit_job *job, size_t index) {
    return job->target == TARGET_SIZES ? job->sizes[index] : INT64_MAX;
}

bool fit_allocate(fit_job *job, size_t index) {
    return fit_allocate_size(job, fit_target_bytes(job, index));
}

bool fit_make_plan(fit_job *job) {
    plan_limits limits = {job->options->types, job->options->recipe ? &job->rules : NULL, job->target == TARGET_RECIPE,
                          job->target == TARGET_MACHINE ? &job->machine : NULL, job->activations};
    if (!plan_make(&job->memory, &job->model, job->source, &limits, &job->choices))
        return false;
    for (size_t i = 0; i < job->file_count; i++)
        if (!fit_allocate(job, i))
            return false;
    return true;
}
