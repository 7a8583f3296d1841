/* What a fit will take. Time is a count of operations over the speed of one small product, timed now. */
#include "base/size.h"
#include "base/team.h"
#include "fit/job.h"
#include "format/model_layout.h"
#include "kernel/dense.h"
#include "os/host.h"
#include "rounding/matrix_pass.h"

#include <math.h>
#include <stdio.h>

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
static double matrices_met(fit_job *job, const model_tensor *tensor) {
    const model_entry *used = model_architecture_entry(&job->model, "expert_used_count");
    return model_entry_number(model_tensor_is_expert_stack(tensor) ? used : NULL, 0, (double)tensor->shape[2]);
}

static void count_group(fit_job *job, const curvature_group *group, workload *work) {
    const model_tensor *first = group->weights[0];
    double columns = (double)first->shape[0], matrices = (double)first->shape[2], met = matrices_met(job, first);
    bool has_matrices = group->site >= 0;
    work->sums += met * columns * columns;
    work->factoring += has_matrices ? matrices * columns * columns * columns / 3 : 0;
    for (int i = 0; i < group->weight_count; i++) {
        const model_tensor *tensor = group->weights[i];
        double rows = (double)tensor->shape[1], fed = has_matrices ? columns : 0;
        int types = job->choices.menus[tensor - job->model.tensors].count;
        if (model_tensor_role(tensor->name).layer >= 0)
            work->forward += 2 * met * rows * columns;
        else
            work->head = fmax(work->head, 2 * rows * columns);
        work->pricing += matrices * fmin(rows, matrices > 1 ? PRICED_ROWS_OF_AN_EXPERT : PRICED_ROWS) * columns *
                         types * (PRICING_OPERATIONS + fed);
        work->rounding += matrices * rows * columns * (ROUNDING_OPERATIONS + fed);
    }
    uint64_t bytes = matrix_pass_bytes(job->source, group);
    if (bytes > work->largest_unit) {
        work->largest_unit = bytes;
        work->largest = first;
    }
}

static int files_rounded(const fit_job *job) {
    return job->options->dry_run ? 0 : job->target == TARGET_RULE ? TYPES_IN_A_SEARCH : (int)job->file_count;
}

static bool estimate_seconds(fit_job *job, const workload *work, double *seconds) {
    const calibration *measuring = &job->measuring;
    double quick = 0, exact = 0, tokens = 0, files = files_rounded(job);
    if (!probe_speed(job->context, true, &quick) || !probe_speed(job->context, false, &exact))
        return false;
    for (size_t i = 0; i < measuring->row_count; i++)
        tokens += (double)measuring->rows[i].length;
    double calibrating = 0;
    if (measuring->needs.curvature_bytes)
        calibrating += tokens * ((2 + measuring->needs.repeated) * work->forward + work->sums + work->head);
    if (job->correcting.streams)
        calibrating += tokens * files * (3 * work->forward + job->correcting.operations);
    double proving = (double)job->held_out.tokens * (work->forward * (files + 1) + work->head * 2 * files);
    *seconds =
        calibrating / (CALIBRATION_SHARE * quick) + proving / (PROOF_SHARE * exact) +
        (work->factoring * (files > 0 ? 2 : 1) / FACTORING_SHARE + work->pricing + files * work->rounding) / exact;
    *seconds /= team_size(job->context);
    return true;
}

static uint64_t output_bytes(fit_job *job) {
    uint64_t most = job->header_bytes + plan_measure(&job->choices).most, bytes = 0;
    for (size_t i = 0; !job->options->dry_run && i < job->file_count; i++) {
        uint64_t machine = job->header_bytes + job->machine.bytes[BUDGET_CPU] + job->machine.bytes[BUDGET_GPU];
        bytes += MIN(most, job->target == TARGET_SIZES     ? job->sizes[i]
                           : job->target == TARGET_MACHINE ? machine
                                                           : most);
    }
    return bytes;
}

