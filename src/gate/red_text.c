/* Probes of running text: a few positions, each with a short stretch of context, whose logits are kept whole. */
#include "gate/run.h"

#include "base/random.h"
#include "gate/rules/row_choice.h"

#include <string.h>

enum { PROBES = 12, CONTEXT_TOKENS = 24, PROBE_SEED = 1 };

/* The logits and hidden states of one position for each probe. */
typedef struct {
    side base;
    float *logits, *hidden, *tile_hidden;
    size_t count, shift; /* probe i answers with what probe i + shift gave */
} kept_side;

typedef struct {
    size_t count;
    position_span places[PROBES];
    panel scored;   /* the token at each place, and the next */
    panel contexts; /* what a model reads: each context, then each swapped, then the first again */
    kept_side *plain;
} probe_set;

static size_t kept_index(const kept_side *self, const position_tile *tile, size_t span) {
    return (tile->spans[span].row + self->shift) % self->count;
}

static bool gather_hidden(side *base, const position_tile *tile) {
    kept_side *self = (kept_side *)base;
    for (size_t i = 0; i < tile->span_count; i++)
        memcpy(self->tile_hidden + i * base->width, self->hidden + kept_index(self, tile, i) * base->width,
               base->width * sizeof(float));
    return true;
}

static bool copy_logits(const side *base, const position_tile *tile, int64_t first, int64_t count, float *logits) {
    const kept_side *self = (const kept_side *)base;
    for (size_t i = 0; i < tile->span_count; i++)
        memcpy(logits + i * count, self->logits + kept_index(self, tile, i) * base->vocabulary + first,
               count * sizeof *logits);
    return true;
}

/* In one tile, so that the head is decoded once. */
static bool read_places(side *source, const position_span *places, kept_side *kept) {
    position_tile tile = {places, kept->count, (int64_t)kept->count};
    if ((source->seek && !source->seek(source, &tile)) ||
        !source->logits(source, &tile, 0, source->vocabulary, kept->logits))
        return false;
    if (source->width)
        memcpy(kept->hidden, source->hidden, kept->count * source->width * sizeof(float));
    return true;
}

static kept_side *keep_places(side *source, const position_span *places, size_t count) {
    kept_side *kept = (kept_side *)side_new(source->memory.context, sizeof *kept, source->name, NULL);
    if (!kept)
        return NULL;
    side *base = &kept->base;
    base->vocabulary = source->vocabulary;
    base->width = source->width;
    base->clamped = source->clamped;
    base->seek = gather_hidden;
    base->logits = copy_logits;
    base->hidden = kept->tile_hidden = POOL_ARRAY(&base->memory, float, base->width *count);
    kept->count = count;
    kept->hidden = POOL_ARRAY(&base->memory, float, base->width *count);
    kept->logits = POOL_ARRAY(&base->memory, float, base->vocabulary *count);
    size_t rows[PROBES];
    for (size_t i = 0; i < count; i++)
        rows[i] = places[i].row;
    bool ok = !base->memory.failed && (!source->load || source->load(source, rows, count)) &&
              read_places(source, places, kept);
    return (kept_side *)side_finish(base, ok);
}

/* At the ends of `count` contexts from `first` on. */
static kept_side *keep_contexts(side *model, size_t first, size_t count) {
    position_span ends[PROBES];
    for (size_t i = 0; i < count; i++)
        ends[i] = (position_span){first + i, model->rows->rows[first + i].length - 1, 1};
    return keep_places(model, ends, count);
}

static bool pick_places(const gate_run *gate, probe_set *probes) {
    const eval_set *set = gate->set;
    bool *taken = POOL_ARRAY(set->memory, bool, set->rows->count);
    size_t rows[PROBES], count = 0;
    for (size_t row = 0; taken && row < set->rows->count; row++)
        taken[row] = set->rows->rows[row].length - 2 < set->from ||
                     !rule_covers_domain(gate->request->rule, set->rows->labels[row].domain);
    if (!taken || !rows_stratify(set->memory, set->rows, taken, PROBES, rows, &count))
        return false;
    if (!count)
        return fail(gate->context, "no row that the rule bounds has a scored position; lower --score-from");
    uint64_t random = PROBE_SEED;
    for (size_t i = 0; i < probes->count; i++) {
        size_t row = rows[i % count];
        int64_t last = set->rows->rows[row].length - 2, first = MAX(set->from, MIN(CONTEXT_TOKENS, last / 2));
        probes->places[i] = (position_span){row, first + (int64_t)random_below(&random, last - first + 1), 1};
    }
    return true;
}

