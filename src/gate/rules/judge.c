/* From statistics to checks and a verdict. */
#include "gate/rules/rule.h"

#include <math.h>
#include <string.h>

typedef struct {
    snug_context *context;
    const gate_rule *rule;
    const score_summary *pooled;
    judgement *out;
} judge;

typedef struct {
    const rule_bound *bound;
    const char *domain;
    const slice_statistics *statistics;                         /* of that domain; NULL if it has no rows */
    double value, low, high;                                    /* without an interval, all three are equal */
    enum { SPREAD_NONE, SPREAD_CI95, SPREAD_DOCUMENTS } spread; /* what `low` and `high` are */
    bool unbounded;                                             /* a mean whose uncertainty is unknown */
} check;

const char *verdict_name(snug_status verdict) {
    return verdict == SNUG_PASS ? "PASS" : verdict == SNUG_INCONCLUSIVE ? "INCONCLUSIVE" : "FAIL";
}

snug_status verdict_worse(snug_status a, snug_status b) {
    return a == SNUG_FAIL || b == SNUG_PASS ? a : b;
}

static bool holds(const rule_bound *bound, double value) {
    bound_direction direction = bound->statistic->direction;
    return direction == AT_LEAST ? value >= bound->limit : (direction == WITHIN ? fabs(value) : value) <= bound->limit;
}

static double ratio_to_bound(const rule_bound *bound, double value) {
    if (isnan(value))
        return INFINITY;
    double room = bound->limit - bound->statistic->ideal;
    double used = (bound->statistic->direction == WITHIN ? fabs(value) : value) - bound->statistic->ideal;
    return room != 0 ? MAX(0, used / room) : holds(bound, value) ? 0 : INFINITY;
}

static interval bounded_value(const rule_bound *bound, const slice_statistics *part) {
    return part ? part->values[bound->statistic - STATISTICS] : (interval){NAN, NAN, NAN};
}

/* Too few documents to resample. Any resampling would stay between the best document and the worst, so take those. */
static bool span_documents(const judge *state, check *item) {
    const evidence *seen = state->pooled->seen;
    slice whole;
    bool ok = slice_open(state->context, &seen->scored, item->statistics->filter, &whole);
    for (size_t i = 0, done = 0; ok && done < whole.documents; i++) {
        if (whole.cluster_of[i] != &whole.clusters[done])
            continue;
        slice_filter filter = {item->domain,
                               .document = seen->scored.source->labels[seen->scored.rows[i].row].document};
        slice_statistics part = {0};
        ok = statistics_compute(state->context, seen, filter, &(summary_request){0}, state->rule->near_tie, &part);
        item->low = fmin(item->low, bounded_value(item->bound, &part).mean);
        item->high = fmax(item->high, bounded_value(item->bound, &part).mean);
        done++;
    }
    slice_close(&whole);
    item->spread = SPREAD_DOCUMENTS;
    item->unbounded = item->statistics->documents < 2 && item->statistics->values[STATISTIC_KLD_MAX].mean != 0;
    return ok;
}

static bool find_spread(const judge *state, check *item) {
    interval found = bounded_value(item->bound, item->statistics);
    item->low = item->high = item->value = found.mean;
    if (!item->statistics || !state->pooled->request.intervals || state->rule->point_values ||
        !item->bound->statistic->interval_key || isnan(item->value))
        return true;
    if (!interval_is_known(found))
        return span_documents(state, item);
    item->low = fmin(item->value, found.low);
    item->high = fmax(item->value, found.high);
    item->spread = SPREAD_CI95;
    return true;
}

static snug_status status_of(const check *item) {
    if (!item->statistics)
        return SNUG_INCONCLUSIVE;
    bool low = holds(item->bound, item->low), high = holds(item->bound, item->high);
    bool around_zero = item->bound->statistic->direction == WITHIN && item->low < 0 && item->high > 0;
    if (low && high)
        return item->unbounded ? SNUG_INCONCLUSIVE : SNUG_PASS;
    return low || high || around_zero ? SNUG_INCONCLUSIVE : SNUG_FAIL;
}

/* No row is wrong or, for a drop, answered otherwise. */
static bool is_spotless_share(const check *item) {
    const statistic *share = item->bound->statistic;
    return share->mark && item->value == share->ideal &&
           (share->direction == AT_LEAST || item->statistics->values[STATISTIC_TOP1].mean == 1);
}

/* An interval shrinks with the square root of the rows, so this many would just clear the bound. That of a spotless
 * share shrinks with the rows themselves, and a few more that its formula adds. */