/* Each phase takes what it can use of what is left. */
static bool estimate_memory(fit_job *job, const workload *work, uint64_t *bytes) {
    snug_context *context = job->context;
    uint64_t left = host_memory_left(context), whole = model_parameters(&job->model) * sizeof(float) + job->model.bytes;
    if (work->largest_unit > left)
        return fail(context, "rounding %s needs %s, but only %s may be used for it; raise --memory",
                    work->largest->name, size_describe(work->largest_unit).text, size_describe(left).text);
    uint64_t correcting = job->correcting.needs.memory;
    /* From the second file or trial on, the original's hidden states are held too. */
    if (correcting && files_rounded(job) > 1)
        correcting += fit_hidden_state_bytes(job) + GROWTH_BYTES;
    if (correcting > left)
        return fail(context,
                    "correcting a block needs %s, but only %s may be used for it; raise --memory, or lower --effort",
                    size_describe(correcting).text, size_describe(left).text);
    uint64_t most = MAX(MAX(job->measuring.needs.memory, correcting), work->largest_unit * context->threads);
    *bytes = host_resident_memory() + MIN(left, MAX(most, job->options->dry_run ? 0 : whole));
    if (job->options->dry_run)
        return true;
    model_arithmetic how;
    if (!fit_arithmetic(job, &how))
        return false;
    if (!job->measuring.run)
        return true;
    if (how.memory <= GROWTH_BYTES)
        return host_refuse_memory(context, context->memory - how.memory + GROWTH_BYTES);
    replay_job proof = {job->held_out.rows, job->held_out.count, .memory = how.memory - GROWTH_BYTES};
    return replay_forecast(job->measuring.run, &proof, &(replay_needs){0});
}

/* Both streams of the rows; and in a search, each further trial's own corrected tensors. */
static uint64_t correction_disk_bytes(fit_job *job) {
    uint64_t bytes = job->correcting.needs.carried_bytes * job->measuring.work.sharers;
    for (size_t i = 0; job->target == TARGET_RULE && i < job->model.tensor_count; i++)
        if (job->choices.menus[i].is_corrected)
            bytes += (FIT_MOST_TRIALS - 1) * model_tensor_weights(&job->model.tensors[i]) * TRIAL_BITS / 8;
    return bytes;
}

static void announce(snug_context *context, double seconds, uint64_t memory, uint64_t work, uint64_t outputs) {
    const char *unit = seconds < 120 ? "seconds" : seconds < 7200 ? "minutes" : "hours";
    double count = seconds / (seconds < 120 ? 1 : seconds < 7200 ? 60 : 3600);
    context_note(context, "Estimate: about %.0f %s, up to %s of memory, and on disk %s of work and %s of output.",
                 fmax(count, 2), unit, size_describe(memory).text, size_describe(work).text,
                 size_describe(outputs).text);
}

bool fit_estimate(fit_job *job) {
    snug_context *context = job->context;
    workload work = {0};
    for (size_t i = 0; i < job->source->group_count; i++)
        count_group(job, &job->source->groups[i], &work);
    double seconds = 0;
    uint64_t memory = 0, outputs = output_bytes(job);
    if (!estimate_seconds(job, &work, &seconds) || !estimate_memory(job, &work, &memory))
        return false;
    /* Rounded weights wait in the journal, by which time the checkpoints and activations are gone. */
    uint64_t journalled = outputs - MIN(job->finished.file.size, outputs);
    uint64_t rounding = job->measuring.needs.curvature_bytes + journalled + correction_disk_bytes(job);
    uint64_t disk = MAX(calibration_disk_bytes(&job->measuring), rounding);
    announce(context, seconds, memory, disk, outputs);
    const char *folder = file_parent(&job->memory, job->finished.file.path), *output = fit_output_path(job, 0);
    const char *output_folder = output ? file_parent(&job->memory, output) : NULL;
    if (!folder || !output_folder)
        return false;
    uint64_t with_outputs = rounding + outputs;
    return folder_require_space(context, folder,
                                file_shares_disk(folder, output_folder) ? MAX(disk, with_outputs) : disk) &&
           result_set(context, job->result, "estimate",
                      json_pack("{s:f, s:I, s:I, s:I}", "seconds", seconds, "memory_bytes", (json_int_t)memory,
                                "work_bytes", (json_int_t)disk, "output_bytes", (json_int_t)outputs));
}
