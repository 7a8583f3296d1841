/* Memory and disk. Each phase takes what it can use of the memory that is left, and has a least that it needs. */
#include "fit/estimate.h"

#include "base/size.h"
#include "base/team.h"
#include "fit/output.h"
#include "format/model_layout.h"
#include "measure/memory_plan.h"
#include "os/host.h"

#include <math.h>

enum { TRIAL_BITS = 9, PAGE_FLOATS = 1024 };
/* What the process will have gained by the time of the proof: libraries' pages, and oneDNN's kernels. */
enum { GROWTH_BYTES = 48 << 20, GROWTH_BYTES_PER_THREAD = 4 << 20 };
/* What the texts will hold, where only the header has been read. */
enum { TEXT_BYTES = 16 << 20, TEXT_BYTES_PER_TOKEN = 32 };
/* Scoring holds back this part of a cap; see scorer_arithmetic. The self-check's replay gets three quarters. */
enum { RESERVED_PART = 20 };

typedef struct {
    uint64_t least, most;
} memory_range;

static void include_pass(memory_range *all, uint64_t least, uint64_t most, uint64_t unwritten) {
    most = MAX(least, most);
    *all = (memory_range){MAX(all->least, least), MAX(all->most, most - MIN(unwritten, most))};
}

static void include(memory_range *all, uint64_t least, uint64_t most) {
    include_pass(all, least, most, 0);
}

static uint64_t hidden_state_bytes(const fit_inputs *inputs) {
    return inputs->held_out.tokens * model_width(&inputs->model) * sizeof(float);
}

/* From the second file or trial on, the original's hidden states are held beside everything. */
static uint64_t remembered_bytes(const fit_inputs *inputs) {
    return estimate_roundings(inputs) > 1 ? hidden_state_bytes(inputs) : 0;
}

/* Of a block's H, the half above the diagonal is reserved and not written until the weights have gone. It takes no
 * memory where pages are small, as under a cap. */
static uint64_t unwritten_bytes(const fit_forecast *self) {
    const model_curvature *curvature = &self->provider->curvature;
    uint64_t bytes = 0;
    for (size_t i = 0; self->inputs->context->settings.memory && curvature->is_lean && i < curvature->group_count;
         i++) {
        const model_tensor *weight = curvature->groups[i].weights[0];
        if (curvature->groups[i].may_be_remade && weight->shape[2] == 1 && model_tensor_role(weight->name).layer == 0)
            bytes += weight->shape[0] * MAX(weight->shape[0] - PAGE_FLOATS, 0) / 2 * sizeof(float);
    }
    return bytes;
}

static bool count_calibration(fit_forecast *self, uint64_t left, memory_range *range) {
    const curvature_provider *provider = self->provider;
    if (!provider->run)
        return true;
    /* In the check against libllama. */
    replay_needs check;
    uint64_t lent = CURVATURE_LIBRARY_BYTES + model_largest_tensor_bytes(provider->model);
    replay_job one_row = {&(token_row){.length = AGREEMENT_TOKENS}, 1, .memory = MAX(left - MIN(lent, left), 1)};
    if (!curvature_foresee(provider, left, &self->calibration) || !replay_foresee(provider->run, &one_row, &check) ||
        (provider->curvature.is_lean && !curvature_remake_needs(provider, left, &self->remaking)))
        return false;
    include(range, lent + check.least_memory, check.memory);
    include_pass(range, self->calibration.least_memory, self->calibration.memory, unwritten_bytes(self));
    include_pass(range, CURVATURE_LIBRARY_BYTES + self->remaking.least_memory + remembered_bytes(self->inputs),
                 self->remaking.memory, unwritten_bytes(self));
    return true;
}

static bool count_rounding(fit_forecast *self, pool *memory, plan *choices, uint64_t left, memory_range *range) {
    const fit_inputs *inputs = self->inputs;
    const model_curvature *curvature = &self->provider->curvature;
    uint64_t threads = inputs->context->threads, remembered = remembered_bytes(inputs);
    for (size_t i = 0; i < curvature->group_count; i++) {
        const curvature_group *group = &curvature->groups[i];
        uint64_t bytes = matrix_pass_bytes(inputs->context, group, inputs->effort->rounding);
        /* A block's dense matrices come one at a time where only that block's are at hand. */
        bool is_alone = bytes * threads > left || (curvature->is_lean && group->weights[0]->shape[2] == 1);
        include(range, bytes + remembered, is_alone ? 0 : bytes * threads);
    }
    if (!inputs->effort->corrects || !self->provider->row_count || inputs->options->dry_run)
        return true;
    matrix_rounder rounder = {inputs->context, curvature, .effort = inputs->effort->rounding};
    corrector opened;
    bool ok = corrector_open(memory, &rounder, self->provider, choices, &opened);
    self->correction = (corrector){.needs = opened.needs, .operations = opened.operations, .share = opened.share};
    corrector_close(&opened);
    include(range, self->correction.needs.memory + remembered, 0);
    return ok;
}

