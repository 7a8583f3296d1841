#include "fit/files.h"

#include "fit/baselines.h"
#include "fit/grades.h"
#include "fit/result.h"
#include "os/host.h"

/* One file on its way. */
typedef struct {
    size_t index;
    plan choices;
    fit_draft draft;
    digest hash;
    bool is_written; /* and checked and hashed, but not proved */
} pending_file;

typedef struct {
    const fit_crew *crew;
    const fit_inputs *inputs;
    model_writer *header;
    checker tool;
    delivery outputs;
    pending_file files[FIT_MAX_FILES];
    baseline_set baselines;
    grader grading;
} workshop;

/* Only now is a default name known, unless a search is still to come. */
static bool allocate(workshop *self, size_t index, const plan *priced) {
    const fit_target *target = &self->inputs->target;
    pending_file *file = &self->files[index];
    *file = (pending_file){index, .choices = *priced};
    file->choices.menus =
        pool_copy(&self->outputs.memory, priced->menus, priced->model->tensor_count * sizeof *priced->menus);
    return file->choices.menus && target_allocate(target, target_bytes(target, index), &file->choices) &&
           (self->inputs->options->dry_run || target->kind == TARGET_RULE ||
            fit_check_own_name(self->inputs, &file->choices, index));
}

/* In one pass, so that the files share each factor of the curvature too. */
static bool round_for_all_files(workshop *self) {
    size_t tensors = self->inputs->model.tensor_count, count = self->inputs->target.file_count;
    rounding_order *orders = POOL_ARRAY(&self->outputs.memory, rounding_order, count * tensors);
    for (size_t i = 0; orders && i < count; i++)
        rounding_orders(&self->files[i].choices, orders + i * tensors);
    return orders && crew_round_ahead(self->crew, orders, count * tensors);
}

static const char *path_of(workshop *self, const pending_file *file) {
    return fit_output_path(&self->outputs.memory, self->inputs, &file->choices, file->index);
}

/* The files share one header, but for the preset that it names. */
static bool turn_to(workshop *self, pending_file *file) {
    const char *path = path_of(self, file);
    return path && fit_name_preset(self->header, self->inputs->target.likes[file->index]) &&
           (file->draft.file.is_open ||
            fit_open_draft(self->header, (rounded_tensors){&file->choices, self->crew->rounder->journal}, path,
                           fit_rounds_in_place(self->inputs, self->crew->provider), &file->draft.file));
}

static bool hash_draft(const workshop *self, pending_file *file) {
    return hash_file(self->inputs->context, file->draft.file.partial_path, &file->hash, NULL);
}

static bool write_checked(workshop *self, pending_file *file) {
    return fit_write_checked(&self->tool, target_bytes(&self->inputs->target, file->index), &file->choices,
                             &file->draft) &&
           hash_draft(self, file);
}

/* Scored together, the files share the original's logits. One that overflows meets that again in its own turn. */
static bool write_and_prove_ahead(workshop *self) {
    const fit_target *target = &self->inputs->target;
    proof_subject subjects[2 * FIT_MAX_FILES];
    size_t count = 0;
    for (pending_file *file = self->files; file < self->files + target->file_count; file++) {
        file->is_written = turn_to(self, file) && write_checked(self, file);
        if (file->is_written)
            subjects[count++] = (proof_subject){&file->draft.file, &file->hash};
        else if (proof_may_go_on(self->crew))
            context_forget_error(self->inputs->context);
        else
            return false;
    }
    for (size_t i = 0; i < target->baseline_count; i++)
        if (!self->baselines.failures[i])
            subjects[count++] = (proof_subject){&self->baselines.files[i], &self->baselines.hashes[i]};
    return fit_prove_ahead(self->crew, subjects, count);
}

/* Each new start has fewer types to choose from. */
static bool write_and_prove(workshop *self, pending_file *file, fit_proof *proof, json_t *into) {
    snug_context *context = self->inputs->context;
    for (;; file->is_written = false) {
        bool ok = self->inputs->target.kind == TARGET_RULE
                      ? fit_search(&self->tool, &file->choices, &file->draft, proof, into) && hash_draft(self, file)
                      : (file->is_written || write_checked(self, file)) &&
                            fit_prove(self->crew, &file->draft.file, &file->hash, proof);
        if (ok ? !proof->objection : !proof_object_to_overflow(self->crew, proof))
            return ok;
        if (!plan_shun_fragile_types(&file->choices))
            return fail(context, "no file was written, since %s", proof->objection);
        context_note(context, "Making the file again without %sQ4_1, Q5_1 and F16, since %s.",
                     self->inputs->target.runtime == RUNTIME_IK ? "Q4_K, Q5_K, " : "", proof->objection);
        json_decref(proof->statistics);
        *proof = (fit_proof){0};
    }
}

