#include "fit/baselines.h"

#include "fit/grades.h"
#include "fit/result.h"
#include "format/imatrix_formats.h"

bool baselines_check_space(const fit_inputs *inputs, const curvature_provider *provider) {
    const fit_target *target = &inputs->target;
    pool memory = {.context = inputs->context};
    const char *output = fit_imatrix_path(&memory, inputs), *folder = output ? file_parent(&memory, output) : NULL;
    /* The fit's own files lie in the journal, and perhaps on the same disk once more. */
    int copies = folder && file_shares_disk(folder, provider->work.path) ? 2 : 1;
    uint64_t bytes = provider->needs.curvature_bytes;
    for (size_t i = 0; i < target->baseline_count; i++)
        bytes += target->baselines[i].bytes;
    for (size_t i = 0; i < target->file_count; i++)
        bytes += copies * MIN(target->sizes[i], inputs->model.bytes);
    bool ok = folder && (!target->baseline_count || folder_require_space(inputs->context, provider->work.path, bytes));
    pool_free(&memory);
    return ok;
}

bool baselines_store_matrix(baseline_set *self, const fit_crew *crew, delivery *outputs, json_t *result) {
    snug_context *context = self->memory.context;
    if (!crew->inputs->target.baseline_count || crew->inputs->options->imatrix)
        return true;
    const char *path = fit_imatrix_path(&self->memory, crew->inputs);
    output_file file = {0};
    digest hash;
    bool ok = path && output_open(context, path, &file) && imatrix_write_gguf(&crew->provider->importance, &file) &&
              imatrix_open(context, file.partial_path, 0, &self->stored) &&
              hash_file(context, file.partial_path, &hash, NULL) &&
              result_set(context, result, "baseline_imatrix",
                         json_pack("{s:o, s:I, s:s}", "path", result_text(path), "bytes", (json_int_t)file.size,
                                   "sha256", hash.hex)) &&
              delivery_add_companion(outputs, &file, &hash);
    output_close(&file);
    return ok;
}

bool baselines_write(baseline_set *self, const fit_crew *crew) {
    snug_context *context = self->memory.context;
    const fit_target *target = &crew->inputs->target;
    const imatrix *matrix = crew->inputs->options->imatrix ? &crew->provider->importance : &self->stored;
    const preset_file *presets[FIT_MAX_FILES];
    output_file *files[FIT_MAX_FILES];
    size_t count = 0;
    for (size_t i = 0; i < target->baseline_count; i++) {
        const model_tensor *obstacle = preset_file_obstacle(&target->baselines[i], matrix);
        if (obstacle) {
            self->failures[i] = pool_format(&self->memory, "not made: the importance matrix lacks %s", obstacle->name);
            continue;
        }
        const char *path =
            pool_format(&self->memory, "%s/%s.gguf", crew->provider->work.path, target->baselines[i].kind->name);
        presets[count] = &target->baselines[i];
        files[count++] = &self->files[i];
        if (!path || !output_open(context, path, &self->files[i]))
            return false;
    }
    bool ok =
        !self->memory.failed && (!count || preset_files_write(presets, files, count, matrix,
                                                              imatrix_record_of(matrix, target->matrix_record.file)));
    for (size_t i = 0; ok && i < target->baseline_count; i++)
        ok = self->failures[i] || hash_file(context, self->files[i].partial_path, &self->hashes[i], NULL);
    return ok;
}

static bool prove(baseline_set *self, const fit_crew *crew, size_t index, json_t *into) {
    snug_context *context = self->memory.context;
    fit_proof proof = {0};
    bool ok = result_set(context, into, "sha256", json_string(self->hashes[index].hex));
    if (ok && fit_prove(crew, &self->files[index], &self->hashes[index], &proof)) {
        ok = fit_describe_held_out(crew, &proof, into) && fit_grade_baseline(context, proof.figures, into);
    } else if ((ok = proof_may_go_on(crew))) {
        ok = (self->failures[index] = pool_format(
                  &self->memory, "no figures: %s",
                  context_error_kind(context) == ERROR_OVERFLOW ? "it overflows llama.cpp's kernels" : "it gives NaN"));
        context_forget_error(context);
    }
    json_decref(proof.statistics);
    output_close(&self->files[index]);
    return ok;
}

bool baselines_prove(baseline_set *self, const fit_crew *crew, json_t *result) {
    const fit_inputs *inputs = crew->inputs;
    snug_context *context = inputs->context;
    bool ok = !inputs->target.baseline_count || result_set(context, result, "baselines", json_array());
    for (size_t i = 0; ok && i < inputs->target.baseline_count; i++) {
        const preset_file *file = &inputs->target.baselines[i];
        json_t *account =
            json_pack("{s:s, s:o, s:I, s:f}", "preset", file->kind->name, "name",
                      result_text(pool_format(&self->memory, "%s-%s.gguf", inputs->short_name, file->kind->name)),
                      "bytes", (json_int_t)file->bytes, "bits_per_weight",
                      8.0 * (double)file->bytes / (double)model_parameters(&inputs->model));
        ok = result_append(context, json_object_get(result, "baselines"), account) &&
             (self->failures[i] || prove(self, crew, i, account)) &&
             (!self->failures[i] || result_set(context, account, "failure", result_text(self->failures[i])));
    }
    return ok;
}

void baselines_close(baseline_set *self) {
    for (size_t i = 0; i < FIT_MAX_FILES; i++)
        output_close(&self->files[i]);
    imatrix_free(&self->stored);
    pool_free(&self->memory);
}
