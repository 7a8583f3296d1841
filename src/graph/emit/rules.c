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

bool emit_as_it_is(emit_call *call) {
    term *result = ggml_new_tensor(call->all, call->out->type, GGML_MAX_DIMS, call->out->ne);
    result->op = call->host->tensor->op;
    memcpy(result->op_params, call->host->tensor->op_params, sizeof result->op_params);
    for (int slot = 0; slot < GGML_MAX_SRC; slot++)
        result->src[slot] = call->in[slot] ? plain_input(call, slot) : NULL;
    term_store(call->card, result, call->out);
    return true;
}

/* Adds up the runs of `length` that lie along an axis, by halves. */
static term *folded(const emit_call *call, term *value, int axis, int64_t length) {
    if (axis == 0 && length == 1 && value->ne[0] > 1)
        return ggml_sum_rows(call->all, term_plain(call->card, value));
    term *odd = NULL;
    for (int64_t runs = value->ne[axis] / length; runs > 1; runs /= 2) {
        int64_t half = runs / 2 * length;
        term *last = runs % 2 ? term_part(call->card, value, axis, 2 * half, length) : NULL;
        odd = odd && last ? ggml_add(call->all, odd, last) : odd ? odd : last;
        value = ggml_add(call->all, term_part(call->card, value, axis, 0, half),
                         term_part(call->card, value, axis, half, half));
    }
    return odd ? ggml_add(call->all, value, odd) : value;
}

void emit_gradient(emit_call *call, int slot, term *value) {
    term *place = call->in_gradient[slot];
    if (!place)
        return;
    value = term_plain(call->card, value);
    for (int axis = 0; axis < GGML_MAX_DIMS; axis++)
        if (value->ne[axis] > place->ne[axis])
            value = folded(call, value, axis, place->ne[axis]);
    if (!ggml_are_same_shape(value, place))
        value = ggml_repeat(call->all, value, place);
    (call->is_blank[slot] ? term_store : term_add_to)(call->card, value, place);
    call->is_blank[slot] = false;
}

term *emit_gradient_place(emit_call *call, int slot) {
    if (call->is_blank[slot])
        term_clear(call->card, call->in_gradient[slot]);
    call->is_blank[slot] = false;
    return call->in_gradient[slot];
}
