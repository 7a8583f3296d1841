/* Statistics of a slice of the scored positions. A new one is a line in a table here. */
#include "measure/summary.h"

#include "base/quantile.h"
#include "measure/slice.h"

#include <math.h>

static double kld_of(const position_score *at) {
    return at->kld;
}

static double change_squared(const position_score *at) {
    double change = score_probability_change(at);
    return change * change;
}

static double change_size(const position_score *at) {
    return fabs(score_probability_change(at));
}

static double reference_nll(const position_score *at) {
    return at->reference_nll;
}

static double candidate_nll(const position_score *at) {
    return at->candidate_nll;
}

static double nll_difference(const position_score *at) {
    return (double)at->candidate_nll - at->reference_nll;
}

static double same_top(const position_score *at) {
    return at->reference_top == at->candidate_top;
}

static double top5_of(const position_score *at) {
    return at->top5;
}

static double cosine_of(const position_score *at) {
    return at->cosine;
}

/* The mean of `value`, which lies in [least, most], then put through `transform` if there is one. */
typedef struct {
    const char *key, *interval_key;
    position_value *value;
    double least, most;
    double (*transform)(double);
} mean_statistic;

enum { BRIEF_MEANS = 2 };
static const mean_statistic MEANS[] = {
    {"kld.mean", "kld.ci95", kld_of, 0, INFINITY, NULL},
    {"top1", "top1_ci95", same_top, 0, 1, NULL},
    {"top5", "top5_ci95", top5_of, 0, 1, NULL},
    {"cosine", "cosine_ci95", cosine_of, -1, 1, NULL},
    {"dp.mean", "dp.ci95", score_probability_change, -1, 1, NULL},
    {"dp.rms", "dp.rms_ci95", change_squared, 0, 1, sqrt},
    {"dp.abs_mean", "dp.abs_mean_ci95", change_size, 0, 1, NULL},
    {"ppl.candidate", "ppl.candidate_ci95", candidate_nll, 0, INFINITY, exp},
    {"ppl.reference", "ppl.reference_ci95", reference_nll, 0, INFINITY, exp},
    {"ppl.ln_ratio", "ppl.ln_ratio_ci95", nll_difference, -INFINITY, INFINITY, NULL},
    {"ppl.ratio", "ppl.ratio_ci95", nll_difference, -INFINITY, INFINITY, exp},
};

static const struct {
    const char *key;
    double fraction;
} QUANTILES[] = {{"max", 1},    {"p99_9", 0.999}, {"p99", 0.99}, {"p95", 0.95}, {"p90", 0.9},
                 {"p75", 0.75}, {"median", 0.5},  {"p25", 0.25}, {"p10", 0.1},  {"p5", 0.05},
                 {"p1", 0.01},  {"p0_1", 0.001},  {"min", 0}};

json_t *interval_json(interval found) {
    return isfinite(found.low) && isfinite(found.high) ? json_pack("[f, f]", found.low, found.high) : json_null();
}

/* Of the sums that the slice holds. */
static bool estimate(const slice *part, const summary_request *request, interval *out) {
    if (request->intervals)
        return bootstrap_mean(part->memory.context, part->clusters, part->documents, request->seed, out);
    *out = (interval){0, NAN, NAN};
    for (size_t i = 0; i < part->documents; i++)
        out->mean += part->clusters[i].sum;
    out->mean /= (double)part->positions;
    return true;
}

static bool add_means(slice *part, const summary_request *request, size_t count, json_t *out) {
    snug_context *context = part->memory.context;
    for (const mean_statistic *item = MEANS; item < MEANS + count; item++) {
        interval found;
        slice_clear_sums(part);
        slice_add_sums(part, part->scored, item->value, 1);
        if (!estimate(part, request, &found))
            return false;
        found.low = MAX(item->least, found.low);
        found.high = MIN(item->most, found.high);
        if (item->transform)
            found = (interval){item->transform(found.mean), item->transform(found.low), item->transform(found.high)};
        if (!result_set(context, out, item->key, result_real(found.mean)) ||
            !result_set(context, out, item->interval_key, interval_json(found)))
            return false;
    }
    return true;
}

