/* The steps that the table of emitted rules is made of. Each follows its twin in graph/ops, which has the formula. */
#pragma once

#include "graph/emit/emit.h"
#include "graph/ops/ops.h"

/* The op as libllama has it. */
emit_step emit_as_it_is;

emit_step emit_binary_reverse, emit_scale_reverse, emit_pointwise_reverse, emit_glu_reverse;
emit_step emit_rms_norm, emit_norm_reverse, emit_softmax_reverse;
emit_step emit_rope, emit_rope_reverse;
emit_step emit_attention, emit_attention_reverse;
emit_step emit_product, emit_product_reverse, emit_expert_product, emit_expert_product_reverse;
emit_step emit_copy, emit_copy_reverse, emit_get_rows, emit_get_rows_reverse, emit_set_rows, emit_set_rows_reverse;
emit_step emit_concat_reverse, emit_pad_reverse, emit_spread_reverse, emit_convolution_reverse;
emit_step emit_state_space, emit_state_space_reverse, emit_delta_net, emit_delta_net_reverse;

/* Of two values, neither of which is a weight of the device's. As ggml_mul_mat, where `a` and `b` have as many
 * matrices. */
term *emit_multiply(const emit_call *call, term *a, term *b);

static inline term *plain_input(const emit_call *call, int slot) {
    return term_plain(call->card, call->in[slot]);
}

static inline term *plain_gradient(const emit_call *call) {
    return term_plain(call->card, call->out_gradient);
}
