#include "graph/known_ops.h"

#include "graph/ops/attention.h"
#include "graph/ops/ops.h"

/* How many inputs and words of parameters each rule knows of. ggml leaves the rest empty. */
static const struct {
    int inputs, parameters;
} KNOWN[GGML_OP_COUNT] = {
    [GGML_OP_ADD] = {2, 0},
    [GGML_OP_SUB] = {2, 0},
    [GGML_OP_MUL] = {2, 0},
    [GGML_OP_DIV] = {2, 0},
    [GGML_OP_SCALE] = {1, 2},
    [GGML_OP_SQR] = {1, 0},
    [GGML_OP_SQRT] = {1, 0},
    [GGML_OP_LOG] = {1, 0},
    [GGML_OP_CLAMP] = {1, 2},
    [GGML_OP_UNARY] = {1, 1},
    [GGML_OP_GLU] = {2, 2},
    [GGML_OP_RMS_NORM] = {1, 1},
    [GGML_OP_NORM] = {1, 1},
    [GGML_OP_L2_NORM] = {1, 1},
    [GGML_OP_SOFT_MAX] = {3, 2},
    [GGML_OP_ROPE] = {3, 15},
    [GGML_OP_ROPE_BACK] = {3, 15},
    [OP_ATTENTION] = {5, sizeof(attention_settings) / sizeof(int32_t)},
    /* The words of a product are hints about precision and speed. */
    [GGML_OP_MUL_MAT] = {2, 4},
    [GGML_OP_MUL_MAT_ID] = {3, 4},
    [GGML_OP_CONT] = {1, 0},
    [GGML_OP_CPY] = {2, 0},
    [GGML_OP_DUP] = {1, 0},
    [GGML_OP_GET_ROWS] = {2, 0},
    [GGML_OP_SET_ROWS] = {3, 0},
    [GGML_OP_CONCAT] = {2, 1},
    [GGML_OP_PAD] = {1, 9},
    [GGML_OP_REPEAT] = {1, 0},
    [GGML_OP_SUM_ROWS] = {1, 0},
    [GGML_OP_MEAN] = {1, 0},
    [GGML_OP_ADD_ID] = {3, 0},
    [GGML_OP_SSM_CONV] = {2, 0},
    [GGML_OP_SSM_SCAN] = {7, 0},
    [GGML_OP_GATED_DELTA_NET] = {6, 1},
#ifdef GGML_HAS_DSV4
    [GGML_OP_DSV4_HC_COMB] = {3, 2},
    [GGML_OP_DSV4_HC_PRE] = {2, 0},
    [GGML_OP_DSV4_HC_POST] = {4, 0},
#endif
};

static int known_parameters(const struct ggml_tensor *tensor) {
    if (tensor->op == GGML_OP_UNARY && tensor->op_params[0] == GGML_UNARY_OP_XIELU)
        return 5;
    if (tensor->op == GGML_OP_GLU && tensor->op_params[0] == GGML_GLU_OP_SWIGLU_OAI)
        return 4;
    return KNOWN[tensor->op].parameters;
}

static bool is_known_variant(const struct ggml_tensor *tensor) {
    int32_t first = tensor->op_params[0], mode = tensor->op_params[2];
    switch (tensor->op) {
    case GGML_OP_GLU:
        return first == GGML_GLU_OP_REGLU || first == GGML_GLU_OP_GEGLU || first == GGML_GLU_OP_SWIGLU ||
               first == GGML_GLU_OP_SWIGLU_OAI || first == GGML_GLU_OP_GEGLU_ERF || first == GGML_GLU_OP_GEGLU_QUICK;
    case GGML_OP_ROPE:
    case GGML_OP_ROPE_BACK:
        return mode == GGML_ROPE_TYPE_NORMAL || mode == GGML_ROPE_TYPE_NEOX || mode == GGML_ROPE_TYPE_MROPE ||
               mode == GGML_ROPE_TYPE_IMROPE;
    case GGML_OP_GATED_DELTA_NET:
        return first <= 1; /* the number of states that it gives out */
    default:
        return true;
    }
}

bool op_is_known(const captured_node *node) {
    const struct ggml_tensor *tensor = &node->tensor;
    for (int i = KNOWN[tensor->op].inputs; i < GGML_MAX_SRC; i++)
        if (node->sources[i] >= 0)
            return false;
    for (size_t i = known_parameters(tensor); i < COUNT_OF(tensor->op_params); i++)
        if (tensor->op_params[i])
            return false;
    return is_known_variant(tensor);
}

op_rule op_rule_if_known(const captured_node *node) {
    op_rule rule = op_rule_for(&node->tensor);
    if (op_is_known(node))
        return rule;
    /* ggml cannot read weights where replay keeps them. The check against libllama shows if these have changed. */
    enum ggml_op op = node->tensor.op;
    if (op != GGML_OP_MUL_MAT && op != GGML_OP_MUL_MAT_ID && op != GGML_OP_GET_ROWS)
        rule.forward = forward_by_ggml;
    rule.reverse = NULL;
    return rule;
}
