#include "bisect/search.h"

#include "base/size.h"
#include "base/text.h"

#include <string.h>

enum { EXACT_TRIAL, CANDIDATE_TRIAL };
enum { KIND_SETS = 5, REBASED_SETS = 4, UNIONS = 8, CROSSINGS = 4 };
enum { MAX_QUEUED = KIND_SETS * BISECT_MAX_GROUPS };

static const double REPRODUCED_SHARE = 0.5; /* of the observed worst error, which replay must reach */
static const double FLOOR_SHARE = 0.05;     /* of the candidate's worst error, which the exact model may not pass */
static const double NEGLIGIBLE_ERROR = 1e-5;

typedef struct {
    pool *memory;
    const bisect_space *space;
    bisect_evaluator *evaluate;
    void *user;
    bisect_findings *found;
    /* The best j kinds and the best k groups that fit the cap, for j and k from 1. */
    uint64_t kind_sets[KIND_SETS], group_sets[BISECT_MAX_GROUPS];
    int kind_set_count, group_set_count;
} search;

static uint64_t bit(int index) {
    return UINT64_C(1) << index;
}

int bisect_group_layers(const bisect_space *space) {
    return (int)MAX(1, divide_up(space->layer_count, BISECT_MAX_GROUPS));
}

bool bisect_restores(const bisect_space *space, const bisect_config *config, const bisect_part *part) {
    bool of_kind = config->kinds & bit(part->kind);
    if (config->base == BASE_EXACT || part->layer < 0)
        return config->base == BASE_EXACT || of_kind;
    int offset = part->layer - config->first_layer;
    bool in_layers = config->layer_span ? offset >= 0 && offset < config->layer_span
                                        : (config->groups & bit(part->layer / bisect_group_layers(space))) != 0;
    return config->crossed ? of_kind && in_layers : of_kind || in_layers;
}

bisect_trial bisect_price(const bisect_space *space, bisect_config config) {
    bisect_trial trial = {.config = config};
    trial.bytes = space->other_bytes - (config.table_lowered ? space->table_saving : 0);
    for (size_t i = 0; i < space->part_count; i++) {
        const bisect_part *part = &space->parts[i];
        bool restored = bisect_restores(space, &config, part);
        trial.bytes += restored ? part->restored_bytes : part->base_bytes[config.base];
        trial.parameters += restored && part->layer >= 0 ? part->parameters : 0;
    }
    trial.within_cap =
        config.base != BASE_EXACT && trial.parameters <= space->cap_parameters && trial.bytes <= space->cap_bytes;
    return trial;
}

static void add_layers(text *name, const bisect_config *config) {
    const char *prefix = config->crossed ? "__in_" : "__";
    if (config->layer_span == 1)
        text_printf(name, "%sL_%d", prefix, config->first_layer);
    else if (config->layer_span)
        text_printf(name, "%sL_%d-%d", prefix, config->first_layer, config->first_layer + config->layer_span - 1);
    else if (config->groups)
        text_printf(name, "%sG", prefix);
    for (int group = 0; group < BISECT_MAX_GROUPS && !config->layer_span; group++)
        if (config->groups & bit(group))
            text_printf(name, "_%d", group);
}

static const char *name_of(const search *state, const bisect_config *config) {
    const bisect_space *space = state->space;
    text name = {0};
    text_printf(&name, "set_%s", config->base == BASE_EXACT ? "fp32" : space->bases[config->base]);
    if (!config->crossed)
        add_layers(&name, config);
    text_printf(&name, "%s", config->kinds ? "__K" : "");
    for (int kind = 0; kind < space->kind_count; kind++)
        if (config->kinds & bit(kind))
            text_printf(&name, "_%s", space->kinds[kind]);
    if (config->crossed)
        add_layers(&name, config);
    text_printf(&name, "%s", config->table_lowered ? "__E" : "");
    const char *kept = name.failed ? fail_null_out_of_memory(state->memory->context)
                                   : pool_string(state->memory, name.bytes, name.length);
    text_free(&name);
    return kept;
}