static bool count_proof(fit_forecast *self, uint64_t left, memory_range *range) {
    const fit_inputs *inputs = self->inputs;
    snug_context *context = inputs->context;
    const model_file *model = &inputs->model;
    if (inputs->options->dry_run)
        return true;
    score_request all = held_out_request(inputs, NULL);
    memory_needs needs = {&all, &model, 1, .candidates = 1, .other_bytes = hidden_state_bytes(inputs)};
    uint64_t beside = memory_of_scoring(context, &needs, 0);
    replay_job job = {inputs->held_out.rows, inputs->held_out.count, .memory = MAX(left - MIN(beside, left), 1)};
    replay *run = self->provider->run ? self->provider->run : replay_sketch(context, model, &(replay_settings){0});
    bool ok = run && replay_foresee(run, &job, &self->proof);
    if (run != self->provider->run)
        replay_close(run);
    uint64_t least = self->proof.least_memory;
    include(range, memory_of_scoring(context, &needs, least + least / 16), beside + self->proof.memory);
    include(range, hidden_state_bytes(inputs) + least / 3 * 4, 0);
    return ok;
}

static uint64_t unread_text_bytes(const fit_forecast *self) {
    const fit_inputs *inputs = self->inputs;
    uint64_t tokens = self->provider->settings.tokens + inputs->held_out.tokens;
    return inputs->model.tensors[0].data ? 0 : TEXT_BYTES + tokens * TEXT_BYTES_PER_TOKEN;
}

static bool count_memory(fit_forecast *self, pool *memory, plan *choices) {
    snug_context *context = self->inputs->context;
    uint64_t left = host_memory_left(context);
    memory_range range = {0};
    if (!count_calibration(self, left, &range) || !count_rounding(self, memory, choices, left, &range) ||
        !count_proof(self, left, &range))
        return false;
    host_trim_memory();
    uint64_t held = host_resident_memory() + unread_text_bytes(self),
             grown = held + GROWTH_BYTES + (uint64_t)context->threads * GROWTH_BYTES_PER_THREAD;
    uint64_t least = grown + range.least;
    self->least_beside = range.least;
    self->least_memory = least + least / (RESERVED_PART - 1);
    self->memory = MAX(MIN(grown + range.most, context->memory + (context->settings.memory ? 0 : held)),
                       least - unwritten_bytes(self));
    return true;
}

static uint64_t output_bytes(const fit_inputs *inputs, const plan *choices) {
    uint64_t most = choices->header_bytes + plan_measure(choices).most, bytes = 0;
    for (size_t i = 0; !inputs->options->dry_run && i < inputs->target.file_count; i++) {
        const fit_target *target = &inputs->target;
        uint64_t machine = choices->header_bytes + budget_total_bytes(&target->machine, BUDGET_CPU);
        bytes += MIN(most, target->kind == TARGET_MACHINE ? machine : target_bytes(target, i));
    }
    return bytes;
}

/* Both streams of the rows; and in a search, each further trial's own corrected tensors. */
static uint64_t correction_disk_bytes(const fit_forecast *self) {
    const plan *choices = self->choices;
    uint64_t bytes = self->correction.needs.carried_bytes * MAX(self->provider->work.sharers, 1);
    for (size_t i = 0; self->inputs->target.kind == TARGET_RULE && i < choices->model->tensor_count; i++)
        if (choices->menus[i].is_corrected)
            bytes += (FIT_MOST_TRIALS - 1) * model_tensor_weights(&choices->model->tensors[i]) * TRIAL_BITS / 8;
    return bytes;
}

/* All of them, or where they go straight into the output, those that are corrected. */
static uint64_t journalled_bytes(const fit_forecast *self) {
    const plan *choices = self->choices;
    if (!fit_rounds_in_place(self->inputs, self->provider))
        return self->outputs;
    double weights = 0;
    for (size_t i = 0; i < choices->model->tensor_count; i++)
        weights += choices->menus[i].is_corrected ? (double)model_tensor_weights(&choices->model->tensors[i]) : 0;
    return (uint64_t)((double)self->outputs * weights / (double)model_parameters(choices->model));
}

