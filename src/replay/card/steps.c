/* A stage's ops, forwards and backwards, each by its emitted rule or else on the CPU. */
#include "graph/known_ops.h"
#include "graph/ops/ops.h"
#include "replay/card/state.h"
#include "replay/carry.h"

typedef struct {
    card *self;
    int index;
    bool backwards;
    emit_rule rule;
    op_call host;
    emit_call call;
    unsigned slots; /* the inputs that become terms; a bit for each */
} emission;

static const captured_node *op_of(const emission *job) {
    return &card_node(job->self, job->index)->is;
}

static const captured_node *root_of_input(const emission *job, int slot) {
    const graph *built = job->self->guide.part->built;
    return &built->nodes[graph_touched_root(built, job->index, slot)].is;
}

static bool is_rope(const emission *job) {
    return op_of(job)->tensor.op == GGML_OP_ROPE || op_of(job)->tensor.op == GGML_OP_ROPE_BACK;
}

/* Finds what stands in for some inputs. False if the op belongs on the CPU. */
static bool choose_inputs(emission *job) {
    card *self = job->self;
    const captured_node *op = op_of(job);
    const weight_slot *weight =
        card_node(self, job->index)->use ? weights_slot(self->guide.weights, root_of_input(job, 0)->weight) : NULL;
    for (int slot = 0; slot < GGML_MAX_SRC; slot++)
        job->slots |= (unsigned)(op->sources[slot] >= 0) << slot;
    if (weight && weight->is_on_device && card_node(self, job->index)->use == USE_PRODUCT) {
        job->call.weight = (device_weight){weight->source, weight->key, self->guide.approximate};
        job->slots = 1U << 1;
    } else if (card_node(self, job->index)->use == USE_LOOKUP || op->tensor.op == GGML_OP_MUL_MAT_ID) {
        return false;
    } else if (is_rope(job)) {
        job->slots = 1U << 0;
        return op->tensor.type == GGML_TYPE_F32 && root_of_input(job, 1)->kind == NODE_CONSTANT;
    } else if ((op->tensor.op == GGML_OP_GET_ROWS || op->tensor.op == GGML_OP_SET_ROWS) &&
               root_of_input(job, 1)->kind == NODE_CONSTANT) {
        index_pattern *known = &self->patterns[op->sources[1]];
        job->call.indices = known->counts[0] ? *known : (*known = index_pattern_of(&job->host.in[1]));
        job->slots &= ~((unsigned)(known->counts[0] > 0) << 1);
    }
    for (int slot = 0; slot < GGML_MAX_SRC; slot++) {
        const captured_node *root = job->slots >> slot & 1 ? root_of_input(job, slot) : NULL;
        if (root && (root->kind == NODE_TOKENS ||
                     (root->weight && ggml_nelements(&root->tensor) > device_working_floats(self->gpu))))
            return false;
    }
    return true;
}

static bool takes_rows_together(const emission *job) {
    bool together = job->rule.rows_differ_in && job->host.out.ne[3] == 1;
    for (int slot = 0; together && slot < GGML_MAX_SRC; slot++)
        if (job->slots >> slot & 1)
            together = job->host.in[slot].ne[3] == 1 &&
                       !((card_is_in_arena(job->self, op_of(job)->sources[slot]) ? job->rule.rows_share
                                                                                 : job->rule.rows_differ_in) >>
                             slot &
                         1);
    return together;
}

static bool make_rotations(emission *job) {
    card *self = job->self;
    int64_t ne[] = {2 * rope_pairing_of(&job->host).pairs, 1, job->host.out.ne[2], 1};
    ggml_backend_buffer_t buffer = device_find_constant(self->gpu, self->key, job->index);
    const float *table = buffer ? NULL : rope_rotations(&job->host);
    if (table)
        buffer = device_add_constant(self->gpu, self->key, job->index, table, ne[0] * ne[2] * sizeof *table);
    job->call.rotations = buffer ? term_in(self->gpu, buffer, 0, GGML_TYPE_F32, ne, NULL) : NULL;
    return buffer;
}

static bool make_terms(emission *job, int first_row, int rows) {
    card *self = job->self;
    emit_call *call = &job->call;
    const model_tensor *weight = call->weight.tensor;
    if ((weight && !device_hold(self->gpu, call->weight, 0, model_tensor_rows(weight))) ||
        (is_rope(job) && !make_rotations(job)))
        return false;
    const int32_t *routes = self->notes[job->index].routes;
    call->routes = routes ? routes + first_row * view_rows(&job->host.out) : NULL;
    for (int slot = 0; slot <= GGML_MAX_SRC; slot++) {
        bool is_out = slot == GGML_MAX_SRC;
        if (!is_out && !(job->slots >> slot & 1))
            continue;
        card_place at = {is_out ? job->index : op_of(job)->sources[slot], false, first_row, rows};
        if (!(*(is_out ? &call->out : &call->in[slot]) =
                  card_term(self, at, is_out ? &job->host.out : &job->host.in[slot])))
            return false;
        const view *gradient = is_out ? &job->host.out_gradient : &job->host.in_gradient[slot];
        at.of_gradient = true;
        if (job->backwards && gradient->data)
            *(is_out ? &call->out_gradient : &call->in_gradient[slot]) = card_term(self, at, gradient);
    }
    return true;
}

