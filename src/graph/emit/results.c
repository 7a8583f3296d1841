/* Where a rule's results go: an op as it is, and the inputs' gradients. */
#include "graph/emit/steps.h"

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
