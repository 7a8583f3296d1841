/* What a fit will take. Time is a count of operations over the speed of one small product, timed now. */
#include "fit/result.h"

#include "base/size.h"
#include "fit/output.h"
#include "format/model_layout.h"
#include "kernel/dense.h"
#include "os/host.h"

#include <math.h>

/* Shares of the probe's speed that whole phases reach, and what the searches for scales cost a weight in f32
 * operations. bench/scaling.py sets the estimate beside the measured time. */
static const double CALIBRATION_SHARE = 0.35, FACTORING_SHARE = 0.35, PROOF_SHARE = 0.6;
static const double ROUNDING_OPERATIONS = 4500, PRICING_OPERATIONS = 6000;
enum { PRICED_ROWS = 64, PRICED_ROWS_OF_AN_EXPERT = 32, TYPES_IN_A_SEARCH = 3, TRIAL_BITS = 9 };

/* What the process will have gained by the time of the proof: libraries' pages, and oneDNN's kernels. */
enum { GROWTH_BYTES = 24 << 20 };

/* In floating-point operations. */
typedef struct {
    double forward, sums; /* for each token */
    double head;          /* the same */
    double factoring, pricing, rounding;
    uint64_t largest_unit; /* bytes */
    const model_tensor *largest;
} workload;

/* On all threads, each as quick as this one. */
static bool probe_speed(snug_context *context, bool approximate, double *per_second) {
    enum { SIDE = 384, TRIES = 4 };
    pool memory = {.context = context};
    float *values = POOL_ARRAY(&memory, float, 2 * SIDE * SIDE);
    bool ok = values;
    double least = INFINITY;
    for (int i = 0; ok && i < TRIES; i++) {
        double started = host_seconds();
        ok = dense_product(context, (matrix_product){SIDE, SIDE, SIDE, plain(values, SIDE), transposed(values, SIDE),
                                                     values + SIDE * SIDE, SIDE, .approximate = approximate});
        least = fmin(least, host_seconds() - started);
    }
    *per_second = 2.0 * SIDE * SIDE * SIDE / fmax(least, 1e-6) * MIN(context->threads, host_cores());
    pool_free(&memory);
    return ok;
}

/* How many of a tensor's matrices a token meets. */
static double matrices_met(const model_file *model, const model_tensor *tensor) {
    const model_entry *used = model_architecture_entry(model, "expert_used_count");
    return model_entry_number(model_tensor_is_expert_stack(tensor) ? used : NULL, 0, (double)tensor->shape[2]);
}

static void count_group(const plan *choices, const curvature_group *group, workload *work) {
    const model_tensor *first = group->weights[0];
    double columns = (double)first->shape[0], matrices = (double)first->shape[2],
           met = matrices_met(choices->model, first);
    bool has_matrices = group->site >= 0;
    work->sums += met * columns * columns;
    work->factoring += has_matrices ? matrices * columns * columns * columns / 3 : 0;
    for (int i = 0; i < group->weight_count; i++) {
        const model_tensor *tensor = group->weights[i];
        double rows = (double)tensor->shape[1], fed = has_matrices ? columns : 0;
        int types = choices->menus[tensor - choices->model->tensors].count;
        if (model_tensor_role(tensor->name).layer >= 0)
            work->forward += 2 * met * rows * columns;
        else
            work->head = fmax(work->head, 2 * rows * columns);
        work->pricing += matrices * fmin(rows, matrices > 1 ? PRICED_ROWS_OF_AN_EXPERT : PRICED_ROWS) * columns *
                         types * (PRICING_OPERATIONS + fed);
        work->rounding += matrices * rows * columns * (ROUNDING_OPERATIONS + fed);
    }
    uint64_t bytes = matrix_pass_bytes(group);
    if (bytes > work->largest_unit) {
        work->largest_unit = bytes;
        work->largest = first;
    }
}

static int files_rounded(const fit_inputs *inputs) {
    return inputs->options->dry_run             ? 0
           : inputs->target.kind == TARGET_RULE ? TYPES_IN_A_SEARCH
                                                : (int)inputs->target.file_count;
}

static bool estimate_seconds(const fit_crew *crew, const workload *work, double *seconds) {
    const fit_inputs *inputs = crew->inputs;
    const curvature_provider *provider = crew->provider;
    double quick = 0, exact = 0, tokens = 0, files = files_rounded(inputs);
    if (!probe_speed(inputs->context, true, &quick) || !probe_speed(inputs->context, false, &exact))
        return false;
    for (size_t i = 0; i < provider->row_count; i++)
        tokens += (double)provider->rows[i].length;
    double calibrating = 0;
    if (provider->needs.curvature_bytes)
        calibrating += tokens * ((2 + provider->needs.repeated) * work->forward + work->sums + work->head);
    if (crew->corrector->streams)
        calibrating += tokens * files * (3 * work->forward + crew->corrector->operations);
    double proving = (double)inputs->held_out.tokens * (work->forward * (files + 1) + work->head * 2 * files);
    *seconds =
        calibrating / (CALIBRATION_SHARE * quick) + proving / (PROOF_SHARE * exact) +
        (work->factoring * (files > 0 ? 2 : 1) / FACTORING_SHARE + work->pricing + files * work->rounding) / exact;
    *seconds /= crew->size;
    return true;
}