static bool finish_file(workshop *self, pending_file *file, json_t *into) {
    const fit_crew *crew = self->crew;
    fit_draft *draft = &file->draft;
    if (self->inputs->options->dry_run) {
        const char *path = path_of(self, file);
        return path && fit_describe_file(crew, &file->choices, file->index, path, into);
    }
    fit_proof proof = {0};
    bool ok = turn_to(self, file) && write_and_prove(self, file, &proof, into) &&
              (draft->file.path = path_of(self, file)) &&
              fit_check_own_name(self->inputs, &file->choices, file->index) &&
              fit_describe_proof(crew, draft, &proof, into) &&
              fit_grade(&self->grading, &draft->file, &file->choices, proof.figures, into) &&
              fit_describe_file(crew, &file->choices, file->index, draft->file.path, into) &&
              (file->index > 0 || fit_describe_model(crew, &file->choices, proof.figures, into)) &&
              delivery_add(&self->outputs, self->header, draft->rounded, &draft->file, &file->hash, into);
    json_decref(proof.statistics);
    return ok;
}

static bool set_seconds(const workshop *self, json_t *result, const char *key, double seconds) {
    return result_set(self->inputs->context, result, key, json_real(seconds));
}

/* What a set of files has in common. */
static bool work_ahead(workshop *self, json_t *result) {
    double started = host_seconds();
    if (!baselines_store_matrix(&self->baselines, self->crew, &self->outputs, result) || !round_for_all_files(self))
        return false;
    double rounded = host_seconds();
    return baselines_write(&self->baselines, self->crew) &&
           set_seconds(self, result, "seconds_of_set.rounding", rounded - started) &&
           set_seconds(self, result, "seconds_of_set.baselines", host_seconds() - rounded) &&
           (self->crew->size > 1 || write_and_prove_ahead(self));
}

static bool deliver(workshop *self, json_t *result) {
    snug_context *context = self->inputs->context;
    const fit_target *target = &self->inputs->target;
    return set_seconds(self, result, "seconds_of_checks.self_check", self->tool.seconds) &&
           set_seconds(self, result, "seconds_of_checks.libllama", self->crew->scorer->confirming_seconds) &&
           set_seconds(self, result, "seconds_of_checks.answers", self->grading.seconds) &&
           delivery_commit(&self->outputs) &&
           (target->kind != TARGET_MACHINE ||
            result_set(context, result, "ledger", budget_ledger(context, &target->machine, self->outputs.first_path)));
}

bool fit_make_files(const fit_crew *crew, model_writer *header, const plan *choices, json_t *result) {
    snug_context *context = crew->inputs->context;
    const fit_target *target = &crew->inputs->target;
    workshop self = {crew,
                     crew->inputs,
                     header,
                     .tool = {crew, .header = header},
                     .outputs = {{.context = context}, .inputs = crew->inputs, .work = &crew->provider->work},
                     .baselines = {.memory = {.context = context}},
                     .grading = grader_open(crew)};
    json_t *others = json_array();
    bool ok = result_set(context, result, "other_files", others);
    for (size_t i = 0; ok && i < target->file_count; i++)
        ok = allocate(&self, i, choices) && (i == 0 || result_append(context, others, json_object()));
    ok = ok && (target->file_count + target->baseline_count == 1 || work_ahead(&self, result));
    for (size_t i = 0; ok && i < target->file_count; i++)
        ok = finish_file(&self, &self.files[i], i ? json_array_get(others, i - 1) : result);
    ok = ok && baselines_prove(&self.baselines, crew, result) && crew_dismiss(crew) &&
         (crew->inputs->options->dry_run || deliver(&self, result));
    for (size_t i = 0; i < target->file_count; i++)
        output_close(&self.files[i].draft.file);
    grader_close(&self.grading);
    baselines_close(&self.baselines);
    delivery_close(&self.outputs);
    prober_close(&self.tool.probe);
    if (ok && !crew->inputs->options->dry_run)
        fit_remove_leftovers(crew->inputs);
    return ok;
}
