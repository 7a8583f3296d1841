#include "convert/conversion.h"

#include "base/text.h"
#include "convert/runnable.h"
#include "convert/stock_converter.h"
#include "convert/tokenizer/vocabulary.h"

#include <stdio.h>
#include <string.h>

/* The values of general.file_type. */
enum { FILE_F32 = 0, FILE_F16 = 1, FILE_BF16 = 32, FILE_MXFP4 = 38 };

static bool describe(snug_context *context, conversion_input input, conversion *job) {
    *job = (conversion){.writer = {.memory = {.context = context}}};
    checkpoint *source = &job->source;
    return checkpoint_open(context, input.folder, input.base, source) && (!source->adapter || adapter_check(source)) &&
           require_runnable(source) && architecture_read(source, &job->writer, &job->model);
}

/* After a failure. */
static bool hand_over(conversion *job, conversion_input input) {
    return job->source.is_foreign && (job->foreign_cause = stock_converter_take_over(&job->source, input.hub_name));
}

/* The parsed tokenizer is the largest thing in memory, and the next largest are the shards' headers. */
static bool convert_tokenizer(conversion *job) {
    bool ok = vocabulary_convert(&job->source, &job->model, &job->writer);
    json_decref(job->source.json[CHECKPOINT_TOKENIZER]);
    job->source.json[CHECKPOINT_TOKENIZER] = NULL;
    return ok;
}

bool conversion_is_possible(snug_context *context, conversion_input input, conversion_outlook *out) {
    conversion job;
    /* The size of an adapter's vocabulary waits for the weights. */
    bool ok =
        (describe(context, input, &job) && (job.source.adapter || convert_tokenizer(&job))) || hand_over(&job, input);
    *out = (conversion_outlook){
        job.foreign_cause, json_is_object(json_object_get(job.source.json[CHECKPOINT_CONFIG], "quantization_config"))};
    conversion_close(&job);
    return ok;
}

bool conversion_check_converter(snug_context *context, conversion_input input) {
    conversion job;
    bool ok = (describe(context, input, &job) && convert_tokenizer(&job)) ||
              (hand_over(&job, input) &&
               (stock_converter_check(&job.source) || fail_within(context, "%s", job.foreign_cause)));
    conversion_close(&job);
    return ok;
}

/* An adapter that was trained with new tokens brings a larger embedding than config.json knows of. */
static bool open_with_adapter(conversion *job) {
    if (!checkpoint_open_weights(&job->source))
        return false;
    const safetensors_tensor *embedding = checkpoint_find(&job->source, CHECKPOINT_EMBEDDING);
    if (embedding && embedding->shape[0] >= 1 && embedding->shape[0] <= MAX_VOCABULARY) {
        architecture_set_size(&job->model, N_VOCABULARY, embedding->shape[0]);
        architecture_set_count(&job->writer, &job->model, "vocab_size", embedding->shape[0]);
    }
    return convert_tokenizer(job);
}

static void set_size_label(model_writer *writer) {
    double weights =
        (double)model_parameters(&(model_file){.tensors = writer->tensors, .tensor_count = writer->tensor_count});
    const char *unit = "KMBT";
    while ((weights /= 1000) >= 999.5 && unit[1])
        unit++;
    char label[32];
    snprintf(label, sizeof label, "%.*f%c", weights < 9.95, weights, *unit);
    model_set_string(writer, "general.size_label", label);
}

/* The line "license: NAME" of the card's front matter. */
static void set_licence(model_writer *writer, const char *card) {
    static const char key[] = "\nlicense:";
    card = card ? string_skip_blanks(card) : NULL;
    const char *end = card && strncmp(card, "---", 3) == 0 ? strstr(card, "\n---") : NULL;
    const char *line = end ? memmem(card, end - card, key, strlen(key)) : NULL;
    char name[64];
    if (line && sscanf(line + strlen(key), "%*[ \"']%63[A-Za-z0-9._+-]", name) == 1)
        model_set_string(writer, "general.license", name);
    else if (line)
        context_note(writer->memory.context, "The licence in README.md is not one plain name, so the GGUF has none.");
}

