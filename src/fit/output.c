/* The file that `fit` writes: its name, its header and its record of how it was made. */
#include "fit/job.h"

#include "base/text.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

enum { QUANTIZATION_VERSION = 2 };

const preset *fit_preset(const fit_job *job, uint64_t tensor_bytes) {
    return preset_nearest(8.0 * (double)tensor_bytes / (double)model_parameters(&job->model));
}

/* A hash that is not known yet is as long as one that is. */
static void record_source(fit_job *job) {
    const char **hashes = POOL_ARRAY(&job->header.memory, const char *, job->model.part_count);
    const json_t *inputs = result_get(job->result, "inputs");
    digest unknown;
    snprintf(unknown.hex, sizeof unknown.hex, "%064d", 0);
    for (size_t i = 0, part = 0; hashes && part < job->model.part_count; i++) {
        const json_t *input = json_array_get(inputs, i);
        if (!input || strcmp(snug_result_string(input, "role"), "model") == 0)
            hashes[part++] = input ? snug_result_string(input, "sha256") : unknown.hex;
    }
    if (hashes)
        model_set_strings(&job->header, "snug.source.sha256", (snug_strings){hashes, job->model.part_count});
}

static const char *method_words(fit_job *job) {
    const snug_fit_options *options = job->options;
    const calibration *measuring = &job->measuring;
    const char *curvature_words =
        options->imatrix
            ? "an importance matrix"
            : pool_format(&job->memory, "%zu rows of %s text (panel %s)%s", measuring->text.count,
                          options->calibration.text.count ? "the maker's" : "built-in", measuring->text.hash.hex,
                          options->calibration.vocabulary_sweep ? " and a vocabulary sweep" : "");
    static const char *const targets[] = {[TARGET_SIZES] = "a size",
                                          [TARGET_MACHINE] = "a machine",
                                          [TARGET_RULE] = "a bound on divergence",
                                          [TARGET_RECIPE] = "a recipe"};
    return curvature_words
               ? pool_format(&job->memory, "snug fit to %s%s, with curvature from %s", targets[job->target],
                             options->recipe && job->target != TARGET_RECIPE ? " and a recipe" : "", curvature_words)
               : NULL;
}

bool fit_prepare_header(fit_job *job) {
    model_writer *header = &job->header;
    const char *method = method_words(job);
    if (!method)
        return false;
    model_copy_keys(header, &job->model);
    model_remove_keys(header, "quantize.");
    model_remove_keys(header, "snug.");
    model_set_u32(header, "general.quantization_version", QUANTIZATION_VERSION);
    model_set_u32(header, "general.file_type", 0);
    model_set_string(header, "snug.version", snug_version());
    model_set_string(header, "snug.method", method);
    record_source(job);
    if (!job->options->imatrix)
        fingerprint_store(&job->print, header);
    for (size_t i = 0; i < job->model.tensor_count; i++) {
        const model_tensor *tensor = &job->model.tensors[i];
        model_add_tensor(header, tensor->name, tensor->type.id, tensor->dimensions, tensor->shape);
    }
    job->header_bytes = model_writer_header_bytes(header);
    return !header->memory.failed;
}

static bool names_the_file(const fit_job *job) {
    return job->options->output && !file_is_folder(job->options->output);
}

static const char *path_for(fit_job *job, size_t index, const preset *label) {
    const char *output = job->options->output;
    const char *bits = job->file_count > 1 ? pool_format(&job->memory, "-%sbpw", job->size_labels[index]) : "";
    if (!bits)
        return NULL;
    if (!names_the_file(job))
        return pool_format(&job->memory, "%s%s%s-snug%s-%s.gguf", output ? output : "",
                           output && output[strlen(output) - 1] != '/' ? "/" : "", job->short_name, bits, label->name);
    size_t stem = string_stem_length(output, ".gguf");
    return pool_format(&job->memory, "%.*s%s%s", (int)stem, output, bits, output + stem);
}

