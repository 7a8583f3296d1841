#include "recipe/apply.h"

#include "format/model_writer.h"
#include "format/tensor_use.h"

#include <string.h>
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

/* For rows that are not whole blocks. */
static int fit_row_length(quantizer dialect, const tensor_type *type, const model_tensor *tensor) {
    if (tensor->shape[0] % type->block == 0)
        return type->id;
    if (type->block != 256)
        return -1;
    if (tensor->shape[0] % 32 != 0)
        return dialect == QUANTIZER_IK ? -1 : GGML_TYPE_F16;
    return dialect == QUANTIZER_IK ? ik_fallback(type) : llama_fallback(type);
}

/* An interleaved type is named after its plain one, as Q4_K_R4 and Q4_0_4X8 are. Q8_K holds no weights. */
static tensor_type without_interleaving(const tensor_type *type) {
    size_t length = strrchr(type->name, '_') - type->name;
    tensor_type plain;
    for (int id = 0; id < TENSOR_TYPE_ID_LIMIT; id++)
        if (tensor_type_find(id, &plain) && strlen(plain.name) == length &&
            strncmp(plain.name, type->name, length) == 0 && tensor_type_holds_weights(id))
            return plain;
    return tensor_type_of(GGML_TYPE_Q8_0);
}

int recipe_written_type(quantizer dialect, const recipe_rule *rule, const model_tensor *tensor) {
    const tensor_type *wanted = &rule->type;
    /* A flag's own tensor gets its type with no fallback. */
    bool is_forced =
        rule->origin == RULE_EMBEDDING_FLAG || (rule->origin == RULE_HEAD_FLAG && !tensor_is_lookup(tensor));
    int id = fit_row_length(dialect, wanted, tensor);
    if (id < 0 || (is_forced && id != wanted->id) || !tensor_type_holds_weights(wanted->id) ||
        (dialect == QUANTIZER_LLAMA && !wanted->standard))
        return -1;
    tensor_type type = tensor_type_of(id);
    if (type.row_group == 1 || model_tensor_takes(tensor, &type))
        return id;
    type = without_interleaving(&type);
    return fit_row_length(dialect, &type, tensor);
}

static bool has_head(const model_tensor *tensors, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (strcmp(tensors[i].name, "output.weight") == 0)
            return true;
    return false;
}

bool recipe_apply(pool *memory, const recipe *rules, const tensor_type *base, const model_tensor *tensors, size_t count,
                  applied_recipe *out) {
    *out = (applied_recipe){tensors, pool_copy(memory, tensors, count * sizeof *tensors),
                            POOL_ARRAY(memory, const recipe_rule *, count), count, NULL};
    if (!out->written || !out->taken_by)
        return false;
    const recipe_rule rest = {.type = *base};
    bool is_tied = !has_head(tensors, count);
    for (size_t i = 0; i < count; i++) {
        if (!recipe_match_in_model(rules, is_tied, tensors[i].name, &out->taken_by[i]))
            return false;
        model_tensor *tensor = &out->written[i];
        int id = quantizer_skips(rules->dialect, tensor)
                     ? tensor->type.id
                     : recipe_written_type(rules->dialect, out->taken_by[i] ? out->taken_by[i] : &rest, tensor);
        if (id >= 0)
            tensor->type = tensor_type_of(id);
        else if (!out->stops_at)
            out->stops_at = &tensors[i];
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