/* llama.cpp takes these as its defaults for sampling. */
static void set_sampling(model_writer *writer, const json_t *generation) {
    static const char *const keys[][2] = {
        {"temperature", "general.sampling.temp"},
        {"top_p", "general.sampling.top_p"},
        {"min_p", "general.sampling.min_p"},
    };
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        const json_t *value = json_object_get(generation, keys[i][0]);
        if (json_is_number(value) && fabs(json_number_value(value)) < 1e6)
            model_set_f32(writer, keys[i][1], (float)json_number_value(value));
    }
    double top_k = json_number_value(json_object_get(generation, "top_k"));
    if (top_k >= 1 && top_k <= INT32_MAX) {
        model_entry entry = {"general.sampling.top_k", false, GGUF_TYPE_INT32, 1, NULL, sizeof(int32_t)};
        entry.elements = pool_copy(&writer->memory, &(int32_t){(int32_t)top_k}, sizeof(int32_t));
        model_set_entry(writer, &entry);
    }
}

static void set_general_keys(conversion *job) {
    model_writer *writer = &job->writer;
    int type = job->type.id;
    model_set_string(writer, "general.type", "model");
    model_set_string(writer, "general.name", job->name);
    model_set_u32(writer, "general.file_type",
                  type == GGML_TYPE_MXFP4  ? FILE_MXFP4
                  : type == GGML_TYPE_BF16 ? FILE_BF16
                  : type == GGML_TYPE_F16  ? FILE_F16
                                           : FILE_F32);
    model_set_u32(writer, "general.quantization_version", GGML_QNT_VERSION);
    set_size_label(writer);
    set_licence(writer, job->source.texts[CHECKPOINT_CARD]);
    set_sampling(writer, job->source.json[CHECKPOINT_GENERATION_CONFIG]);
}

static bool plan(conversion *job) {
    if (!(job->source.adapter ? open_with_adapter(job)
                              : convert_tokenizer(job) && checkpoint_open_weights(&job->source)) ||
        !weights_plan(&job->source, &job->model, &job->writer, &job->origins))
        return false;
    if (job->model.remark)
        context_note(job->source.memory.context, "%s", job->model.remark);
    job->type = commonest_type(job->writer.tensors, job->writer.tensor_count);
    set_general_keys(job);
    job->bytes = model_writer_file_bytes(&job->writer);
    return !job->writer.memory.failed;
}

/* The converter would make F16 of F32, which loses bits and may overflow. What is quantized becomes BF16. */
static bool plan_foreign(conversion *job) {
    uint64_t weights[SAFETENSORS_BF16 + 1] = {0}, total = 0;
    if (!checkpoint_open_weights(&job->source))
        return false;
    for (size_t i = 0; i < job->source.tensor_count; i++) {
        const safetensors_tensor *tensor = job->source.tensors[i].tensor;
        weights[MIN(tensor->type, SAFETENSORS_BF16)] += tensor->elements;
        total += tensor->elements;
    }
    job->type = tensor_type_of(weights[SAFETENSORS_F32] > total / 2   ? GGML_TYPE_F32
                               : weights[SAFETENSORS_F16] > total / 2 ? GGML_TYPE_F16
                                                                      : GGML_TYPE_BF16);
    job->bytes = total * job->type.block_bytes;
    return true;
}

bool conversion_open(snug_context *context, conversion_input input, const char *name, conversion *job) {
    bool described = describe(context, input, job);
    char *printable = pool_format(&job->writer.memory, "%s", name);
    if (!(job->name = printable))
        return false;
    text_make_printable(printable);
    return (described && plan(job)) || (hand_over(job, input) && plan_foreign(job));
}

bool conversion_fill(const conversion *job, output_file *file) {
    snug_context *context = job->writer.memory.context;
    if (!job->foreign_cause)
        return model_write_header(&job->writer, file) && weights_write(&job->writer, job->origins, file);
    context_note(context, "running llama.cpp's converter, since %s", job->foreign_cause);
    return stock_converter_run(&job->source, job->name, job->type.id, job->bytes, file->partial_path) ||
           fail_within(context, "%s", job->foreign_cause);
}

bool conversion_write(const conversion *job, const char *path) {
    output_file file;
    bool ok =
        output_open(job->writer.memory.context, path, &file) && conversion_fill(job, &file) && output_commit(&file);
    output_close(&file);
    return ok;
}

void conversion_close(conversion *job) {
    checkpoint_close(&job->source);
    model_writer_free(&job->writer);
    pool_free(&job->model.memory);
}
