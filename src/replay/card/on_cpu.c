/* An op that the device lacks: its inputs come to the host's lanes, and its results go back. */
#include "base/parallel.h"
#include "replay/card/state.h"

typedef struct {
    card *self;
    int index;
    bool backwards;
} host_op;

static bool compute(void *user, int64_t which, int worker) {
    (void)worker;
    const host_op *job = user;
    lane *runner = &job->self->lanes[which];
    const graph_node *node = card_node(job->self, job->index);
    /* The device keeps nothing of what the CPU's attention leaves for its reverse rule. */
    if ((!job->backwards || node->is.tensor.op == OP_ATTENTION) && !lane_compute(runner, job->index))
        return false;
    op_call call = lane_call(runner, job->index);
    return !job->backwards || node->rule.reverse(&call);
}

static bool move_operands(const host_op *job, lane *runner, int row, direction way) {
    card *self = job->self;
    const graph_node *node = card_node(self, job->index);
    op_call call = lane_call(runner, job->index);
    bool fetches = way == TO_HOST, is_in_place = node->root != job->index, ok = true;
    for (int slot = 0; ok && slot < GGML_MAX_SRC; slot++) {
        card_place at = {node->is.sources[slot], false, row, 1};
        if (at.index < 0 || !card_is_in_arena(self, at.index))
            continue;
        if (fetches && (!job->backwards || node->rule.reverse_reads_in || call.in[slot].type != GGML_TYPE_F32))
            ok = card_move(self, runner, at, &call.in[slot], way);
        at.of_gradient = true;
        if (ok && job->backwards && call.in_gradient[slot].data)
            ok = card_fill_blank(self, at.index) && card_move(self, runner, at, &call.in_gradient[slot], way);
    }
    if (ok && (job->backwards ? fetches && node->rule.reverse_reads_out : !fetches || is_in_place))
        ok = card_move(self, runner, (card_place){job->index, false, row, 1}, &call.out, way);
    if (ok && job->backwards && (fetches || is_in_place))
        ok = card_move(self, runner, (card_place){job->index, true, row, 1}, &call.out_gradient, way);
    return ok;
}

static void follow_guide(const card *self, int64_t strip_first, int64_t strip_tokens) {
    for (lane *runner = self->lanes; runner < self->lanes + self->lane_count; runner++) {
        runner->strip_first = strip_first;
        runner->strip_tokens = strip_tokens;
        runner->space.rope_key.positions = NULL;
    }
}

bool card_run_on_cpu(card *self, int index, bool backwards) {
    host_op job = {self, index, backwards};
    if (card_node(self, index)->use != USE_LOOKUP)
        device_note_op_on_cpu(self->gpu);
    bool ok = true;
    follow_guide(self, self->guide.strip_first, self->guide.strip_tokens);
    for (int first = 0; ok && first < self->rows; first += self->lane_count) {
        int count = MIN(self->lane_count, self->rows - first);
        for (int i = 0; ok && i < count; i++)
            ok = card_take_row(self, &self->lanes[i], first + i) &&
                 move_operands(&job, &self->lanes[i], first + i, TO_HOST);
        ok = ok && parallel_for(self->guide.context, count, compute, &job);
        for (int i = 0; ok && i < count; i++)
            ok = move_operands(&job, &self->lanes[i], first + i, TO_DEVICE);
    }
    follow_guide(self, 0, 0);
    return ok;
}
