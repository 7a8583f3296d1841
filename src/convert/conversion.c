#include "convert/conversion.h"

#include "base/text.h"
#include "convert/tokenizer/vocabulary.h"

#include <stdio.h>
#include <string.h>

/* The values of general.file_type. */
enum { FILE_F32 = 0, FILE_F16 = 1, FILE_BF16 = 32, FILE_MXFP4 = 38 };

static bool describe(snug_context *context, const char *folder, const char *base, conversion *job) {
    *job = (conversion){.writer = {.memory = {.context = context}}};
    return checkpoint_open(context, folder, base, &job->source) &&
           (!job->source.adapter || adapter_check(&job->source)) &&
           architecture_read(&job->source, &job->writer, &job->model);
}

/* The parsed tokenizer is the largest thing in memory, and the next largest are the shards' headers. */
static bool convert_tokenizer(conversion *job) {
    bool ok = vocabulary_convert(&job->source, &job->model, &job->writer);
    json_decref(job->source.json[CHECKPOINT_TOKENIZER]);
    job->source.json[CHECKPOINT_TOKENIZER] = NULL;
    return ok;
}

bool conversion_is_possible(snug_context *context, const char *folder) {
    conversion job;
    bool ok = describe(context, folder, NULL, &job) && convert_tokenizer(&job);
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

static bool set_general_keys(conversion *job, const char *name) {
    model_writer *writer = &job->writer;
    char *printable = pool_format(&writer->memory, "%s", name);
    if (!printable)
        return false;
    text_make_printable(printable);
    int type = commonest_type(writer->tensors, writer->tensor_count).id;
    model_set_string(writer, "general.type", "model");
    model_set_string(writer, "general.name", printable);
    model_set_u32(writer, "general.file_type",
                  type == GGML_TYPE_MXFP4  ? FILE_MXFP4
                  : type == GGML_TYPE_BF16 ? FILE_BF16
                  : type == GGML_TYPE_F16  ? FILE_F16
                                           : FILE_F32);
    model_set_u32(writer, "general.quantization_version", GGML_QNT_VERSION);
    set_size_label(writer);
    set_licence(writer, job->source.texts[CHECKPOINT_CARD]);
    set_sampling(writer, job->source.json[CHECKPOINT_GENERATION_CONFIG]);
    return true;
}

bool conversion_open_on(snug_context *context, const char *folder, const char *base, const char *name,
                        conversion *job) {
    if (!describe(context, folder, base, job) ||
        !(job->source.adapter ? open_with_adapter(job)
                              : convert_tokenizer(job) && checkpoint_open_weights(&job->source)) ||
        !weights_plan(&job->source, &job->model, &job->writer, &job->origins))
        return false;
    if (job->model.remark)
        context_note(context, "%s", job->model.remark);
    return set_general_keys(job, name);
}

bool conversion_open(snug_context *context, const char *folder, const char *name, conversion *job) {
    return conversion_open_on(context, folder, NULL, name, job);
}

bool conversion_write(const conversion *job, const char *path) {
    output_file file;
    bool ok = output_open(job->writer.memory.context, path, &file) && model_write_header(&job->writer, &file) &&
              weights_write(&job->writer, job->origins, &file) && output_commit(&file);
    output_close(&file);
    return ok;
}

void conversion_close(conversion *job) {
    checkpoint_close(&job->source);
    model_writer_free(&job->writer);
    pool_free(&job->model.memory);
}
