/* Rotary positions, from the CPU's table: a GPU's own sines are poor at large angles. */
#include "graph/emit/steps.h"

/* The first or the second element of each pair. */
static term *side_of(const emit_call *call, term *whole, int side) {
    rope_pairing pair = rope_pairing_of(call->host);
    int64_t ne[] = {pair.pairs, whole->ne[1], whole->ne[2], whole->ne[3]};
    size_t nb[] = {pair.step * whole->nb[0], whole->nb[1], whole->nb[2], whole->nb[3]};
    return term_view(call->card, whole, ne, nb, side * pair.partner * whole->nb[0]);
}

static term *rotated(const emit_call *call, term *from, bool forwards) {
    struct ggml_context *all = call->all;
    device *card = call->card;
    bool turns_on = forwards == (call->host->tensor->op == GGML_OP_ROPE);
    term *x = term_plain(card, side_of(call, from, 0)), *y = term_plain(card, side_of(call, from, 1));
    term *cosines = term_plain(card, side_of(call, call->rotations, 0)),
         *sines = term_plain(card, side_of(call, call->rotations, 1));
    term *to = ggml_new_tensor(all, GGML_TYPE_F32, GGML_MAX_DIMS, from->ne);
    term_store(card, (turns_on ? ggml_sub : ggml_add)(all, ggml_mul(all, x, cosines), ggml_mul(all, y, sines)),
               side_of(call, to, 0));
    term_store(card, (turns_on ? ggml_add : ggml_sub)(all, ggml_mul(all, y, cosines), ggml_mul(all, x, sines)),
               side_of(call, to, 1));
    int64_t width = call->rotations->ne[0], rest = from->ne[0] - width;
    if (rest)
        term_store(card, term_part(card, from, 0, width, rest), term_part(card, to, 0, width, rest));
    return to;
}

bool emit_rope(emit_call *call) {
    if (!call->rotations)
        return false;
    term_store(call->card, rotated(call, call->in[0], true), call->out);
    return true;
}

bool emit_rope_reverse(emit_call *call) {
    if (!call->rotations)
        return false;
    emit_gradient(call, 0, rotated(call, call->out_gradient, false));
    return true;
}