static bool try_config(search *state, const char *stage, bisect_config config) {
    bisect_findings *found = state->found;
    bisect_trial trial = bisect_price(state->space, config);
    trial.stage = stage;
    if (!(trial.name = name_of(state, &config)) || !state->evaluate(state->user, &trial) ||
        !(found->trials = pool_grow(state->memory, found->trials, found->count, sizeof trial)))
        return false;
    found->trials[found->count++] = trial;
    return true;
}

static bool ranks_before(const bisect_trial *a, const bisect_trial *b) {
    if (a->outcome.mean != b->outcome.mean)
        return a->outcome.mean < b->outcome.mean;
    if (a->outcome.worst != b->outcome.worst)
        return a->outcome.worst < b->outcome.worst;
    return strcmp(a->name, b->name) < 0;
}

static bool is_cheaper(const bisect_trial *a, const bisect_trial *b) {
    return a->bytes != b->bytes ? a->bytes < b->bytes : a->parameters < b->parameters;
}

/* The cheapest trial that meets the target, or NULL. */
static const bisect_trial *cheapest_repair(const bisect_findings *found, bool only_within_cap) {
    const bisect_trial *best = NULL;
    for (size_t i = 0; i < found->count; i++) {
        const bisect_trial *trial = &found->trials[i];
        bool allowed = only_within_cap ? trial->within_cap : trial->config.base != BASE_EXACT;
        if (allowed && trial->outcome.meets_target &&
            (!best || is_cheaper(trial, best) || (!is_cheaper(best, trial) && ranks_before(trial, best))))
            best = trial;
    }
    return best;
}

/* Once a repair is known, only a cheaper one is worth a run. */
static bool is_worth_trying(const search *state, bisect_config config) {
    bisect_trial priced = bisect_price(state->space, config);
    const bisect_trial *best = cheapest_repair(state->found, true);
    return priced.within_cap && (!best || is_cheaper(&priced, best));
}

/* Tries at most `limit` of the queue, from the fewest parameters up; ties keep their order. */
static bool try_smallest(search *state, const char *stage, const bisect_config *queue, int count, int limit) {
    uint64_t sizes[MAX_QUEUED];
    for (int i = 0; i < count; i++)
        sizes[i] = bisect_price(state->space, queue[i]).parameters;
    for (int taken = 0; taken < count && limit > 0; taken++) {
        int next = 0;
        for (int i = 1; i < count; i++)
            next = sizes[i] < sizes[next] ? i : next;
        sizes[next] = UINT64_MAX;
        if (!is_worth_trying(state, queue[next]))
            continue;
        limit--;
        if (!try_config(state, stage, queue[next]))
            return false;
    }
    return true;
}

/* Puts `item`, whose trial is trial_of[item], in its place in the ranking. */
static void add_to_ranking(const bisect_findings *found, const size_t *trial_of, int item, int *ranking, int *count) {
    int place = (*count)++;
    for (; place > 0 && ranks_before(&found->trials[trial_of[item]], &found->trials[trial_of[ranking[place - 1]]]);
         place--)
        ranking[place] = ranking[place - 1];
    ranking[place] = item;
}

