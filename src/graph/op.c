#include "graph/ops/ops.h"

enum { READS_IN = 1, READS_OUT = 2, CONSTANT = 4 };

/* Where `forward` is NULL, ggml does it. */
static const struct {
    op_step *forward, *reverse;
    int traits;
} RULES[GGML_OP_COUNT] = {
    [GGML_OP_ADD] = {binary_forward, binary_reverse, 0},
    [GGML_OP_SUB] = {NULL, binary_reverse, 0},
    [GGML_OP_MUL] = {binary_forward, binary_reverse, READS_IN},
    [GGML_OP_DIV] = {NULL, binary_reverse, READS_IN},
    [GGML_OP_SCALE] = {scale_forward, scale_reverse, 0},
    [GGML_OP_SQR] = {NULL, pointwise_reverse, READS_IN},
    [GGML_OP_SQRT] = {NULL, pointwise_reverse, READS_IN},
    [GGML_OP_LOG] = {NULL, pointwise_reverse, READS_IN},
    [GGML_OP_CLAMP] = {NULL, pointwise_reverse, READS_IN},
    [GGML_OP_UNARY] = {NULL, pointwise_reverse, READS_IN},
    [GGML_OP_GLU] = {glu_forward, glu_reverse, READS_IN},
    [GGML_OP_RMS_NORM] = {rms_norm_forward, norm_reverse, READS_IN},
    [GGML_OP_NORM] = {NULL, norm_reverse, READS_IN},
    [GGML_OP_L2_NORM] = {NULL, norm_reverse, READS_IN},
    [GGML_OP_SOFT_MAX] = {NULL, softmax_reverse, READS_OUT},
    [GGML_OP_ROPE] = {rope_forward, rope_reverse, 0},
    [GGML_OP_ROPE_BACK] = {rope_forward, rope_reverse, 0},
    [OP_ATTENTION] = {attention_forward, attention_reverse, READS_IN | READS_OUT},
    [GGML_OP_MUL_MAT] = {product_forward, product_reverse, READS_IN},
    [GGML_OP_MUL_MAT_ID] = {expert_product_forward, expert_product_reverse, READS_IN},
    [GGML_OP_CONT] = {copy_forward, copy_reverse, 0},
    [GGML_OP_CPY] = {copy_forward, copy_reverse, 0},
    [GGML_OP_DUP] = {copy_forward, copy_reverse, 0},
    [GGML_OP_GET_ROWS] = {get_rows_forward, get_rows_reverse, READS_IN},
    [GGML_OP_SET_ROWS] = {set_rows_forward, set_rows_reverse, 0},
    [GGML_OP_CONCAT] = {NULL, concat_reverse, 0},
    [GGML_OP_PAD] = {NULL, pad_reverse, 0},
    [GGML_OP_REPEAT] = {NULL, spread_reverse, 0},
    [GGML_OP_SUM_ROWS] = {NULL, spread_reverse, 0},
    [GGML_OP_MEAN] = {NULL, spread_reverse, 0},
    [GGML_OP_ADD_ID] = {NULL, add_id_reverse, 0},
    [GGML_OP_SSM_CONV] = {NULL, convolution_reverse, READS_IN},
    [GGML_OP_SSM_SCAN] = {NULL, state_space_reverse, READS_IN},
    [GGML_OP_GATED_DELTA_NET] = {NULL, delta_net_reverse, READS_IN},
#ifdef GGML_HAS_DSV4
    [GGML_OP_DSV4_HC_PRE] = {read_streams_forward, read_streams_reverse, READS_IN},
    [GGML_OP_DSV4_HC_POST] = {write_streams_forward, write_streams_reverse, READS_IN},
    [GGML_OP_DSV4_HC_COMB] = {NULL, stream_mixing_reverse, READS_IN},
#endif
    [GGML_OP_FILL] = {NULL, NULL, CONSTANT},
};

op_rule op_rule_for(const struct ggml_tensor *tensor) {
    int traits = RULES[tensor->op].traits;
    op_rule rule = {RULES[tensor->op].forward, RULES[tensor->op].reverse, traits & CONSTANT, traits & READS_IN,
                    traits & READS_OUT};
    rule.forward = rule.forward ? rule.forward : forward_by_ggml;
    rule.is_constant |= tensor->type == GGML_TYPE_I32 || tensor->type == GGML_TYPE_I64;
    bool pads_in_a_circle = tensor->op == GGML_OP_PAD && tensor->op_params[8];
    if (tensor->type != GGML_TYPE_F32 || pads_in_a_circle ||
        (rule.reverse == pointwise_reverse && !pointwise_has_slope(tensor)))
        rule.reverse = NULL;
    return rule;
}