const char *fit_output_path(fit_job *job, size_t index) {
    return path_for(job, index, fit_preset(job, plan_measure(&job->choices).chosen));
}

/* A default name depends on the size reached, so every name that this file might get must be free. */
static bool check_output(fit_job *job, size_t index, uint64_t *bytes_so_far) {
    plan_sizes range = plan_measure(&job->choices);
    if (job->target == TARGET_SIZES) {
        range.most = MIN(range.most, job->sizes[index] - job->header_bytes);
        range.least = MAX(range.least, range.most / 100 * 97);
    } else if (job->target == TARGET_MACHINE) {
        range.most = MIN(range.most, job->machine.bytes[BUDGET_CPU] + job->machine.bytes[BUDGET_GPU]);
    }
    *bytes_so_far += job->header_bytes + range.most;
    const preset *last = fit_preset(job, range.most);
    for (const preset *label = names_the_file(job) ? last : fit_preset(job, MIN(range.least, range.most));
         label <= last; label++) {
        const char *path = path_for(job, index, label);
        if (!path || !output_check(job->context, path, job->input_paths, *bytes_so_far) || !fit_check_parts(job, path))
            return !names_the_file(job) &&
                   fail_within(job->context, "without -o FILE, each name that it might get must do");
    }
    return true;
}

bool fit_check_outputs(fit_job *job) {
    uint64_t bytes = 0;
    for (size_t i = 0; !job->options->dry_run && i < job->file_count; i++)
        if (!check_output(job, i, &bytes))
            return false;
    return true;
}

bool fit_write(fit_job *job, output_file *file) {
    for (size_t i = 0; i < job->model.tensor_count; i++)
        model_retype_tensor(&job->header, i, plan_type(&job->choices, i));
    model_set_u32(&job->header, "general.file_type", fit_preset(job, plan_measure(&job->choices).chosen)->file_type);
    record_source(job);
    pool memory = {.context = job->context};
    type_set *types = POOL_ARRAY(&memory, type_set, job->model.tensor_count);
    if (types)
        plan_mark_types(&job->choices, types);
    bool ok = types && fit_round(job, types) && fit_correct(job) && output_resize(file, 0) &&
              model_write_header(&job->header, file);
    for (size_t i = 0; ok && i < job->model.tensor_count; i++)
        ok = plan_write_tensor(&job->choices, job->source, i, file);
    pool_free(&memory);
    return ok;
}

output_file *fit_add_output(fit_job *job) {
    output_file *written = pool_grow(&job->memory, job->written, job->written_count, sizeof *written);
    if (!written)
        return NULL;
    job->written = written;
    return &written[job->written_count++];
}

bool fit_keep(fit_job *job, output_file *file, const digest *hash, json_t *into) {
    uint64_t limit = job->options->split_max_size;
    if (limit && file->size > limit) {
        const char *path = pool_format(&job->memory, "%s", file->path);
        output_close(file);
        return path && fit_write_parts(job, path, into);
    }
    output_file *kept = fit_list_superseded(job, file->path, 0) ? fit_add_output(job) : NULL;
    if (!kept)
        return false;
    *kept = *file;
    *file = (output_file){0};
    return result_set(job->context, into, "output.sha256", json_string(hash->hex)) &&
           result_set(job->context, into, "output.bytes", json_integer((json_int_t)kept->size));
}

bool fit_commit(fit_job *job) {
    for (size_t i = 0; i < job->written_count; i++)
        if (!output_check(job->context, job->written[i].path, job->input_paths, 0))
            return false;
    bool ok = output_commit_all(job->written, job->written_count);
    for (size_t i = 0; ok && i < job->superseded_count; i++)
        ok = remove(job->superseded[i]) == 0 || errno == ENOENT ||
             fail(job->context, "cannot remove the earlier %s: %s", job->superseded[i], strerror(errno));
    return ok;
}