static bool add_quantiles(const slice *part, position_value *value, double *values, json_t *out) {
    slice_values(part, value, values);
    sort_doubles(values, part->positions);
    for (size_t i = 0; i < COUNT_OF(QUANTILES); i++)
        if (!result_set(part->memory.context, out, QUANTILES[i].key,
                        result_real(sorted_quantile(values, part->positions, QUANTILES[i].fraction))))
            return false;
    return true;
}

static double correlation(const double *x, const double *y, int64_t count) {
    double x_mean = 0, y_mean = 0, xy = 0, xx = 0, yy = 0;
    for (int64_t i = 0; i < count; i++) {
        x_mean += x[i] / (double)count;
        y_mean += y[i] / (double)count;
    }
    for (int64_t i = 0; i < count; i++) {
        xy += (x[i] - x_mean) * (y[i] - y_mean);
        xx += (x[i] - x_mean) * (x[i] - x_mean);
        yy += (y[i] - y_mean) * (y[i] - y_mean);
    }
    return xy / sqrt(xx * yy);
}

/* The difference of two exponentials is no mean; its interval is that of its tangent, which is one. */
static bool add_perplexity_difference(slice *part, const summary_request *request, json_t *out) {
    double candidate = snug_result_number(out, "ppl.candidate"), reference = snug_result_number(out, "ppl.reference");
    interval tangent;
    slice_clear_sums(part);
    slice_add_sums(part, part->scored, candidate_nll, candidate);
    slice_add_sums(part, part->scored, reference_nll, -reference);
    if (!estimate(part, request, &tangent))
        return false;
    double difference = candidate - reference, shift = difference - tangent.mean;
    return result_set(part->memory.context, out, "ppl.difference", result_real(difference)) &&
           result_set(part->memory.context, out, "ppl.difference_ci95",
                      interval_json((interval){difference, tangent.low + shift, tangent.high + shift}));
}

static bool add_distributions(slice *part, json_t *out) {
    snug_context *context = part->memory.context;
    double *values = POOL_ARRAY(&part->memory, double, 2 * part->positions);
    if (!values || !add_quantiles(part, kld_of, values, json_object_get(out, "kld")))
        return false;
    json_int_t infinite = 0;
    for (int64_t i = 0; i < part->positions; i++)
        infinite += isinf(values[i]) != 0;
    if (!add_quantiles(part, score_probability_change, values, json_object_get(out, "dp")))
        return false;
    double largest_change = MAX(fabs(values[0]), fabs(values[part->positions - 1]));
    slice_values(part, candidate_nll, values);
    slice_values(part, reference_nll, values + part->positions);
    return result_set(context, out, "kld.infinite", json_integer(infinite)) &&
           result_set(context, out, "dp.abs_max", result_real(largest_change)) &&
           result_set(context, out, "ppl.correlation",
                      result_real(correlation(values, values + part->positions, part->positions)));
}

static json_t *describe_resampling(const slice *part, const summary_request *request) {
    json_int_t block = part->scored->source->block_tokens, count = (json_int_t)part->documents;
    const char *unit = block ? "block" : "document";
    if (count < BOOTSTRAP_MIN_CLUSTERS)
        return json_pack("{s:s, s:I, s:I, s:o}", "unit", unit, "count", count, "block_tokens", block, "note",
                         json_sprintf("too few %ss for an interval: %d, and %d are needed", unit, (int)count,
                                      BOOTSTRAP_MIN_CLUSTERS));
    return json_pack("{s:s, s:I, s:I, s:s, s:I, s:I}", "unit", unit, "count", count, "block_tokens", block, "method",
                     bootstrap_method(count), "resamples", (json_int_t)bootstrap_resamples(count), "seed",
                     (json_int_t)request->seed);
}

/* Adds nothing for an empty slice. */
static bool add_statistics(snug_context *context, const scores *scored, slice_filter filter,
                           const summary_request *request, bool brief, json_t *out) {
    slice part;
    bool ok = slice_open(context, scored, filter, &part);
    if (ok && part.positions > 0)
        ok = result_set(context, out, "positions", json_integer(part.positions)) &&
             result_set(context, out, "rows", json_integer((json_int_t)part.rows)) &&
             result_set(context, out, "resampling", describe_resampling(&part, request)) &&
             add_means(&part, request, brief ? BRIEF_MEANS : COUNT_OF(MEANS), out) &&
             (brief || (add_perplexity_difference(&part, request, out) && add_distributions(&part, out)));
    slice_close(&part);
    return ok;
}

