#include "engine/stand_in.h"

#include "base/output.h"
#include "engine/screening.h"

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

bool stand_in_set_keys(model_writer *writer, const model_file *model, int64_t vocabulary) {
    const char *architecture = model_string(model, "general.architecture", &writer->memory);
    if (!architecture)
        return fail(writer->memory.context, "%s names no architecture, so it is not a model", model->paths[0]);
    const char *vocabulary_key = pool_format(&writer->memory, "%s.vocab_size", architecture);
    if (!vocabulary_key)
        return false;
    model_copy_keys(writer, model);
    model_remove_keys(writer, "tokenizer.");
    model_set_string(writer, "tokenizer.ggml.model", "none");
    model_set_u32(writer, vocabulary_key, (uint32_t)vocabulary);
    /* It gives the shape of a tensor. */
    const model_entry *token_types = model_find_entry(model, "tokenizer.ggml.token_type_count");
    if (token_types)
        model_set_entry(writer, token_types);
    return true;
}

static bool describe(model_writer *writer, const model_file *model, int64_t vocabulary) {
    for (size_t i = 0; i < model->tensor_count; i++) {
        model_tensor tensor = model->tensors[i];
        if (tensor.dimensions > 0 && spans_vocabulary(tensor.name))
            tensor.shape[tensor.dimensions - 1] = vocabulary;
        model_add_tensor(writer, tensor.name, tensor.type.standard ? tensor.type.id : STAND_IN_TYPE, tensor.dimensions,
                         tensor.shape);
    }
    return stand_in_set_keys(writer, model, vocabulary);
}

/* libllama makes every page of a file resident as it maps it, and has no switch for that. But pages past a file's end
 * cost nothing. So the file shrinks to its header once libllama has checked its length, and grows again once it is
 * mapped. The log gives the only sign of the first moment. */
typedef struct {
    output_file file;
    uint64_t header_bytes, bytes;
    bool has_shrunk;
} elastic_file;

static void shrink_before_mapping(void *user, const char *message) {
    elastic_file *self = user;
    if (!self->has_shrunk && strstr(message, "loading model tensors"))
        self->has_shrunk = output_resize(&self->file, self->header_bytes);
}

static bool grow_after_mapping(float progress, void *user) {
    (void)progress;
    elastic_file *self = user;
    return (self->file.size == self->bytes || output_resize(&self->file, self->bytes)) &&
           context_running(self->file.memory.context);
}

struct llama_model *stand_in_load(snug_context *context, const model_file *model, int64_t vocabulary) {
    model_writer writer = {.memory = {.context = context}};
    elastic_file stand_in = {0};
    struct llama_model *loaded = NULL;
    bool ok = screen_expert_tables(context, model) && output_open_scratch(context, NULL, &stand_in.file) &&
              describe(&writer, model, vocabulary) && model_write_header(&writer, &stand_in.file);
    stand_in.header_bytes = stand_in.file.size;
    stand_in.bytes = model_writer_file_bytes(&writer);
    if (ok && output_resize(&stand_in.file, stand_in.bytes)) {
        struct llama_model_params parameters = engine_cpu_model_parameters();
        parameters.progress_callback = grow_after_mapping;
        parameters.progress_callback_user_data = &stand_in;
        engine_listen(shrink_before_mapping, &stand_in);
        loaded = engine_load_model(context, stand_in.file.partial_path, parameters);
        engine_listen(NULL, NULL);
    }
    output_close(&stand_in.file);
    model_writer_free(&writer);
    return loaded;
}

struct llama_context_params stand_in_parameters(int64_t row_length, ggml_backend_sched_eval_callback hear, void *user) {
    struct llama_context_params parameters = llama_context_default_params();
    parameters.n_ctx = parameters.n_batch = parameters.n_ubatch = (uint32_t)row_length;
    parameters.type_k = parameters.type_v = GGML_TYPE_F32;
    parameters.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_DISABLED;
    parameters.op_offload = false;
    parameters.cb_eval = hear;
    parameters.cb_eval_user_data = user;
    return parameters;
}

struct llama_context *stand_in_start(snug_context *context, struct llama_model *loaded, int64_t row_length,
                                     ggml_backend_sched_eval_callback hear, void *user) {
    return engine_new_context(context, loaded, stand_in_parameters(row_length, hear, user));
}
