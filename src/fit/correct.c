#include "fit/correct.h"

#include "base/team.h"
#include "curvature/ownership.h"
#include "device/device.h"
#include "os/host.h"
#include "rounding/correction.h"
#include "rounding/matrix_pass.h"

#include <string.h>

static void mark_group(corrector *self, size_t index, plan *choices) {
    const curvature_group *group = &self->source->groups[index];
    const model_tensor *weight = group->weights[0];
    size_t tensor = weight - choices->model->tensors;
    if (group->site < 0 || choices->menus[tensor].reason == NEVER_QUANTIZED || !drift_is_join(self->streams, weight))
        return;
    choices->menus[tensor].is_corrected = true;
    self->groups[tensor] = (int)index;
    uint64_t rows = weight->shape[1], columns = weight->shape[0];
    uint64_t rounding = matrix_pass_bytes(self->source, group) + rows * columns * sizeof(float);
    self->own_bytes = MAX(self->own_bytes, MAX(correction_bytes(weight), rounding));
    self->operations += (double)(columns * (columns + 2 * rows));
}

bool corrector_open(pool *memory, const curvature *source, const token_row *rows, size_t count, plan *choices,
                    corrector *out) {
    snug_context *context = memory->context;
    *out = (corrector){source, .groups = POOL_ARRAY(memory, int, source->model->tensor_count)};
    token_row *own = POOL_ARRAY(memory, token_row, count);
    size_t own_count = 0;
    for (size_t row = team_rank(context); own && row < count; row += team_size(context))
        own[own_count++] = rows[row];
    if (!out->groups || !own || !(out->streams = drift_open(context, source->model, own, own_count)))
        return false;
    out->needs = drift_forecast(out->streams);
    for (size_t i = 0; i < source->group_count; i++)
        mark_group(out, i, choices);
    out->needs.memory += out->own_bytes;
    if (out->own_bytes == 0) {
        context_note(context, "No matrix of this model feeds the residual stream directly, so none is corrected.");
        corrector_close(out);
    }
    return true;
}

void corrector_close(corrector *self) {
    drift_close(self->streams);
    *self = (corrector){0};
}

typedef struct {
    snug_context *context;
    const corrector *tool;
    const plan *choices;
    const int *owners; /* by group */
    pool of_block;     /* the rounded weights that the copy reads */
} correction_run;

static bool is_changed(const plan *choices, size_t tensor) {
    return plan_type(choices, tensor) != choices->model->tensors[tensor].type.id;
}

/* Room for a tensor in its chosen type, from which the copy reads it from now on. */
static model_tensor *stand_in(correction_run *run, size_t index) {
    const model_tensor *tensor = &run->choices->model->tensors[index];
    model_tensor *rounded = pool_copy(&run->of_block, tensor, sizeof *tensor);
    if (!rounded)
        return NULL;
    rounded->type = tensor_type_of(plan_type(run->choices, index));
    rounded->bytes = model_tensor_bytes_as(tensor, &rounded->type);
    rounded->data = pool_alloc(&run->of_block, rounded->bytes, 1);
    drift_substitute(run->tool->streams, tensor, rounded);
    return rounded->data ? rounded : NULL;
}

static bool take_from_journal(correction_run *run, size_t index) {
    const model_tensor *rounded = stand_in(run, index);
    return rounded &&
           (!team_leads(run->context) ||
            plan_read_tensor(run->context, run->choices, run->tool->source, index, (void *)rounded->data)) &&
           team_tell(run->context, (void *)rounded->data, rounded->bytes);
}

static bool add_row(void *user, const drift_tap *seen) {
    correction *sums = user;
    return correction_add(sums, seen, (int)(team_place_among_all(sums->memory.context, seen->row) % 2));
}

static bool measure_drift(correction_run *run, correction *sums, int owner) {
    uint64_t row_bytes = sums->columns * sizeof(float);
    return device_end_sums(run->context, drift_measure(run->tool->streams, add_row, sums)) &&
           team_sum(run->context, TEAM_FLOAT, sums->gram, sums->columns * row_bytes, owner) &&
           team_sum(run->context, TEAM_FLOAT, sums->cross[0], sums->rows * row_bytes, owner) &&
           team_sum(run->context, TEAM_FLOAT, sums->cross[1], sums->rows * row_bytes, owner);
}