static uint64_t output_bytes(const fit_inputs *inputs, const plan *choices) {
    uint64_t most = choices->header_bytes + plan_measure(choices).most, bytes = 0;
    for (size_t i = 0; !inputs->options->dry_run && i < inputs->target.file_count; i++) {
        const fit_target *target = &inputs->target;
        uint64_t machine =
            choices->header_bytes + target->machine.bytes[BUDGET_CPU] + target->machine.bytes[BUDGET_GPU];
        bytes += MIN(most, target->kind == TARGET_MACHINE ? machine : target_bytes(target, i));
    }
    return bytes;
}

/* Each phase takes what it can use of what is left. */
static bool estimate_memory(const fit_crew *crew, const workload *work, uint64_t *bytes) {
    const fit_inputs *inputs = crew->inputs;
    snug_context *context = inputs->context;
    uint64_t left = host_memory_left(context),
             whole = model_parameters(&inputs->model) * sizeof(float) + inputs->model.bytes;
    if (work->largest_unit > left)
        return fail_as(context, ERROR_OUT_OF_MEMORY,
                       "rounding %s needs %s, but only %s may be used for it; raise --memory", work->largest->name,
                       size_describe(work->largest_unit).text, size_describe(left).text);
    uint64_t correcting = crew->corrector->needs.memory;
    /* From the second file or trial on, the original's hidden states are held too. */
    if (correcting && files_rounded(inputs) > 1)
        correcting += scorer_hidden_state_bytes(crew->scorer) + GROWTH_BYTES;
    if (correcting > left)
        return fail_as(context, ERROR_OUT_OF_MEMORY,
                       "correcting a block needs %s, but only %s may be used for it; raise --memory, or lower --effort",
                       size_describe(correcting).text, size_describe(left).text);
    uint64_t most = MAX(MAX(crew->provider->needs.memory, correcting), work->largest_unit * context->threads);
    *bytes = host_resident_memory() + MIN(left, MAX(most, inputs->options->dry_run ? 0 : whole));
    if (inputs->options->dry_run)
        return true;
    model_arithmetic how;
    if (!scorer_arithmetic(crew->scorer, &how))
        return false;
    if (!crew->provider->run)
        return true;
    if (how.memory <= GROWTH_BYTES)
        return host_refuse_memory(context, context->memory - how.memory + GROWTH_BYTES);
    replay_job proof = {inputs->held_out.rows, inputs->held_out.count, .memory = how.memory - GROWTH_BYTES};
    return replay_forecast(crew->provider->run, &proof, &(replay_needs){0});
}

/* Both streams of the rows; and in a search, each further trial's own corrected tensors. */
static uint64_t correction_disk_bytes(const fit_crew *crew, const plan *choices) {
    uint64_t bytes = crew->corrector->needs.carried_bytes * crew->provider->work.sharers;
    for (size_t i = 0; crew->inputs->target.kind == TARGET_RULE && i < choices->model->tensor_count; i++)
        if (choices->menus[i].is_corrected)
            bytes += (FIT_MOST_TRIALS - 1) * model_tensor_weights(&choices->model->tensors[i]) * TRIAL_BITS / 8;
    return bytes;
}

static void announce(snug_context *context, double seconds, uint64_t memory, uint64_t work, uint64_t outputs) {
    const char *unit = seconds < 120 ? "seconds" : seconds < 7200 ? "minutes" : "hours";
    double count = seconds / (seconds < 120 ? 1 : seconds < 7200 ? 60 : 3600);
    context_note(context, "Estimate: about %.0f %s, up to %s of memory, and on disk %s of work and %s of output.",
                 fmax(count, 2), unit, size_describe(memory).text, size_describe(work).text,
                 size_describe(outputs).text);
}

bool fit_estimate(pool *memory, const fit_crew *crew, const plan *choices, json_t *result) {
    snug_context *context = memory->context;
    workload work = {0};
    for (size_t i = 0; i < crew->provider->curvature.group_count; i++)
        count_group(choices, &crew->provider->curvature.groups[i], &work);
    double seconds = 0;
    uint64_t peak = 0, outputs = output_bytes(crew->inputs, choices);
    if (!estimate_seconds(crew, &work, &seconds) || !estimate_memory(crew, &work, &peak))
        return false;
    /* Rounded weights wait in the journal, by which time the checkpoints and activations are gone. */
    uint64_t journalled = outputs - MIN(crew->rounder->journal->file.size, outputs);
    uint64_t rounding = crew->provider->needs.curvature_bytes + journalled + correction_disk_bytes(crew, choices);
    uint64_t disk = MAX(provider_disk_bytes(crew->provider), rounding);
    announce(context, seconds, peak, disk, outputs);
    const char *folder = file_parent(memory, crew->rounder->journal->file.path),
               *output = fit_output_path(memory, crew->inputs, choices, 0);
    const char *output_folder = output ? file_parent(memory, output) : NULL;
    if (!folder || !output_folder)
        return false;
    uint64_t with_outputs = rounding + outputs;
    return folder_require_space(context, folder,
                                file_shares_disk(folder, output_folder) ? MAX(disk, with_outputs) : disk) &&
           result_set(context, result, "estimate",
                      json_pack("{s:f, s:I, s:I, s:I}", "seconds", seconds, "memory_bytes", (json_int_t)peak,
                                "work_bytes", (json_int_t)disk, "output_bytes", (json_int_t)outputs));
}
