#include "graph/emit/steps.h"

enum { FIRST = 1, SECOND = 2, THIRD = 4 };

/* Where `forward` is NULL, the op goes as it is. */
static const emit_rule RULES[GGML_OP_COUNT] = {
    [GGML_OP_ADD] = {NULL, emit_binary_reverse, FIRST, 0},
    [GGML_OP_SUB] = {NULL, emit_binary_reverse, FIRST, 0},
    [GGML_OP_MUL] = {NULL, emit_binary_reverse, FIRST, 0},
    [GGML_OP_DIV] = {NULL, emit_binary_reverse, FIRST, 0},
    [GGML_OP_SCALE] = {NULL, emit_scale_reverse, FIRST, 0},
    [GGML_OP_SQR] = {NULL, emit_pointwise_reverse, FIRST, 0},
    [GGML_OP_SQRT] = {NULL, emit_pointwise_reverse, FIRST, 0},
    [GGML_OP_LOG] = {NULL, emit_pointwise_reverse, FIRST, 0},
    [GGML_OP_CLAMP] = {NULL, emit_pointwise_reverse, FIRST, 0},
    [GGML_OP_UNARY] = {NULL, emit_pointwise_reverse, FIRST, 0},
    [GGML_OP_GLU] = {NULL, emit_glu_reverse, FIRST | SECOND, 0},
    [GGML_OP_RMS_NORM] = {emit_rms_norm, emit_norm_reverse, FIRST, 0},
    [GGML_OP_NORM] = {NULL, emit_norm_reverse, FIRST, 0},
    [GGML_OP_L2_NORM] = {NULL, emit_norm_reverse, FIRST, 0},
    [GGML_OP_SOFT_MAX] = {NULL, emit_softmax_reverse, FIRST, THIRD},
    [GGML_OP_ROPE] = {emit_rope, emit_rope_reverse, FIRST, 0},
    [GGML_OP_ROPE_BACK] = {emit_rope, emit_rope_reverse, FIRST, 0},
    [OP_ATTENTION] = {emit_attention, emit_attention_reverse, FIRST | SECOND | THIRD, 1 << 4},
    [GGML_OP_MUL_MAT] = {emit_product, emit_product_reverse, SECOND, 0},
    [GGML_OP_MUL_MAT_ID] = {emit_expert_product, emit_expert_product_reverse, SECOND, 0},
    [GGML_OP_CONT] = {emit_copy, emit_copy_reverse, FIRST, 0},
    [GGML_OP_CPY] = {emit_copy, emit_copy_reverse, FIRST, 0},
    [GGML_OP_DUP] = {emit_copy, emit_copy_reverse, FIRST, 0},
    [GGML_OP_GET_ROWS] = {emit_get_rows, emit_get_rows_reverse, FIRST, 0},
    [GGML_OP_SET_ROWS] = {emit_set_rows, emit_set_rows_reverse, FIRST, SECOND},
    [GGML_OP_CONCAT] = {NULL, emit_concat_reverse, FIRST | SECOND, 0},
    [GGML_OP_PAD] = {NULL, emit_pad_reverse, FIRST, 0},
    [GGML_OP_REPEAT] = {NULL, emit_spread_reverse, FIRST, 0},
    [GGML_OP_SUM_ROWS] = {NULL, emit_spread_reverse, FIRST, 0},
    [GGML_OP_MEAN] = {NULL, emit_spread_reverse, FIRST, 0},
    [GGML_OP_ADD_ID] = {NULL, emit_spread_reverse, 0, 0},
    [GGML_OP_SSM_CONV] = {NULL, emit_convolution_reverse, 0, 0},
    [GGML_OP_SSM_SCAN] = {emit_state_space, emit_state_space_reverse, 0, 0},
    [GGML_OP_GATED_DELTA_NET] = {emit_delta_net, emit_delta_net_reverse, 0, 0},
    [GGML_OP_ARGSORT] = {NULL, NULL, FIRST, 0},
    [GGML_OP_TOP_K] = {NULL, NULL, FIRST, 0},
    [GGML_OP_FILL] = {NULL, NULL, FIRST, 0},
};

emit_rule emit_rule_for(const struct ggml_tensor *tensor, bool is_known) {
    emit_rule rule = RULES[tensor->op];
    bool has_variants = rule.reverse && tensor->op != GGML_OP_MUL_MAT && tensor->op != GGML_OP_MUL_MAT_ID;
    /* The last two write to their first input's memory. */
    if ((has_variants && !is_known) || tensor->op == GGML_OP_SET || tensor->op == GGML_OP_ACC)
        return (emit_rule){0};
    rule.forward = rule.forward ? rule.forward : emit_as_it_is;
    return rule;
}
