#include "engine/stand_in.h"

#include "format/model_writer.h"

#include <string.h>

static bool spans_vocabulary(const char *name) {
    static const char *const kinds[] = {"token_embd",         "output",
                                        "output.bias",        "per_layer_token_embd",
                                        "nextn.embed_tokens", "nextn.shared_head_head",
                                        "ffn_gate_tid2eid"};
    tensor_role role = model_tensor_role(name);
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        if (strcmp(role.kind, kinds[i]) == 0)
            return true;
    return false;
}

/* Loading touches every page of the file, so the fewer the better. Ops other than products insist on F32. */
static int narrowest_type(const model_tensor *tensor) {
    if (tensor->dimensions < 2 || tensor->type.id == GGML_TYPE_F32 || !tensor_type_is_decodable(tensor->type.id))
        return tensor->type.id;
    if (tensor->shape[0] % 256 == 0)
        return GGML_TYPE_IQ1_S;
    return tensor->shape[0] % 32 == 0 ? GGML_TYPE_Q4_0 : tensor->type.id;
}

static bool describe(model_writer *writer, const model_file *model) {
    const char *architecture = model_string(model, "general.architecture", &writer->memory);
    if (!architecture)
        return fail(writer->memory.context, "%s names no architecture, so it is not a model", model->paths[0]);
    const char *vocabulary_key = pool_format(&writer->memory, "%s.vocab_size", architecture);
    if (!vocabulary_key)
        return false;
    model_copy_keys(writer, model);
    model_remove_keys(writer, "tokenizer.");
    model_set_string(writer, "tokenizer.ggml.model", "none");
    model_set_u32(writer, vocabulary_key, STAND_IN_VOCABULARY);
    for (size_t i = 0; i < model->tensor_count; i++) {
        model_tensor tensor = model->tensors[i];
        if (tensor.dimensions > 0 && spans_vocabulary(tensor.name))
            tensor.shape[tensor.dimensions - 1] = STAND_IN_VOCABULARY;
        model_add_tensor(writer, tensor.name, narrowest_type(&tensor), tensor.dimensions, tensor.shape);
    }
    return true;
}

bool stand_in_write(snug_context *context, const model_file *model, output_file *file) {
    model_writer writer = {.memory = {.context = context}};
    bool ok = output_open_scratch(context, NULL, file) && describe(&writer, model) &&
              model_write_header(&writer, file) && output_resize(file, model_writer_file_bytes(&writer));
    model_writer_free(&writer);
    return ok;
}
