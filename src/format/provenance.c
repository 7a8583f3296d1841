/* Where a model comes from: whether it is an original, and its record among a result's inputs. */
#include "format/provenance.h"

#include "base/result.h"

#include <stdio.h>

/* Values of general.file_type. */
enum { FILE_F32 = 0, FILE_F16 = 1, FILE_BF16 = 32, FILE_MXFP4_MOE = 38, FILE_GUESSED = 1024 };

bool model_is_quantized(const model_file *model) {
    bool may_be_native = model_entry_number(model_architecture_entry(model, "expert_count"), 0, 0) > 1 &&
                         !model_find_entry(model, "snug.method");
    for (const model_tensor *tensor = model->tensors; tensor < model->tensors + model->tensor_count; tensor++)
        if (tensor->type.block > 1 && !(may_be_native && tensor->type.id == GGML_TYPE_MXFP4))
            return true;
    return false;
}

bool model_keys_say_quantized(const model_file *file) {
    int64_t type = model_integer(file, "general.file_type", FILE_F32);
    return model_is_quantized(file) || (type != FILE_F32 && type != FILE_F16 && type != FILE_BF16 &&
                                        type != FILE_MXFP4_MOE && type != FILE_GUESSED);
}

static bool add_input(snug_context *context, const model_file *model, size_t part, const char *role,
                      const digest *known, uint64_t bytes, snug_result *result) {
    return result_add_input(context, result, role, model->paths[part], known, bytes) &&
           (!model->is_converted ||
            result_set(context, result_last_input(result), "path", result_text(file_base_name(model->paths[part]))));
}

const digest *model_hash_inputs(pool *memory, const model_file *model, const char *role, snug_result *result) {
    snug_context *context = memory->context;
    digest whole;
    digest *hashes = POOL_ARRAY(memory, digest, model->part_count);
    uint64_t bytes = 0;
    for (size_t part = 0; hashes && part < model->part_count; part++)
        if (!hash_file(context, model->paths[part], &hashes[part], &bytes) ||
            !add_input(context, model, part, role, &hashes[part], bytes, result) ||
            !result_set(context, result_last_input(result), "quantized", json_boolean(model_is_quantized(model))))
            return NULL;
    return hashes && result_join_parts(context, json_object_get(result, "inputs"), hashes, model->part_count, &whole)
               ? hashes
               : NULL;
}

bool model_add_inputs(snug_context *context, const model_file *model, const char *role, snug_result *result) {
    pool memory = {.context = context};
    bool ok = model_hash_inputs(&memory, model, role, result);
    pool_free(&memory);
    return ok;
}

bool model_add_header_input(snug_context *context, const model_file *model, const char *role, snug_result *result) {
    char header_role[64];
    snprintf(header_role, sizeof header_role, "%s header", role);
    uint64_t bytes = MIN(model->header_bytes, model->parts[0].size);
    digest hash;
    return hash_bytes(context, model->parts[0].bytes, bytes, &hash) &&
           add_input(context, model, 0, header_role, &hash, bytes, result);
}
