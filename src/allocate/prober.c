#include "allocate/prober.h"

#include "measure/score.h"
#include "measure/side_kinds.h"
#include "os/host.h"

enum { PROBED_TOKENS = 1024, LONGEST_PROBED_ROW = 256 };

/* The starts of rows from all over the text. */
static bool choose_rows(pool *memory, const panel *all, panel *out) {
    int64_t length = MIN(all->rows[0].length, LONGEST_PROBED_ROW);
    *out = (panel){.count = MIN(all->count, (size_t)(PROBED_TOKENS / length)), .vocabulary = all->vocabulary};
    out->rows = POOL_ARRAY(memory, token_row, out->count);
    out->labels = POOL_ARRAY(memory, row_label, out->count);
    for (size_t i = 0; !memory->failed && i < out->count; i++) {
        size_t row = i * all->count / out->count;
        out->rows[i] = (token_row){all->rows[row].tokens, MIN(all->rows[row].length, LONGEST_PROBED_ROW)};
        out->labels[i] = all->labels[row];
        out->tokens += out->rows[i].length;
    }
    return !memory->failed;
}

static float **room_for_states(prober *self) {
    int64_t width = replay_head(self->run).weight.shape[0];
    float **states = POOL_ARRAY(&self->memory, float *, self->rows.count);
    for (size_t i = 0; states && i < self->rows.count; i++)
        states[i] = POOL_ARRAY(&self->memory, float, width * self->rows.rows[i].length);
    return self->memory.failed ? NULL : states;
}

/* Scoring, and the trail, take memory too. */
static side *run_from(prober *self, const char *name, int layer, float **hidden) {
    snug_context *context = self->memory.context;
    bool ok = replay_run(self->run, &(replay_job){self->rows.rows, self->rows.count, hidden, .trail = self->trail,
                                                  .first_layer = MAX(layer, 0),
                                                  .memory = MAX(host_memory_left(context) / 4 * 3, 1)});
    if (context->settings.memory) {
        replay_unload(self->run);
        host_trim_memory();
    }
    side *ran = ok ? side_from_hidden(context, name, replay_head(self->run), hidden, &self->rows) : NULL;
    if (ran)
        ran->frugal = ((hidden_side *)ran)->head_is_mapped = context->settings.memory > 0;
    return ran;
}

bool prober_open(snug_context *context, replay *run, const panel *calibration, bool keeps_trail, prober *out) {
    *out = (prober){{.context = context}, .run = run};
    return choose_rows(&out->memory, calibration, &out->rows) &&
           (!keeps_trail || (out->trail = replay_trail_new(context))) && (out->original = room_for_states(out)) &&
           (out->changed = room_for_states(out)) && (out->reference = run_from(out, "the model", 0, out->original));
}

void prober_close(prober *self) {
    side_close(self->reference);
    replay_trail_free(self->trail);
    pool_free(&self->memory);
    *self = (prober){0};
}

bool prober_measure(prober *self, const char *name, int first_layer, double *kld) {
    pool memory = {.context = self->memory.context};
    side *candidate = run_from(self, name, first_layer, self->changed);
    scores scored;
    score_request request = {.rows = &self->rows, .from = FIRST_USEFUL_POSITION};
    bool ok = candidate && score_sides(&memory, &request, self->reference, &candidate, 1, &scored);
    *kld = ok ? scores_kld(&scored) : 0;
    side_close(candidate);
    pool_free(&memory);
    return ok;
}