static const float *corrected_weights(pool *memory, const curvature *source, const curvature_group *group,
                                      correction *sums) {
    float *weights = POOL_ARRAY(memory, float, sums->rows * sums->columns);
    float *row_weights = POOL_ARRAY(memory, float, sums->rows);
    pool stored = {.context = memory->context};
    curvature_side output;
    bool ok = weights && row_weights && curvature_output(&stored, source, group, 0, 0, &output);
    if (ok)
        memcpy(row_weights, output.diagonal, sums->rows * sizeof *row_weights);
    pool_free(&stored);
    ok = ok && model_read_rows(memory->context, group->weights[0], 0, sums->rows, weights) &&
         correction_apply(sums, row_weights, weights);
    return ok ? weights : NULL;
}

static bool correct_and_round(correction_run *run, size_t index) {
    snug_context *context = run->context;
    const curvature *source = run->tool->source;
    const curvature_group *group = &source->groups[run->tool->groups[index]];
    int owner = MAX(run->owners[run->tool->groups[index]], 0);
    bool is_own = is_ours(context, owner);
    pool memory = {.context = context};
    correction sums;
    const float *weights = NULL;
    bool ok = correction_start(context, group->weights[0], &sums) && measure_drift(run, &sums, owner) &&
              (!is_own || (weights = corrected_weights(&memory, source, group, &sums)));
    pool_free(&sums.memory);
    const model_tensor *rounded = ok ? stand_in(run, index) : NULL;
    void *bytes = rounded ? (void *)rounded->data : NULL;
    ok = rounded &&
         (!is_own || plan_round_tensor(context, source, group->weights[0], weights, rounded->type.id, bytes)) &&
         team_pass(context, owner, TEAM_EVERYONE, bytes, rounded->bytes) &&
         (!team_leads(context) ||
          journal_add(source->finished, plan_corrected_key(run->choices, index), bytes, rounded->bytes));
    pool_free(&memory);
    return ok;
}

static bool is_due(const plan *choices, size_t tensor) {
    return menu_is_corrected(&choices->menus[tensor]) && is_changed(choices, tensor);
}

static bool correct_block(correction_run *run, const bool *missing) {
    const plan *choices = run->choices;
    drift *streams = run->tool->streams;
    const model_tensor *tensors = choices->model->tensors;
    bool ok = true;
    for (size_t i = 0; ok && i < choices->model->tensor_count; i++)
        if (is_changed(choices, i) && !menu_is_corrected(&choices->menus[i]) && drift_reads(streams, &tensors[i]))
            ok = take_from_journal(run, i);
    for (const model_tensor *join; ok && (join = drift_next_join(streams));) {
        size_t index = join - tensors;
        ok = !is_due(choices, index) || (missing[index] ? correct_and_round : take_from_journal)(run, index);
    }
    return ok && drift_leave_block(streams);
}

bool plan_correct(const corrector *self, const plan *choices, const char *work_folder) {
    snug_context *context = self->source->memory.context;
    pool memory = {.context = context};
    size_t count = choices->model->tensor_count;
    correction_run run = {context, self, choices, group_owners(&memory, self->source), {.context = context}};
    bool *missing = POOL_ARRAY(&memory, bool, count);
    for (size_t i = 0; missing && team_leads(context) && i < count; i++)
        missing[i] = is_due(choices, i) && !journal_size_of(self->source->finished, plan_corrected_key(choices, i));
    bool ok = run.owners && missing && team_tell(context, missing, count * sizeof *missing);
    if (ok && memchr(missing, true, count)) {
        uint64_t left = host_memory_left(context);
        int blocks = drift_block_count(self->streams);
        ok = drift_start(self->streams, left - MIN(self->own_bytes, left), work_folder);
        for (int block = 0; ok && block < blocks; block++) {
            ok = correct_block(&run, missing) && context_progress(context, "correcting", (block + 1.0) / blocks);
            pool_free(&run.of_block);
            if (context->settings.memory)
                host_trim_memory();
        }
        drift_stop(self->streams);
    }
    pool_free(&memory);
    return ok;
}