static json_t *rows_needed(const check *item) {
    double rows = (double)item->statistics->rows,
           needed = rows * BOOTSTRAP_MIN_CLUSTERS / (double)item->statistics->documents;
    if (item->spread == SPREAD_CI95) {
        double edge = item->bound->limit;
        edge = item->bound->statistic->direction == WITHIN ? copysign(edge, item->value) : edge;
        double reach = edge > item->value ? item->high - item->value : item->value - item->low;
        double times = reach / fabs(edge - item->value);
        needed = is_spotless_share(item) ? (rows + 4) * times : rows * times * times;
    }
    return needed < 1e15 ? json_integer((json_int_t)MAX(rows + 1, ceil(needed))) : json_null();
}

/* Some rows may have no answer, or none of the kind that a bound is about. */
static bool lacks_answers(const rule_bound *bound, const slice_statistics *part) {
    return part && bound->statistic->mark && !part->has[bound->statistic - STATISTICS];
}

static bool add_check(const judge *state, const rule_bound *bound, const char *domain,
                      const slice_statistics *statistics) {
    static const char *const DIRECTIONS[] = {[AT_MOST] = "at most", [AT_LEAST] = "at least", [WITHIN] = "within"};
    static const char *const SPREADS[] = {[SPREAD_CI95] = "ci95", [SPREAD_DOCUMENTS] = "documents"};
    statistics = lacks_answers(bound, statistics) ? NULL : statistics;
    check item = {bound, domain, .statistics = statistics};
    if (!find_spread(state, &item))
        return false;
    judgement *out = state->out;
    snug_status status = status_of(&item);
    double ratio = statistics ? ratio_to_bound(bound, item.value) : NAN;
    out->verdict = verdict_worse(out->verdict, status);
    out->ratio = fmax(out->ratio, ratio);
    if (statistics)
        out->cautious_ratio =
            fmax(out->cautious_ratio, fmax(ratio_to_bound(bound, item.low), ratio_to_bound(bound, item.high)));
    json_t *entry = json_pack(
        "{s:s, s:o, s:s, s:o, s:s, s:f, s:o, s:o, s:s?, s:o}", "name", bound->statistic->key, "domain",
        result_text(domain), "status", verdict_name(status), "value", result_real(item.value), "direction",
        DIRECTIONS[bound->statistic->direction], "bound", bound->limit, "ratio", result_real(ratio), "interval",
        item.spread ? json_pack("[f, f]", item.low, item.high) : json_null(), "interval_of", SPREADS[item.spread],
        "rows_needed", status == SNUG_INCONCLUSIVE && statistics ? rows_needed(&item) : json_null());
    return result_append(state->context, out->checks, entry);
}

bool rule_judge_summary(snug_context *context, const gate_rule *rule, const score_summary *pooled, judgement *out) {
    *out = (judgement){.all = pooled->slices[0], .checks = json_array()};
    const judge state = {context, rule, pooled, out};
    bool ok = true;
    for (const rule_bound *bound = rule->bounds; ok && bound < rule->bounds + rule->count; bound++) {
        const char *domain = bound->domain;
        if (!domain || strcmp(domain, "*") != 0)
            ok = add_check(&state, bound, domain, domain ? summary_find_domain(pooled, domain) : pooled->slices);
        else
            for (const slice_statistics *part = pooled->slices; ok && part < pooled->slices + pooled->count; part++)
                ok = !part->filter.domain || lacks_answers(bound, part) ||
                     add_check(&state, bound, part->filter.domain, part);
    }
    return ok;
}

bool rule_judge(snug_context *context, const gate_rule *rule, const evidence *seen, judge_depth depth, judgement *out) {
    *out = (judgement){0};
    if (!seen->scored.positions)
        return fail(context, "no position was scored, so rule %s has nothing to judge", rule->name);
    bool fully = depth == JUDGE_FULLY, by_domain = rule->count && rule->bounds[rule->count - 1].domain;
    summary_request request = {BOOTSTRAP_DEFAULT_SEED, .intervals = fully, .breakdowns = fully || by_domain};
    pool memory = {.context = context};
    score_summary pooled;
    bool ok = summary_make(&memory, seen, &request, rule->near_tie, &pooled) &&
              rule_judge_summary(context, rule, &pooled, out) &&
              (!fully || (out->statistics = summary_to_json(context, &pooled)));
    pool_free(&memory);
    return ok;
}

void judgement_free(judgement *judged) {
    json_decref(judged->checks);
    json_decref(judged->statistics);
    *judged = (judgement){0};
}
