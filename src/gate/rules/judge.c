/* From statistics to checks and a verdict. */
#include "gate/rules/rule.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

typedef struct {
    snug_context *context;
    const gate_rule *rule;
    const evidence *seen;
    bool intervals;
    judgement *out;
} judge;

typedef struct {
    const rule_bound *bound;
    const char *domain;
    const json_t *statistics; /* of that domain; NULL if it has no rows */
    double value, low, high;  /* without an interval, all three are equal */
    const char *spread;       /* what `low` and `high` are, or NULL */
    bool unbounded;           /* a mean whose uncertainty is unknown */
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
    const rule_statistic *statistic = bound->statistic;
    double room = bound->limit - statistic->ideal;
    double used = (statistic->direction == WITHIN ? fabs(value) : value) - statistic->ideal;
    return room != 0 ? MAX(0, used / room) : holds(bound, value) ? 0 : INFINITY;
}

/* NULL for a statistic that is not a mean; JSON's null for a mean over too few documents. */
static const json_t *interval_of(const json_t *statistics, const char *key) {
    char path[64];
    const char *suffix = strrchr(key, '.');
    if (suffix && strcmp(suffix, ".mean") == 0)
        snprintf(path, sizeof path, "%.*s.ci95", (int)(suffix - key), key);
    else
        snprintf(path, sizeof path, "%s_ci95", key);
    return result_get(statistics, path);
}

/* Too few documents to resample. Any resampling would stay between the best document and the worst, so take those. */
static bool span_documents(const judge *state, check *item) {
    const panel *rows = state->seen->scored.source;
    pool memory = {.context = state->context};
    bool *keep = POOL_ARRAY(&memory, bool, rows->count), *done = POOL_ARRAY(&memory, bool, rows->count);
    bool ok = !memory.failed;
    int documents = 0;
    for (size_t i = 0; ok && i < state->seen->scored.row_count; i++) {
        size_t first = state->seen->scored.rows[i].row;
        if (done[first] || (item->domain && strcmp(rows->labels[first].domain, item->domain) != 0))
            continue;
        for (size_t row = 0; row < rows->count; row++) {
            keep[row] = strcmp(rows->labels[row].document, rows->labels[first].document) == 0 &&
                        (!item->domain || strcmp(rows->labels[row].domain, item->domain) == 0);
            done[row] |= keep[row];
        }
        evidence part;
        json_t *statistics = NULL;
        ok = evidence_subset(&memory, state->seen, keep, &part) &&
             (statistics = evidence_statistics(state->context, &part, state->rule->near_tie, &(summary_request){0}));
        double value = snug_result_number(statistics, item->bound->statistic->key);
        item->low = fmin(item->low, value);
        item->high = fmax(item->high, value);
        documents++;
        json_decref(statistics);
    }
    pool_free(&memory);
    item->spread = "documents";
    item->unbounded = documents < 2 && snug_result_number(item->statistics, "kld.max") != 0;
    return ok;
}

static bool find_spread(const judge *state, check *item) {
    const json_t *ends = state->intervals ? interval_of(item->statistics, item->bound->statistic->key) : NULL;
    item->low = item->high = item->value;
    if (!ends || isnan(item->value))
        return true;
    if (!json_is_array(ends))
        return span_documents(state, item);
    item->low = fmin(item->value, snug_result_number(ends, "0"));
    item->high = fmax(item->value, snug_result_number(ends, "1"));
    item->spread = "ci95";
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

/* An interval shrinks with the square root of the rows, so this many would just clear the bound. */
static json_t *rows_needed(const check *item) {
    double rows = snug_result_number(item->statistics, "rows"), needed = NAN;
    if (item->spread && strcmp(item->spread, "ci95") == 0) {
        double edge = item->bound->limit;
        edge = item->bound->statistic->direction == WITHIN ? copysign(edge, item->value) : edge;
        double reach = edge > item->value ? item->high - item->value : item->value - item->low;
        needed = rows * pow(reach / (edge - item->value), 2);
    } else {
        needed = rows * BOOTSTRAP_MIN_CLUSTERS / snug_result_number(item->statistics, "resampling.count");
    }
    return needed < 1e15 ? json_integer((json_int_t)MAX(rows + 1, ceil(needed))) : json_null();
}

static bool add_check(const judge *state, const rule_bound *bound, const char *domain, const json_t *statistics) {
    static const char *const DIRECTIONS[] = {[AT_MOST] = "at most", [AT_LEAST] = "at least", [WITHIN] = "within"};
    const char *key = bound->statistic->key;
    check item = {bound, domain, statistics, .value = snug_result_number(statistics, key)};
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
    json_t *entry =
        json_pack("{s:s, s:o, s:s, s:o, s:s, s:f, s:o, s:o, s:s?, s:o}", "name", key, "domain", result_text(domain),
                  "status", verdict_name(status), "value", result_real(item.value), "direction",
                  DIRECTIONS[bound->statistic->direction], "bound", bound->limit, "ratio", result_real(ratio),
                  "interval", item.spread ? json_pack("[f, f]", item.low, item.high) : json_null(), "interval_of",
                  item.spread, "rows_needed", status == SNUG_INCONCLUSIVE ? rows_needed(&item) : json_null());
    return json_array_append_new(out->checks, entry) == 0 || fail(state->context, "out of memory");
}

static bool check_bounds(const judge *state) {
    json_t *statistics = state->out->statistics, *domains = json_object_get(statistics, "by_domain"), *part = NULL;
    bool ok = statistics;
    for (size_t i = 0; ok && i < state->rule->count; i++) {
        const rule_bound *bound = &state->rule->bounds[i];
        const char *domain = bound->domain;
        if (!domain || strcmp(domain, "*") != 0) {
            ok = add_check(state, bound, domain, domain ? json_object_get(domains, domain) : statistics);
            continue;
        }
        json_object_foreach(domains, domain, part) {
            ok = ok && add_check(state, bound, domain, part);
        }
    }
    return ok;
}

bool rule_judge_statistics(snug_context *context, const gate_rule *rule, const evidence *seen, judge_depth depth,
                           json_t *statistics, judgement *out) {
    *out = (judgement){.checks = json_array(), .statistics = statistics};
    return check_bounds(&(judge){context, rule, seen, depth == JUDGE_FULLY && !rule->point_values, out});
}

void judgement_free(judgement *judged) {
    json_decref(judged->checks);
    json_decref(judged->statistics);
    *judged = (judgement){0};
}