static bool rank_each_alone(search *state) {
    const bisect_space *space = state->space;
    bisect_findings *found = state->found;
    size_t trial_of[BISECT_MAX_KINDS] = {CANDIDATE_TRIAL};
    add_to_ranking(found, trial_of, 0, found->base_ranking, &found->bases_ranked);
    for (int base = 1; base < space->base_count; base++) {
        trial_of[base] = found->count;
        if (!try_config(state, "base", (bisect_config){.base = base}))
            return false;
        add_to_ranking(found, trial_of, base, found->base_ranking, &found->bases_ranked);
    }
    if (space->table_saving &&
        !try_config(state, "embedding", (bisect_config){.base = BASE_EXACT, .table_lowered = true}))
        return false;
    for (int kind = 0; kind < space->kind_count; kind++) {
        trial_of[kind] = found->count;
        if (!try_config(state, "kind", (bisect_config){.kinds = bit(kind)}))
            return false;
        add_to_ranking(found, trial_of, kind, found->kind_ranking, &found->kinds_ranked);
    }
    for (int group = 0; group < BISECT_MAX_GROUPS; group++) {
        bisect_config config = {.groups = bit(group)};
        if (!bisect_price(space, config).parameters)
            continue;
        trial_of[group] = found->count;
        if (!try_config(state, "group", config))
            return false;
        add_to_ranking(found, trial_of, group, found->group_ranking, &found->groups_ranked);
    }
    return true;
}

/* A kind that would cross the cap is skipped, and the walk goes on. */
static bool try_kind_sets(search *state) {
    uint64_t kinds = 0;
    for (int rank = 0; rank < state->found->kinds_ranked && state->kind_set_count < KIND_SETS; rank++) {
        bisect_config config = {.kinds = kinds | bit(state->found->kind_ranking[rank])};
        if (!bisect_price(state->space, config).within_cap)
            continue;
        state->kind_sets[state->kind_set_count++] = kinds = config.kinds;
        if (state->kind_set_count > 1 && !try_smallest(state, "kinds", &config, 1, 1))
            return false;
    }
    return true;
}

static bool try_group_sets(search *state) {
    bisect_config config = {0};
    for (int rank = 0; rank < state->found->groups_ranked; rank++) {
        config.groups |= bit(state->found->group_ranking[rank]);
        if (!bisect_price(state->space, config).within_cap)
            break;
        state->group_sets[state->group_set_count++] = config.groups;
        if (rank > 0 && !try_smallest(state, "groups", &config, 1, 1))
            return false;
    }
    return true;
}

/* The best base type that the cap allows at all. */
static int best_base(const search *state) {
    for (int rank = 0; rank < state->found->bases_ranked; rank++) {
        int base = state->found->base_ranking[rank];
        if (bisect_price(state->space, (bisect_config){.base = base}).within_cap)
            return base;
    }
    return 0;
}

static bool try_on_best_base(search *state) {
    bisect_config queue[MAX_QUEUED];
    int count = 0, base = best_base(state);
    for (int j = 0; j < state->kind_set_count; j++)
        queue[count++] = (bisect_config){.base = base, .kinds = state->kind_sets[j]};
    for (int k = 0; k < state->group_set_count; k++)
        queue[count++] = (bisect_config){.base = base, .groups = state->group_sets[k]};
    return base == 0 || try_smallest(state, "rebased", queue, count, REBASED_SETS);
}

static bool try_unions(search *state) {
    bisect_config queue[MAX_QUEUED];
    int count = 0, base = best_base(state);
    for (int k = 0; k < state->group_set_count; k++)
        for (int j = 0; j < state->kind_set_count; j++)
            queue[count++] =
                (bisect_config){.base = base, .kinds = state->kind_sets[j], .groups = state->group_sets[k]};
    return try_smallest(state, "union", queue, count, UNIONS);
}

/* A fault in a few tensors shows in both rankings, so the best kinds within the best groups may do as well. They may
 * fit the cap even where neither a whole kind nor a whole group does. */
static bool try_crossings(search *state) {
    const bisect_findings *found = state->found;
    const bisect_trial *known = cheapest_repair(found, false);
    if (!known)
        return true;
    bisect_config queue[MAX_QUEUED], config = {.crossed = true};
    config.base = known->config.kinds || known->config.groups ? known->config.base : 0;
    int count = 0;
    for (int j = 0; j < MIN(2, found->kinds_ranked); j++) {
        config.kinds |= bit(found->kind_ranking[j]);
        config.groups = 0;
        for (int k = 0; k < MIN(2, found->groups_ranked); k++) {
            config.groups |= bit(found->group_ranking[k]);
            queue[count++] = config;
        }
    }
    return try_smallest(state, "crossing", queue, count, CROSSINGS);
}