static bool make_probes(const gate_run *gate, probe_set *probes) {
    pool *memory = gate->set->memory;
    const panel *rows = gate->set->rows;
    size_t count = probes->count;
    panel *scored = &probes->scored, *contexts = &probes->contexts;
    *scored = (panel){.rows = POOL_ARRAY(memory, token_row, count),
                      .labels = POOL_ARRAY(memory, row_label, 2 * count + 1),
                      .count = count,
                      .vocabulary = rows->vocabulary};
    *contexts = (panel){.rows = POOL_ARRAY(memory, token_row, 2 * count + 1),
                        .labels = scored->labels,
                        .count = 2 * count + 1,
                        .vocabulary = rows->vocabulary};
    if (memory->failed || !pick_places(gate, probes))
        return false;
    for (size_t i = 0; i < count; i++) {
        position_span place = probes->places[i];
        const int32_t *tokens = rows->rows[place.row].tokens;
        int64_t length = MIN(CONTEXT_TOKENS, place.first + 1);
        int32_t *context = pool_copy(memory, tokens + place.first + 1 - length, length * sizeof *context);
        if (!context)
            return false;
        context[0] = tokens[0]; /* BOS, where the model wants one */
        contexts->rows[i] = (token_row){context, length};
        scored->rows[i] = (token_row){tokens + place.first, 2};
        scored->labels[i] = scored->labels[count + i] = rows->labels[place.row];
    }
    for (size_t i = 0; i < count; i++) {
        token_row own = contexts->rows[i];
        contexts->rows[count + i] = (token_row){swap_context(memory, own, contexts->rows[(i + 1) % count]), own.length};
    }
    contexts->rows[2 * count] = contexts->rows[0];
    contexts->labels[2 * count] = contexts->labels[0];
    return !memory->failed;
}

static bool score_against_plain(const gate_run *gate, const probe_set *probes, kept_side *other, evidence *changed) {
    *changed = (evidence){0};
    return other && score_sides(gate->set->memory, &(score_request){.rows = &probes->scored}, &probes->plain->base,
                                &(side *){&other->base}, 1, &changed->scored);
}

static bool probe_damage(gate_run *gate, side *damaged, const void *user, evidence *changed) {
    const probe_set *probes = user;
    kept_side *kept = keep_contexts(damaged, 0, probes->count);
    bool ok = score_against_plain(gate, probes, kept, changed);
    side_close((side *)kept);
    return ok;
}

static bool probe_model(gate_run *gate, probe_set *probes) {
    side *model = gate_open_side(gate, &probes->contexts);
    kept_side *first = NULL, *swapped = NULL, *again = NULL;
    evidence changed;
    /* The repeated row runs alone both times: a product's bits may depend on how many rows it has. */
    bool ok = model && (first = keep_contexts(model, 0, 1)) &&
              (!gate->request->red_arms || (probes->plain = keep_contexts(model, 0, probes->count))) &&
              (swapped = keep_contexts(model, probes->count, probes->count)) &&
              (again = keep_contexts(model, 2 * probes->count, 1));
    bool equal = ok && memcmp((const uint8_t *)again->logits, (const uint8_t *)first->logits,
                              model->vocabulary * sizeof(float)) == 0;
    ok = ok &&
         gate_add_check(gate, "repeat", equal ? SNUG_PASS : SNUG_FAIL, "a row run again after others is %sbit-equal",
                        equal ? "" : "not ") &&
         (!gate->request->red_arms || (score_against_plain(gate, probes, swapped, &changed) &&
                                       gate_add_red_arm(gate, "swapped_context", &changed, NULL)));
    side_close((side *)again);
    side_close((side *)swapped);
    side_close((side *)first);
    side_close(model);
    return ok;
}

/* Stored logits cannot be asked again, so each place is given another's. */
static bool probe_stored(gate_run *gate, probe_set *probes) {
    if (!gate_add_check(gate, "repeat", CHECK_SKIPPED, "stored logits cannot be run again") ||
        !(probes->plain = keep_places(gate->candidate->logits, probes->places, probes->count)))
        return false;
    kept_side shifted = *probes->plain;
    shifted.shift = 1;
    shifted.base.hidden = shifted.tile_hidden = POOL_ARRAY(gate->set->memory, float, shifted.base.width *PROBES);
    evidence changed;
    return shifted.tile_hidden && score_against_plain(gate, probes, &shifted, &changed) &&
           gate_add_red_arm(gate, "swapped_context", &changed, NULL);
}

bool gate_probe_text(gate_run *gate) {
    probe_set probes = {.count = gate->request->red_arms ? PROBES : 1};
    bool ok = make_probes(gate, &probes) &&
              (gate->candidate->model ? probe_model(gate, &probes) : probe_stored(gate, &probes)) &&
              (!gate->request->red_arms || gate_damage_tensor(gate, &probes.contexts, probe_damage, &probes));
    side_close((side *)probes.plain);
    return ok;
}
