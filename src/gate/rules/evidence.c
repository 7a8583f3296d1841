/* The statistics that a rule may bound: those of a comparison, and those about decisions. */
#include "gate/rules/rule.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

option_change evidence_row_change(const evidence *seen, const row_scores *row) {
    if (seen->options)
        return seen->options[row->row];
    option_change change = {0};
    for (int64_t i = 0; i < row->count; i++) {
        double moved = fabs(score_probability_change(&row->positions[i]));
        change.abs_max = MAX(change.abs_max, moved);
        change.abs_mean += moved / (double)row->count;
    }
    return change;
}

bool evidence_subset(pool *memory, const evidence *seen, const bool *keep, evidence *out) {
    const scores all = seen->scored;
    row_scores *rows = POOL_ARRAY(memory, row_scores, all.row_count);
    *out = (evidence){{.source = all.source, .from = all.from, .rows = rows}, seen->options};
    for (size_t i = 0; rows && i < all.row_count; i++) {
        if (!keep[all.rows[i].row])
            continue;
        rows[out->scored.row_count++] = all.rows[i];
        out->scored.positions += all.rows[i].count;
    }
    return rows;
}

typedef struct {
    const char *document;
    size_t order;
    double value;
} document_value;

static int compare_documents(const void *first, const void *second) {
    const document_value *a = first, *b = second;
    int order = strcmp(a->document, b->document);
    return order ? order : (a->order > b->order) - (a->order < b->order);
}

static bool add_interval(pool *memory, document_value *values, size_t count, uint64_t seed, json_t *statistics) {
    cluster *clusters = POOL_ARRAY(memory, cluster, count);
    if (!clusters)
        return false;
    qsort(values, count, sizeof *values, compare_documents);
    size_t documents = 0;
    for (size_t i = 0; i < count; i++) {
        documents += i == 0 || strcmp(values[i].document, values[i - 1].document) != 0;
        clusters[documents - 1].sum += values[i].value;
        clusters[documents - 1].count++;
    }
    interval found;
    return bootstrap_mean(memory->context, clusters, documents, seed, &found) &&
           result_set(memory->context, statistics, "dp.row_mean_ci95", interval_json(found));
}

/* For the rows of `domain`, or all if it is NULL. */
static bool add_decision_statistics(snug_context *context, const evidence *seen, const char *domain, double near_tie,
                                    const summary_request *request, json_t *statistics) {
    pool memory = {.context = context};
    document_value *means = POOL_ARRAY(&memory, document_value, seen->scored.row_count);
    int64_t flips = 0, near_ties = 0, near_tie_flips = 0;
    double largest = 0, sum = 0;
    size_t count = 0;
    for (size_t i = 0; means && i < seen->scored.row_count; i++) {
        const row_scores *row = &seen->scored.rows[i];
        const row_label *label = &seen->scored.source->labels[row->row];
        if (domain && strcmp(label->domain, domain) != 0)
            continue;
        for (const position_score *at = row->positions; at < row->positions + row->count; at++) {
            bool is_close = at->margin <= (float)near_tie, moved = at->reference_top != at->candidate_top;
            near_ties += is_close;
            near_tie_flips += is_close && moved;
            flips += !is_close && moved;
        }
        option_change change = evidence_row_change(seen, row);
        largest = MAX(largest, change.abs_max);
        sum += change.abs_mean;
        means[count++] = (document_value){label->document, i, change.abs_mean};
    }
    static const char *const ONLY_OF_TEXT[] = {"dp",     "ppl",         "top5",       "top5_ci95",
                                               "cosine", "cosine_ci95", "by_position"};
    for (size_t i = 0; seen->options && i < COUNT_OF(ONLY_OF_TEXT); i++)
        json_object_del(statistics, ONLY_OF_TEXT[i]);
    bool ok = means && result_set(context, statistics, "flips", json_integer(flips)) &&
              result_set(context, statistics, "near_ties", json_integer(near_ties)) &&
              result_set(context, statistics, "near_tie_flips", json_integer(near_tie_flips)) &&
              result_set(context, statistics, "dp.abs_max", result_real(largest)) &&
              result_set(context, statistics, "dp.row_mean", result_real(sum / (double)count)) &&
              (!request->intervals || add_interval(&memory, means, count, request->seed, statistics));
    pool_free(&memory);
    return ok;
}

json_t *evidence_statistics(snug_context *context, const evidence *seen, double near_tie,
                            const summary_request *request) {
    json_t *statistics = summary_json(context, &seen->scored, request), *part = NULL;
    bool ok = statistics && add_decision_statistics(context, seen, NULL, near_tie, request, statistics);
    const char *domain = NULL;
    json_object_foreach(json_object_get(statistics, "by_domain"), domain, part) {
        ok = ok && add_decision_statistics(context, seen, domain, near_tie, request, part);
    }
    return result_finish(statistics, ok);
}

bool rule_judge(snug_context *context, const gate_rule *rule, const evidence *seen, judge_depth depth, judgement *out) {
    *out = (judgement){0};
    if (!seen->scored.positions)
        return fail(context, "no position was scored, so rule %s has nothing to judge", rule->name);
    bool fully = depth == JUDGE_FULLY, by_domain = rule->bounds[rule->count - 1].domain;
    summary_request request = {BOOTSTRAP_DEFAULT_SEED, .intervals = fully, .breakdowns = fully || by_domain};
    json_t *statistics = evidence_statistics(context, seen, rule->near_tie, &request);
    return rule_judge_statistics(context, rule, seen, depth, statistics, out);
}
