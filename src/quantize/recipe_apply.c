#include "quantize/recipe_apply.h"

#include "base/result.h"
#include "format/model_writer.h"

#include <strings.h>

const char *recipe_format_name(quantizer dialect) {
    return dialect == QUANTIZER_IK ? "custom-q" : "tensor-type";
}

bool recipe_parse_format(snug_context *context, const char *name, quantizer *dialect) {
    if (!name)
        return true;
    *dialect = strcasecmp(name, recipe_format_name(QUANTIZER_IK)) == 0 ? QUANTIZER_IK : QUANTIZER_LLAMA;
    return strcasecmp(name, recipe_format_name(*dialect)) == 0 ||
           fail(context, "--format is tensor-type (llama.cpp) or custom-q (ik_llama.cpp), not '%s'", name);
}

bool recipe_parse_base(snug_context *context, const char *name, tensor_type *base) {
    if (!tensor_type_parse(context, name ? name : "Q8_0", base))
        return fail_within(context, "--base");
    return tensor_type_holds_weights(base->id) || fail(context, "--base: %s is no type for weights", base->name);
}

static int llama_fallback(const tensor_type *type) {
    static const struct {
        int wanted, written;
    } fallbacks[] = {
        {GGML_TYPE_Q2_K, GGML_TYPE_Q4_0},  {GGML_TYPE_Q3_K, GGML_TYPE_Q4_0}, {GGML_TYPE_TQ1_0, GGML_TYPE_Q4_0},
        {GGML_TYPE_TQ2_0, GGML_TYPE_Q4_0}, {GGML_TYPE_Q4_K, GGML_TYPE_Q5_0}, {GGML_TYPE_Q5_K, GGML_TYPE_Q5_1},
        {GGML_TYPE_Q6_K, GGML_TYPE_Q8_0},
    };
    for (size_t i = 0; i < COUNT_OF(fallbacks); i++)
        if (fallbacks[i].wanted == type->id)
            return fallbacks[i].written;
    return GGML_TYPE_IQ4_NL;
}

static int ik_fallback(const tensor_type *type) {
    enum { IK_Q6_0 = 133 };
    double bits = tensor_type_bits(type);
    return bits < 4.5 ? GGML_TYPE_IQ4_NL : bits < 5.5 ? GGML_TYPE_Q5_0 : bits < 6 ? IK_Q6_0 : GGML_TYPE_Q8_0;
}

int recipe_fallback(quantizer dialect, const tensor_type *type, const model_tensor *tensor) {
    if (type->block != 256 || tensor->shape[0] % type->block == 0)
        return -1;
    if (tensor->shape[0] % 32 != 0)
        return dialect == QUANTIZER_IK ? -1 : GGML_TYPE_F16;
    return dialect == QUANTIZER_IK ? ik_fallback(type) : llama_fallback(type);
}

static tensor_type written_type(quantizer dialect, const tensor_type *wanted, const model_tensor *tensor) {
    if (quantizer_skips(dialect, tensor) || !tensor_type_holds_weights(wanted->id))
        return tensor->type;
    if (tensor_type_fits(wanted, tensor->shape))
        return *wanted;
    int fallback = recipe_fallback(dialect, wanted, tensor);
    return fallback < 0 ? tensor->type : tensor_type_of(fallback);
}

bool recipe_apply(pool *memory, const recipe *rules, const tensor_type *base, const model_tensor *tensors, size_t count,
                  applied_recipe *out) {
    *out = (applied_recipe){tensors, pool_copy(memory, tensors, count * sizeof *tensors),
                            POOL_ARRAY(memory, const recipe_rule *, count), count};
    if (!out->written || !out->taken_by)
        return false;
    for (size_t i = 0; i < count; i++) {
        if (!recipe_match(rules, tensors[i].name, &out->taken_by[i]))
            return false;
        model_tensor *tensor = &out->written[i];
        tensor->type = written_type(rules->dialect, out->taken_by[i] ? &out->taken_by[i]->type : base, &tensors[i]);
        tensor->bytes = model_tensor_bytes_as(tensor, &tensor->type);
    }
    return true;
}

bool recipe_file_bytes(snug_context *context, const model_file *model, const applied_recipe *applied, uint64_t *bytes) {
    model_writer writer = {.memory = {.context = context}};
    model_copy_keys(&writer, model);
    model_set_u32(&writer, "general.quantization_version", GGML_QNT_VERSION);
    model_set_u32(&writer, "general.file_type", 0);
    for (size_t i = 0; i < applied->count; i++) {
        const model_tensor *tensor = &applied->written[i];
        /* ggml forgets trailing dimensions of 1. */
        int dimensions = tensor->dimensions;
        while (dimensions > 1 && tensor->shape[dimensions - 1] == 1)
            dimensions--;
        model_add_tensor(&writer, tensor->name, tensor->type.id, dimensions, tensor->shape);
    }
    bool ok = !writer.memory.failed;
    *bytes = model_writer_file_bytes(&writer);
    model_writer_free(&writer);
    return ok;
}
