/* snug import: any source as one GGUF, with no weight changed. */
#include "convert/conversion.h"
#include "source/overview.h"
#include "source/source.h"

typedef struct {
    pool memory;
    const char *source, *name, *output;
    json_t *result;
} import_job;

/* The default name waits for the type. */
static bool check_output(import_job *job, const model_writer *writer, snug_strings inputs) {
    tensor_type type = commonest_type(writer->tensors, writer->tensor_count);
    if (!job->output)
        job->output = pool_format(&job->memory, "%s-%s.gguf", job->name, type.name);
    return job->output && output_check(job->memory.context, job->output, inputs, model_writer_file_bytes(writer));
}

static bool convert_checkpoint(import_job *job, const char *folder) {
    snug_context *context = job->memory.context;
    conversion converted;
    snug_strings inputs = {0};
    bool ok = conversion_open(context, folder, job->name, &converted) &&
              checkpoint_list_files(&job->memory, folder, &inputs) && check_output(job, &converted.writer, inputs);
    for (size_t i = 0; ok && i < inputs.count; i++)
        ok = result_add_input(context, job->result, "checkpoint", inputs.items[i], NULL, 0);
    ok = ok && conversion_write(&converted, job->output);
    conversion_close(&converted);
    return ok;
}

static bool copy_tensor(const model_tensor *tensor, output_file *file, uint64_t file_bytes) {
    return context_progress(file->memory.context, "copying", (double)file->size / (double)file_bytes) &&
           output_write_mapped(file, tensor->data, tensor->bytes) && model_write_padding(file);
}

static bool join_parts(import_job *job) {
    snug_context *context = job->memory.context;
    model_file model;
    model_writer writer = {.memory = {.context = context}};
    output_file file = {0};
    bool ok = model_open(context, job->source, MODEL_WITH_DATA, &model);
    if (ok)
        model_copy_keys(&writer, &model);
    for (size_t i = 0; ok && i < model.tensor_count; i++) {
        const model_tensor *tensor = &model.tensors[i];
        model_add_tensor(&writer, tensor->name, tensor->type.id, tensor->dimensions, tensor->shape);
    }
    uint64_t bytes = model_writer_file_bytes(&writer);
    ok = ok && check_output(job, &writer, (snug_strings){model.paths, model.part_count}) &&
         model_add_inputs(context, &model, "model", job->result) && output_open(context, job->output, &file) &&
         model_write_header(&writer, &file);
    for (size_t i = 0; ok && i < model.tensor_count; i++)
        ok = copy_tensor(&model.tensors[i], &file, bytes);
    ok = ok && output_commit(&file);
    output_close(&file);
    model_writer_free(&writer);
    model_close(&model);
    return ok;
}

static bool describe_output(import_job *job) {
    snug_context *context = job->memory.context;
    model_file model;
    digest hash;
    bool ok = model_open(context, job->output, MODEL_WITH_DATA, &model) && overview_add(context, &model, job->result) &&
              hash_file(context, job->output, &hash, NULL) &&
              result_set(context, job->result, "output",
                         json_pack("{s:o, s:I, s:s}", "path", result_text(job->output), "bytes",
                                   (json_int_t)model.bytes, "sha256", hash.hex));
    model_close(&model);
    return ok;
}

static bool import(import_job *job) {
    snug_context *context = job->memory.context;
    const char *destination = job->output ? file_parent(&job->memory, job->output) : ".";
    source_place place;
    /* Before a download, which is the only long work that comes ahead of the full check. */
    if (job->output && job->source && !file_exists(job->source) &&
        !output_check(context, job->output, (snug_strings){0}, 0))
        return false;
    return destination && source_find(&job->memory, job->source, destination, &place) &&
           (job->name = source_short_name(&job->memory, job->source)) &&
           result_set(context, job->result, "settings.source", result_text(job->source)) &&
           result_set(context, job->result, "settings.commit", result_text(place.commit)) &&
           (place.folder ? convert_checkpoint(job, place.folder) : join_parts(job)) && describe_output(job);
}

snug_result *snug_import(snug_context *context, const snug_import_options *options) {
    BEGIN_COMMAND(context);
    import_job job = {.memory = {.context = context}, .source = options->source, .output = options->output};
    job.result = result_new(context, "snug.import/1");
    bool ok = job.result && import(&job);
    pool_free(&job.memory);
    return result_finish(job.result, ok);
}
