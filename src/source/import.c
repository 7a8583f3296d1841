/* snug import: any source as one GGUF, with no weight changed. */
#include "base/input_watch.h"
#include "convert/conversion.h"
#include "source/overview.h"
#include "source/place.h"
#include "source/side_hashes.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    pool memory;
    const char *source, *name, *output;
    source_place place;
    json_t *result;
    const digest *output_hash; /* if it was taken while the file was written */
} import_job;

/* The default name waits for the type. */
static bool name_output(import_job *job, tensor_type type) {
    if (!job->output)
        job->output = pool_format(&job->memory, "%s-%s.gguf", job->name, type.name);
    return job->output;
}

static bool fill_and_hash(import_job *job, const conversion *converted, snug_strings inputs, output_file *file) {
    side_hashes read = {0}, written = {0};
    snug_strings followed = {&file->partial_path, !converted->foreign_cause};
    bool ok = side_hashes_start(&job->memory, inputs, false, &read) &&
              side_hashes_start(&job->memory, followed, true, &written) && conversion_fill(converted, file);
    ok = side_hashes_finish(&read, side_hashes_finish(&written, ok));
    for (size_t i = 0; ok && i < inputs.count; i++)
        ok = result_add_input(job->memory.context, job->result, "checkpoint", inputs.items[i], &read.hashes[i],
                              read.sizes[i]);
    job->output_hash = followed.count ? written.hashes : NULL;
    return ok;
}

static bool convert_checkpoint(import_job *job) {
    snug_context *context = job->memory.context;
    conversion converted;
    output_file file = {0};
    snug_strings inputs = {0};
    bool ok = named_checkpoint_convert(&job->place.checkpoint, &converted) &&
              named_checkpoint_list_files(&job->place.checkpoint, &inputs) && name_output(job, converted.type) &&
              output_check(context, job->output, inputs, converted.bytes);
    for (size_t i = 0; ok && i < inputs.count; i++)
        ok = input_watch(context, inputs.items[i]);
    ok = ok && output_open(context, job->output, &file) && fill_and_hash(job, &converted, inputs, &file) &&
         output_commit(&file);
    output_close(&file);
    conversion_close(&converted);
    return ok && named_checkpoint_replace_with(&job->place.checkpoint, job->output);
}

static bool copy_tensor(const model_tensor *tensor, output_file *file, uint64_t file_bytes) {
    return context_progress(file->memory.context, "copying", (double)file->size / (double)file_bytes) &&
           output_write_mapped(file, tensor->data, tensor->bytes) && model_write_padding(file);
}

/* As when the same import is run again: the cache then points to the very file that is asked for. */
static bool is_written_already(import_job *job, const model_file *model) {
    char found[PATH_MAX], wanted[PATH_MAX];
    return job->place.checkpoint.hub && job->memory.context->settings.force && realpath(model->paths[0], found) &&
           realpath(job->output, wanted) && strcmp(found, wanted) == 0;
}

static bool write_joined(import_job *job, const model_file *model, const model_writer *writer) {
    snug_context *context = job->memory.context;
    output_file file = {0};
    uint64_t bytes = model_writer_file_bytes(writer);
    /* A user who named a checkpoint knows of no such input, and is told only that the file exists. */
    snug_strings inputs = {model->paths, job->place.checkpoint.hub ? 0 : model->part_count};
    bool ok = output_check(context, job->output, inputs, bytes) &&
              model_add_inputs(context, model, "model", job->result) && output_open(context, job->output, &file) &&
              model_write_header(writer, &file);
    for (size_t i = 0; ok && i < model->tensor_count; i++)
        ok = copy_tensor(&model->tensors[i], &file, bytes);
    ok = ok && output_commit(&file);
    output_close(&file);
    return ok;
}

static bool discard_download(import_job *job, const model_file *model) {
    for (size_t i = 0; i < model->part_count; i++)
        if (!input_release(job->memory.context, model->paths[i]))
            return false;
    hub_discard(&job->place.hub, job->place.downloaded);
    return true;
}

static bool join_parts(import_job *job) {
    snug_context *context = job->memory.context;
    model_file model;
    model_writer writer = {.memory = {.context = context}};
    bool ok = source_open_found(context, &job->place.gguf, MODEL_WITH_DATA, &model);
    if (ok)
        model_copy_keys(&writer, &model);
    for (size_t i = 0; ok && i < model.tensor_count; i++) {
        const model_tensor *tensor = &model.tensors[i];
        model_add_tensor(&writer, tensor->name, tensor->type.id, tensor->dimensions, tensor->shape);
    }
    ok = ok && name_output(job, commonest_type(model.tensors, model.tensor_count)) &&
         (is_written_already(job, &model) ? model_add_inputs(context, &model, "model", job->result)
                                          : write_joined(job, &model, &writer)) &&
         (!job->place.downloaded.count || discard_download(job, &model)) &&
         (!job->place.checkpoint.folder || named_checkpoint_drop_copy(&job->place.checkpoint, job->output));
    model_writer_free(&writer);
    model_close(&model);
    return ok;
}

static bool describe_output(import_job *job) {
    snug_context *context = job->memory.context;
    model_file model;
    digest hash = job->output_hash ? *job->output_hash : (digest){0};
    bool ok = model_open(context, job->output, MODEL_WITH_DATA, &model) && overview_add(context, &model, job->result) &&
              (job->output_hash || hash_file(context, job->output, &hash, NULL)) &&
              result_set(context, job->result, "output",
                         json_pack("{s:o, s:I, s:s}", "path", result_text(job->output), "bytes",
                                   (json_int_t)model.bytes, "sha256", hash.hex));
    model_close(&model);
    return ok;
}

static bool import(import_job *job) {
    snug_context *context = job->memory.context;
    const char *destination = job->output ? file_parent(&job->memory, job->output) : ".";
    const source_gguf *found = &job->place.gguf;
    /* Before a download, which is the only long work that comes ahead of the full check. */
    if (job->output && job->source && !file_exists(job->source) &&
        !output_check(context, job->output, (snug_strings){0}, 0))
        return false;
    return destination &&
           source_place_open(&job->memory, &(source_request){job->source, MODEL_WITH_DATA, .destination = destination},
                             &job->place) &&
           (job->name = source_short_name(&job->memory, job->source)) &&
           result_set(context, job->result, "settings.source", result_text(job->source)) &&
           result_set(context, job->result, "settings.commit", result_text(found->commit)) &&
           result_set(context, job->result, "settings.file", result_text(found->file)) &&
           (found->path ? join_parts(job) : convert_checkpoint(job)) && describe_output(job);
}

snug_result *snug_import(snug_context *context, const snug_import_options *options) {
    BEGIN_COMMAND(context);
    import_job job = {.memory = {.context = context}, .source = options->source, .output = options->output};
    job.result = result_new(context, "snug.import/1");
    bool ok = job.result && import(&job);
    source_place_close(&job.place);
    pool_free(&job.memory);
    return result_finish(job.result, ok);
}