static bool add_domains(snug_context *context, const scores *scored, const summary_request *request, json_t *out) {
    json_t *domains = json_object();
    bool ok = result_set(context, out, "by_domain", domains);
    for (size_t i = 0; ok && i < scored->row_count; i++) {
        slice_filter filter = {.domain = scored->source->labels[scored->rows[i].row].domain};
        if (json_object_get(domains, filter.domain))
            continue;
        json_t *domain = json_object();
        ok = (json_object_set_new(domains, filter.domain, domain) == 0 || fail(context, "out of memory")) &&
             add_statistics(context, scored, filter, request, false, domain);
    }
    return ok;
}

/* Takes `band`, and keeps it unless no position falls in it. */
static bool add_band(snug_context *context, const scores *scored, slice_filter filter, const summary_request *request,
                     json_t *band, json_t *bands) {
    bool ok =
        (band || fail(context, "out of memory")) && add_statistics(context, scored, filter, request, true, band) &&
        (!json_object_get(band, "positions") || json_array_append(bands, band) == 0 || fail(context, "out of memory"));
    json_decref(band);
    return ok;
}

static bool add_bands(snug_context *context, const scores *scored, const summary_request *request, json_t *out) {
    static const double CONFIDENCES[] = {0, 0.2, 0.5, 0.9, 0.99, 1};
    int64_t end = 0;
    for (size_t i = 0; i < scored->row_count; i++)
        end = MAX(end, scored->from + scored->rows[i].count);
    bool ok = result_set(context, out, "by_position", json_array()) &&
              result_set(context, out, "by_confidence", json_array());
    for (int64_t first = 0, stop = 16; ok && first < end; first = stop, stop *= stop < 256 ? 4 : 2)
        ok = add_band(context, scored, (slice_filter){.first = first, .end = stop}, request,
                      json_pack("{s:I, s:I}", "first", (json_int_t)MAX(first, scored->from), "last",
                                (json_int_t)MIN(stop, end) - 1),
                      json_object_get(out, "by_position"));
    for (size_t i = 1; ok && i < COUNT_OF(CONFIDENCES); i++)
        ok = add_band(context, scored, (slice_filter){.above = CONFIDENCES[i - 1], .up_to = CONFIDENCES[i]}, request,
                      json_pack("{s:f, s:f}", "above", CONFIDENCES[i - 1], "up_to", CONFIDENCES[i]),
                      json_object_get(out, "by_confidence"));
    return ok;
}

json_t *summary_json(snug_context *context, const scores *scored, const summary_request *request) {
    json_t *out = json_object();
    return result_finish(out, (out || fail(context, "out of memory")) &&
                                  add_statistics(context, scored, (slice_filter){0}, request, false, out) &&
                                  (!request->breakdowns || (add_domains(context, scored, request, out) &&
                                                            add_bands(context, scored, request, out))));
}

json_t *summary_difference(snug_context *context, const scores *first, const scores *second, uint64_t seed) {
    slice part;
    interval found;
    bool ok = slice_open(context, first, (slice_filter){0}, &part);
    if (ok) {
        slice_add_sums(&part, first, kld_of, 1);
        slice_add_sums(&part, second, kld_of, -1);
        ok = bootstrap_mean(context, part.clusters, part.documents, seed, &found);
    }
    slice_close(&part);
    if (!ok)
        return NULL;
    json_int_t first_wins = 0, second_wins = 0;
    for (size_t i = 0; i < first->row_count; i++) {
        double difference = row_scores_kld(&first->rows[i]) - row_scores_kld(&second->rows[i]);
        first_wins += difference < 0;
        second_wins += difference > 0;
    }
    json_t *out = json_pack("{s:o, s:o, s:I, s:I}", "mean", result_real(found.mean), "ci95", interval_json(found),
                            "rows_first_wins", first_wins, "rows_second_wins", second_wins);
    return out ? out : fail_null(context, "out of memory");
}