/* Whether an op can write this input's gradient in one go, and so spare it being cleared. */
static bool covers_root(const emission *job, int slot) {
    const graph *built = job->self->guide.part->built;
    const struct ggml_tensor *input = &built->nodes[op_of(job)->sources[slot]].is.tensor;
    for (int other = 0; other < GGML_MAX_SRC; other++)
        if (other != slot &&
            graph_touched_root(built, job->index, other) == graph_touched_root(built, job->index, slot))
            return false;
    return ggml_is_contiguous(input) && ggml_nbytes(input) == ggml_nbytes(&root_of_input(job, slot)->tensor);
}

static bool *blank_flag(const emission *job, int slot) {
    bool has_gradient = job->backwards && job->host.in_gradient[slot].data;
    return has_gradient ? &job->self->is_blank[card_node(job->self, op_of(job)->sources[slot])->root] : NULL;
}

/* Sets `is_done`, unless the device lacks something. That shows in the first piece, which is the largest. */
static bool emit_pieces(emission *job, bool *is_done) {
    card *self = job->self;
    emit_call *call = &job->call;
    emit_step *step = job->backwards ? job->rule.reverse : job->rule.forward;
    int together = takes_rows_together(job) ? self->rows : 1;
    for (int row = 0; row < self->rows; row += together) {
        for (int slot = 0; slot < GGML_MAX_SRC; slot++)
            call->is_blank[slot] = blank_flag(job, slot) && *blank_flag(job, slot);
        for (call->piece = 0, call->pieces = 1; call->piece < call->pieces; call->piece++) {
            if (!make_terms(job, row, together))
                return false;
            bool has_rule = step(call);
            if (!*is_done && !(*is_done = device_accepts(self->gpu) && has_rule))
                return !atomic_load(&self->guide.context->failed);
            if (!has_rule || !device_commit(self->gpu))
                return false;
        }
    }
    for (int slot = 0; slot < GGML_MAX_SRC; slot++)
        if (blank_flag(job, slot))
            *blank_flag(job, slot) = call->is_blank[slot];
    return true;
}

static bool run_op(card *self, int index, bool backwards) {
    const graph_node *node = card_node(self, index);
    emission job = {self, index, backwards, emit_rule_for(&node->is.tensor, op_is_known(&node->is)),
                    .host = lane_call(&self->guide, index)};
    job.call = (emit_call){self->gpu, device_terms(self->gpu), &job.host, self->guide.approximate,
                           .is_first_write = card_node(self, node->root)->first_touch == index};
    bool ok = context_running(self->guide.context), is_done = false;
    for (int slot = 0; ok && slot < GGML_MAX_SRC; slot++)
        if (blank_flag(&job, slot) && !covers_root(&job, slot))
            ok = card_fill_blank(self, node->is.sources[slot]);
    if (ok && (backwards ? job.rule.reverse : job.rule.forward) && choose_inputs(&job))
        ok = emit_pieces(&job, &is_done);
    return ok && (is_done || card_run_on_cpu(self, index, backwards));
}

static bool step_forward(lane *guide, int index) {
    card *self = (card *)guide;
    for (int slot = 0; slot <= GGML_MAX_SRC; slot++) {
        int root = graph_touched_root(guide->part->built, index, slot);
        if (root >= 0 && card_node(self, root)->is.kind == NODE_STATE && card_node(self, root)->first_touch == index)
            term_clear(self->gpu, card_root_term(self, (card_place){root, false, 0, self->rows}));
    }
    return device_commit(self->gpu) && card_fetch_routes(self, index) && run_op(self, index, false) &&
           card_note_product(self, index);
}

/* As lane_round_carry. */
static bool round_carry(card *self, int boundary, bool of_gradient) {
    if (!lane_rounds_carry(&self->guide, boundary))
        return true;
    for (int root = 0; root < boundary; root++) {
        const graph_node *node = card_node(self, root);
        if (!node_crosses(node, boundary) || !carry_is_narrowed(node) ||
            (of_gradient && (!node->has_gradient || self->is_blank[root])))
            continue;
        term *place = card_root_term(self, (card_place){root, of_gradient, 0, self->rows});
        term_store(self->gpu, term_from_bf16(self->gpu, ggml_cast(device_terms(self->gpu), place, GGML_TYPE_BF16)),
                   place);
    }
    return device_commit(self->gpu);
}

static bool round_values(lane *guide, int boundary) {
    return round_carry((card *)guide, boundary, false);
}

bool card_forward(card *self) {
    for (int i = 0; i < self->guide.part->end_node; i++)
        self->notes[i].has_routes = false;
    return lane_walk(&self->guide, step_forward, round_values);
}

bool card_reverse(card *self) {
    const stage *part = self->guide.part;
    for (int i = part->end_node - 1; i >= part->first_node; i--) {
        const graph_node *node = card_node(self, i);
        if ((node->reverses && !self->is_blank[node->root] && !run_op(self, i, true)) || !card_note_gradient(self, i) ||
            !round_carry(self, i, true))
            return false;
    }
    return true;
}