/* Rounded tensors wait in the journal, by which time the checkpoints and activations are gone. */
static uint64_t rounding_disk_bytes(const fit_forecast *self, const curvature_needs *needs, uint64_t journalled) {
    return needs->curvature_bytes + self->remaking.stored_bytes + self->remaking.spilled_bytes +
           correction_disk_bytes(self) + journalled_bytes(self) - MIN(journalled, journalled_bytes(self));
}

/* A short calibration saves one checkpoint, or none. */
static uint64_t calibration_disk_bytes(const fit_forecast *self) {
    curvature_needs needs = self->calibration;
    double asked = self->provider->settings.checkpoint_seconds;
    double saves = self->measuring_seconds / (asked > 0 ? asked : CHECKPOINT_SECONDS);
    needs.checkpoint_bytes = saves < 1 ? 0 : saves < 2 ? needs.checkpoint_bytes / 2 : needs.checkpoint_bytes;
    return curvature_disk_bytes(&needs);
}

bool estimate_make(pool *memory, const fit_inputs *inputs, const curvature_provider *provider, plan *choices,
                   fit_forecast *out) {
    *out = (fit_forecast){inputs, provider, choices, .outputs = output_bytes(inputs, choices)};
    if (!count_memory(out, memory, choices) || !estimate_time(out))
        return false;
    uint64_t rounding = rounding_disk_bytes(out, &out->calibration, 0);
    for (size_t i = 0; i < inputs->target.baseline_count; i++)
        rounding += inputs->target.baselines[i].bytes;
    out->work = MAX(calibration_disk_bytes(out), rounding);
    return true;
}

static double total_seconds(const fit_forecast *self) {
    double seconds = 0;
    for (int phase = 0; phase < PHASE_COUNT; phase++)
        seconds += self->seconds[phase];
    return seconds;
}

void estimate_announce(const fit_forecast *self) {
    context_note(self->inputs->context,
                 "Estimate: about %s, up to %s of memory, and on disk %s of work and %s of output.",
                 duration_describe(total_seconds(self)).text, size_describe(self->memory).text,
                 size_describe(self->work).text, size_describe(self->outputs).text);
}

bool estimate_describe(const fit_forecast *self, json_t *result) {
    const double *seconds = self->seconds;
    const char *keep = self->provider->run ? provider_keeps(self->provider) : NULL;
    return result_set(self->inputs->context, result, "estimate",
                      json_pack("{s:f, s:{s:f, s:f, s:f, s:f}, s:i, s:I, s:I, s:I, s:I, s:s?}", "seconds",
                                total_seconds(self), "phases", "preparing", seconds[PHASE_PREPARING], "calibrating",
                                seconds[PHASE_CALIBRATING], "pricing", seconds[PHASE_PRICING], "rounding_and_proof",
                                seconds[PHASE_ROUNDING_AND_PROOF], "threads", self->inputs->context->threads,
                                "memory_bytes", (json_int_t)self->memory, "least_memory_bytes",
                                (json_int_t)self->least_memory, "work_bytes", (json_int_t)self->work, "output_bytes",
                                (json_int_t)self->outputs, "keep", keep));
}

/* What the process holds varies a little from run to run, and the stated least has room for that. */
bool estimate_require_memory(const fit_forecast *self) {
    snug_context *context = self->inputs->context;
    bool fits = context->settings.memory ? self->least_memory <= context->memory + GROWTH_BYTES / 8
                                         : self->least_beside <= context->memory;
    return fits || host_refuse_cap(context, "this fit", self->least_memory);
}

bool estimate_require_disk(const fit_forecast *self, const journal *kept) {
    pool memory = {.context = self->inputs->context};
    const curvature_needs *needs = &self->provider->needs;
    const char *folder = file_parent(&memory, kept->file.path);
    const char *output = fit_output_path(&memory, self->inputs, self->choices, 0);
    const char *output_folder = output ? file_parent(&memory, output) : NULL;
    bool ok = folder && output_folder;
    uint64_t rounding = rounding_disk_bytes(self, needs, kept->file.size) +
                        (ok && file_shares_disk(folder, output_folder)
                             ? self->outputs - MIN(output_unfinished_bytes(memory.context, output), self->outputs)
                             : 0);
    ok = ok && folder_require_space(memory.context, folder, MAX(curvature_disk_bytes(needs), rounding));
    pool_free(&memory);
    return ok;
}