/* While the cheapest repair lies in one run of layers, either half of the run may be enough. */
static bool try_halves(search *state) {
    const bisect_space *space = state->space;
    for (const bisect_trial *best; (best = cheapest_repair(state->found, true));) {
        bisect_config whole = best->config;
        size_t before = best - state->found->trials;
        if (__builtin_popcountll(whole.groups) != 1 || (whole.kinds && !whole.crossed))
            break;
        if (!whole.layer_span) {
            whole.first_layer = __builtin_ctzll(whole.groups) * bisect_group_layers(space);
            whole.layer_span = MIN(bisect_group_layers(space), space->layer_count - whole.first_layer);
        }
        if (whole.layer_span < 2)
            break;
        bisect_config halves[2] = {whole, whole};
        halves[0].layer_span = whole.layer_span / 2;
        halves[1].first_layer += halves[0].layer_span;
        halves[1].layer_span -= halves[0].layer_span;
        if (!try_smallest(state, "half", halves, 2, 2))
            return false;
        if (cheapest_repair(state->found, true) == &state->found->trials[before])
            break;
    }
    return true;
}

static void choose(bisect_findings *found) {
    const bisect_trial *repair = cheapest_repair(found, true);
    if (repair) {
        found->chosen[found->chosen_count++] = repair - found->trials;
        return;
    }
    for (; found->chosen_count < 2; found->chosen_count++) {
        const bisect_trial *best = NULL;
        for (size_t i = 0; i < found->count; i++) {
            const bisect_trial *trial = &found->trials[i];
            bool taken = found->chosen_count && found->chosen[0] == i;
            if (trial->within_cap && !taken && (!best || ranks_before(trial, best)))
                best = trial;
        }
        if (!best)
            return;
        found->chosen[found->chosen_count] = best - found->trials;
    }
}

static bool try_lowered_tables(search *state) {
    bisect_findings *found = state->found;
    for (int i = 0; i < found->chosen_count; i++) {
        bisect_trial own = found->trials[found->chosen[i]];
        found->adopted[i] = found->chosen[i];
        if (!state->space->table_saving)
            continue;
        own.config.table_lowered = true;
        if (!try_config(state, "embedding", own.config))
            return false;
        bisect_outcome lowered = found->trials[found->count - 1].outcome;
        if (lowered.worst <= own.outcome.worst + state->space->table_slack &&
            (lowered.meets_target || !own.outcome.meets_target))
            found->adopted[i] = found->count - 1;
    }
    return true;
}

bool bisect_search(pool *memory, const bisect_space *space, bisect_evaluator *evaluate, void *user,
                   bisect_findings *found) {
    *found = (bisect_findings){0};
    search state = {.memory = memory, .space = space, .evaluate = evaluate, .user = user, .found = found};
    if (!try_config(&state, "floor", (bisect_config){.base = BASE_EXACT}) ||
        !try_config(&state, "candidate", (bisect_config){0}))
        return false;
    bisect_outcome exact = found->trials[EXACT_TRIAL].outcome, candidate = found->trials[CANDIDATE_TRIAL].outcome;
    found->floor_near_zero = exact.meets_target && exact.worst <= MAX(NEGLIGIBLE_ERROR, FLOOR_SHARE * candidate.worst);
    found->reproduced = candidate.worst + NEGLIGIBLE_ERROR >= REPRODUCED_SHARE * space->observed_worst;
    if (!found->floor_near_zero || !found->reproduced)
        return true;
    if (!cheapest_repair(found, true) &&
        !(rank_each_alone(&state) && try_kind_sets(&state) && try_group_sets(&state) && try_on_best_base(&state) &&
          try_unions(&state) && try_crossings(&state) && try_halves(&state)))
        return false;
    choose(found);
    return try_lowered_tables(&state);
}
