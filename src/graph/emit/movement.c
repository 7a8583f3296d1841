/* Ops that move values without changing them. */
#include "graph/emit/steps.h"

/* The reverse of a look-up takes a term this many times its output. */
enum { MOST_LOOKED_UP_ROWS = 1024 };

index_pattern index_pattern_of(const view *indices) {
    int64_t count = indices->ne[0], first = view_index(indices, 0, 0, 0), run = 1;
    int64_t step = count > 1 ? view_index(indices, 1, 0, 0) - first : 1;
    while (run < count && view_index(indices, run, 0, 0) == first + run * step)
        run++;
    int64_t runs = count / run, leap = run < count ? view_index(indices, run, 0, 0) - first : run * step;
    bool holds = view_rows(indices) == 1 && count % run == 0 && step > 0 && leap > 0 &&
                 (leap >= run * step || step >= runs * leap);
    for (int64_t i = 0; holds && i < count; i++)
        holds = view_index(indices, i, 0, 0) == first + i % run * step + i / run * leap;
    return holds ? (index_pattern){first, {run, runs}, {step, leap}} : (index_pattern){0};
}

/* The rows that the pattern names. NULL without one. */
static term *patterned(const emit_call *call, term *table) {
    const index_pattern *at = &call->indices;
    if (!at->counts[0] || table->ne[2] > 1)
        return NULL;
    int64_t ne[] = {table->ne[0], at->counts[0], at->counts[1], table->ne[3]};
    size_t nb[] = {table->nb[0], at->steps[0] * table->nb[1], at->steps[1] * table->nb[1], table->nb[3]};
    return term_view(call->card, table, ne, nb, at->first * table->nb[1]);
}

bool emit_copy(emit_call *call) {
    term_store(call->card, call->in[0], call->out);
    return true;
}

bool emit_copy_reverse(emit_call *call) {
    emit_gradient(call, 0, term_shaped_like(call->card, call->out_gradient, call->in[0]));
    if (call->in[1] && !call->is_first_write)
        term_clear(call->card, call->out_gradient);
    return true;
}

/* With an axis for each of the table's beyond its matrices, as ggml wants them. */
static term *indices_of(const emit_call *call) {
    term *indices = plain_input(call, 1);
    const int64_t *ne = call->out->ne;
    if (ggml_nelements(indices) < ggml_nrows(call->out))
        indices = ggml_repeat_4d(call->all, indices, indices->ne[0], indices->ne[1], indices->ne[2], ne[3]);
    return term_shaped(call->card, indices, ne[1], ne[2], ne[3], 1);
}

bool emit_get_rows(emit_call *call) {
    term *rows = patterned(call, call->in[0]);
    if (!rows && !call->in[1])
        return false;
    term_store(call->card, rows ? rows : ggml_get_rows(call->all, plain_input(call, 0), indices_of(call)), call->out);
    return true;
}

/* Only of single values, as a router looks up. Each row of the table is set against every index. */
bool emit_get_rows_reverse(emit_call *call) {
    struct ggml_context *all = call->all;
    if (patterned(call, call->in[0])) {
        term_add_to(call->card, call->out_gradient, patterned(call, emit_gradient_place(call, 0)));
        return true;
    }
    const int64_t *ne = call->out->ne, rows = call->in[0]->ne[1];
    if (!call->in[1] || ne[0] > 1 || rows > MOST_LOOKED_UP_ROWS)
        return false;
    term *indices = term_shaped(call->card, ggml_cast(all, indices_of(call), GGML_TYPE_F32), ne[1], 1, ne[2], ne[3]);
    term *each = ggml_reshape_2d(all, ggml_arange(all, 0, (float)rows, 1), 1, rows);
    term *apart = ggml_abs(all, ggml_sub(all, ggml_repeat_4d(all, indices, ne[1], rows, ne[2], ne[3]), each));
    term *chosen = ggml_step(all, ggml_scale_bias(all, apart, -1, 0.5F));
    emit_gradient(call, 0, ggml_mul(all, chosen, term_shaped_like(call->card, call->out_gradient, indices)));
    return true;
}

bool emit_set_rows(emit_call *call) {
    term *rows = patterned(call, call->out);
    if (rows)
        term_store(call->card, call->in[0], rows);
    else if (call->in[1])
        term_effect(call->card, ggml_set_rows(call->all, call->out, plain_input(call, 0), plain_input(call, 1)));
    return rows || call->in[1];
}

bool emit_set_rows_reverse(emit_call *call) {
    term *rows = patterned(call, call->out_gradient);
    if (!rows)
        return false;
    emit_gradient(call, 0, term_shaped_like(call->card, rows, call->in[0]));
    if (!call->is_first_write)
        term_clear(call->card, rows);
    return true;
}

bool emit_concat_reverse(emit_call *call) {
    int axis = call->host->tensor->op_params[0];
    for (int slot = 0; slot < 2; slot++)
        emit_gradient(
            call, slot,
            term_part(call->card, call->out_gradient, axis, slot * call->in[0]->ne[axis], call->in[slot]->ne[axis]));
    return true;
}

bool emit_pad_reverse(emit_call *call) {
    term *inner = call->out_gradient;
    for (int axis = 0; axis < GGML_MAX_DIMS; axis++)
        inner = term_part(call->card, inner, axis, call->host->tensor->op_params[2 * axis], call->in[0]->ne[axis]);
    emit_gradient(call, 0, inner);
    return true;
}

/* Of REPEAT, SUM_ROWS, MEAN and ADD_ID. */
bool emit_spread_reverse(emit_call *call) {
    term *from = plain_gradient(call);
    emit_gradient(call, 0,
                  call->host->tensor->op == GGML_OP_MEAN ? ggml_scale(call->all, from, 1 / (float)call->in[0]->ne[0])
                                                         : from);
    return true;
}

bool emit_convolution_reverse(emit_call *call) {
    term *from = term_turned(call->card, call->out_gradient), *to = emit_gradient_place(call, 0);
    for (int64_t tap = 0; tap < call->in[1]->ne[0]; tap++)
        term_add_to(call->card,
                    ggml_mul(call->all, from, term_plain(call->card, term_part(call->card, call->in[1], 0, tap, 1))),
                    term_part(call->card, to, 0, tap, from->ne[0]));
    return true;
}
