#include "measure/statistics.h"

#include "base/quantile.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

struct pooling {
    slice part;
    const evidence *seen;
    const summary_request *request;
    float near_tie;
    double *values;         /* room for two at each position */
    position_value *sorted; /* what they hold in rising order, if anything */
};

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

static double moved_top(const position_score *at) {
    return !same_top(at);
}

static double is_infinite(const position_score *at) {
    return isinf(at->kld);
}

static double top5_of(const position_score *at) {
    return at->top5;
}

static double cosine_of(const position_score *at) {
    return at->cosine;
}

/* Of the sums that the slice holds. */
static bool estimate(const pooling *from, interval *out) {
    const slice *part = &from->part;
    out->mean = slice_mean(part);
    return !from->request->intervals ||
           bootstrap_mean(part->memory.context, part->clusters, part->documents, from->request->seed, out);
}

static const slice *sum_up(pooling *from, position_value *value, double weight) {
    slice_clear_sums(&from->part);
    slice_add_sums(&from->part, from->part.scored, value, weight);
    return &from->part;
}

static bool mean_of(pooling *from, const statistic *item, interval *out) {
    sum_up(from, item->value, 1);
    if (!estimate(from, out))
        return false;
    *out = (interval){out->mean, MAX(item->least, out->low), MIN(item->most, out->high)};
    if (item->transform)
        *out = (interval){item->transform(out->mean), item->transform(out->low), item->transform(out->high)};
    return true;
}

static bool quantile_of(pooling *from, const statistic *item, interval *out) {
    if (from->sorted != item->value) {
        slice_values(&from->part, from->sorted = item->value, from->values);
        sort_doubles(from->values, from->part.positions);
    }
    out->mean = sorted_quantile(from->values, from->part.positions, item->fraction);
    return true;
}

/* Of `value` with the reference's log-likelihood. */
static bool correlation_of(pooling *from, const statistic *item, interval *out) {
    int64_t count = from->part.positions;
    double *x = from->values, *y = x + count, x_mean = 0, y_mean = 0, xy = 0, xx = 0, yy = 0;
    from->sorted = NULL;
    slice_values(&from->part, item->value, x);
    slice_values(&from->part, reference_nll, y);
    for (int64_t i = 0; i < count; i++) {
        x_mean += x[i] / (double)count;
        y_mean += y[i] / (double)count;
    }
    for (int64_t i = 0; i < count; i++) {
        xy += (x[i] - x_mean) * (y[i] - y_mean);
        xx += (x[i] - x_mean) * (x[i] - x_mean);
        yy += (y[i] - y_mean) * (y[i] - y_mean);
    }
    out->mean = xy / sqrt(xx * yy);
    return true;
}

/* The difference of two exponentials is no mean; its interval is that of its tangent, which is one. */
static bool perplexity_difference(pooling *from, const statistic *item, interval *out) {
    double candidate = exp(slice_mean(sum_up(from, item->value, 1)));
    double reference = exp(slice_mean(sum_up(from, reference_nll, 1)));
    sum_up(from, item->value, candidate);
    slice_add_sums(&from->part, from->part.scored, reference_nll, -reference);
    if (!estimate(from, out))
        return false;
    double difference = candidate - reference, shift = difference - out->mean;
    *out = (interval){difference, out->low + shift, out->high + shift};
    return true;
}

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

/* Each row counts once, however long it is. */
static bool mean_row_change(pooling *from, const statistic *item, interval *out) {
    (void)item;
    const scores *scored = from->part.scored;
    document_value *means = POOL_ARRAY(&from->part.memory, document_value, from->part.rows);
    cluster *clusters = POOL_ARRAY(&from->part.memory, cluster, from->part.documents);
    if (!means || !clusters)
        return false;
    size_t count = 0;
    double sum = 0;
    for (size_t i = 0; i < scored->row_count; i++) {
        if (!from->part.cluster_of[i])
            continue;
        means[count] = (document_value){scored->source->labels[scored->rows[i].row].document, i,
                                        evidence_row_change(from->seen, &scored->rows[i]).abs_mean};
        sum += means[count++].value;
    }
    qsort(means, count, sizeof *means, compare_documents);
    for (size_t i = 0, document = 0; i < count; i++) {
        document += i > 0 && strcmp(means[i].document, means[i - 1].document) != 0;
        clusters[document].sum += means[i].value;
        clusters[document].count++;
    }
    bool ok = !from->request->intervals ||
              bootstrap_mean(from->part.memory.context, clusters, from->part.documents, from->request->seed, out);
    out->mean = sum / (double)count;
    return ok;
}

static bool largest_row_change(pooling *from, const statistic *item, interval *out) {
    (void)item;
    for (size_t i = 0; i < from->part.scored->row_count; i++)
        if (from->part.cluster_of[i])
            out->mean = MAX(out->mean, evidence_row_change(from->seen, &from->part.scored->rows[i]).abs_max);
    return true;
}

/* Of the positions where `value` is not zero, or of all if there is none. */
static bool count_of(pooling *from, const statistic *item, interval *out) {
    const scores *scored = from->part.scored;
    for (size_t r = 0; r < scored->row_count; r++)
        for (int64_t i = 0; from->part.cluster_of[r] && i < scored->rows[r].count; i++) {
            const position_score *at = &scored->rows[r].positions[i];
            if (!(item->traits & (at->margin <= from->near_tie ? BUT_NEAR_TIES : ONLY_NEAR_TIES)))
                out->mean += !item->value || item->value(at);
        }
    return true;
}

/* Shares of rows come with intervals in closed form, since resampling ten right answers would promise no errors. The
 * rows of one document may all fall alike, so n is Kish's effective size: (Σ rows)² / Σ rows², over the documents. */
typedef struct {
    double n, reference, candidate, lost, gained, net; /* shares, but for n */
} mark_tally;
static const double Z_95 = 1.959964;

static mark_tally tally_marks(pooling *from, unsigned mark) {
    slice *part = &from->part;
    mark_tally sums = {0};
    double rows = 0, squares = 0;
    slice_clear_sums(part);
    for (size_t i = 0; from->seen->options && i < part->scored->row_count; i++) {
        option_change row = from->seen->options[part->scored->rows[i].row];
        if (!part->cluster_of[i] || !(row.marks & mark))
            continue;
        bool reference = row.reference_marks & mark, candidate = row.candidate_marks & mark;
        rows++;
        squares += 2 * part->cluster_of[i]->sum++ + 1;
        sums.reference += reference;
        sums.candidate += candidate;
        sums.lost += reference && !candidate;
        sums.gained += candidate && !reference;
    }
    return rows == 0 ? sums
                     : (mark_tally){rows * rows / squares, sums.reference / rows, sums.candidate / rows,
                                    sums.lost / rows,      sums.gained / rows,    (sums.lost - sums.gained) / rows};
}

/* Wilson's score interval (1927). */
static bool set_share(double share, double n, interval *out) {
    double pull = Z_95 * Z_95 / n, middle = (share + pull / 2) / (1 + pull);
    double reach = sqrt(share * (1 - share) * pull + pull * pull / 4) / (1 + pull);
    *out = (interval){share, share == 0 ? 0 : middle - reach, share == 1 ? 1 : middle + reach};
    return true;
}

static bool candidate_share(pooling *from, const statistic *item, interval *out) {
    mark_tally found = tally_marks(from, item->mark);
    return set_share(found.candidate, found.n, out);
}

static bool reference_share(pooling *from, const statistic *item, interval *out) {
    mark_tally found = tally_marks(from, item->mark);
    return set_share(found.reference, found.n, out);
}

/* The adjusted Wald interval for paired shares (Bonett and Price, 2012). */
static bool dropped_share(pooling *from, const statistic *item, interval *out) {
    mark_tally found = tally_marks(from, item->mark);
    double n = found.n + 2, lost = (found.lost * found.n + 1) / n, gained = (found.gained * found.n + 1) / n;
    double middle = lost - gained, reach = Z_95 * sqrt((lost + gained - middle * middle) / n);
    *out = (interval){found.net, MAX(middle - reach, -1), MIN(middle + reach, 1)};
    return true;
}

#define SHARE(key, direction, ideal, compute, of)                                                                      \
    {key, direction, ideal, OF_DECISIONS | OF_REPLIES, compute, .interval_key = key "_ci95", .mark = (of)}
#define SHARES(key, of)                                                                                                \
    SHARE(key, AT_LEAST, 1, candidate_share, of), SHARE(key "_reference", AT_LEAST, 1, reference_share, of),           \
        SHARE(key "_drop", AT_MOST, 0, dropped_share, of)
#define QUANTILE(key, part, ...) {key, __VA_ARGS__, .fraction = (part)}
#define QUANTILES(of, ...)                                                                                             \
    QUANTILE(of ".max", 1, __VA_ARGS__), QUANTILE(of ".p99_9", 0.999, __VA_ARGS__),                                    \
        QUANTILE(of ".p99", 0.99, __VA_ARGS__), QUANTILE(of ".p95", 0.95, __VA_ARGS__),                                \
        QUANTILE(of ".p90", 0.9, __VA_ARGS__), QUANTILE(of ".p75", 0.75, __VA_ARGS__),                                 \
        QUANTILE(of ".median", 0.5, __VA_ARGS__), QUANTILE(of ".p25", 0.25, __VA_ARGS__),                              \
        QUANTILE(of ".p10", 0.1, __VA_ARGS__), QUANTILE(of ".p5", 0.05, __VA_ARGS__),                                  \
        QUANTILE(of ".p1", 0.01, __VA_ARGS__), QUANTILE(of ".p0_1", 0.001, __VA_ARGS__),                               \
        QUANTILE(of ".min", 0, __VA_ARGS__)

const statistic STATISTICS[] = {
    [STATISTIC_KLD_MEAN] = {"kld.mean", AT_MOST, 0, OF_DECISIONS | OF_BANDS, mean_of, kld_of, "kld.ci95",
                            .most = INFINITY},
    [STATISTIC_TOP1] = {"top1", AT_LEAST, 1, OF_DECISIONS | OF_REPLIES | OF_BANDS, mean_of, same_top, "top1_ci95",
                        .most = 1},
    {"top5", AT_LEAST, 1, 0, mean_of, top5_of, "top5_ci95", .most = 1},
    [STATISTIC_COSINE] = {"cosine", AT_LEAST, 1, 0, mean_of, cosine_of, "cosine_ci95", -1, .most = 1},
    [STATISTIC_ROW_MEAN] = {"dp.row_mean", AT_MOST, 0, OF_DECISIONS | ONLY_FOR_RULES, mean_row_change,
                            .interval_key = "dp.row_mean_ci95"},
    [STATISTIC_KLD_MAX] = QUANTILES("kld", AT_MOST, 0, OF_DECISIONS, quantile_of, kld_of),
    {"kld.infinite", NOT_BOUNDED, 0, OF_DECISIONS | IS_COUNT, count_of, .value = is_infinite},
    {"dp.mean", WITHIN, 0, 0, mean_of, score_probability_change, "dp.ci95", -1, .most = 1},
    {"dp.rms", AT_MOST, 0, 0, mean_of, change_squared, "dp.rms_ci95", .most = 1, sqrt},
    {"dp.abs_mean", AT_MOST, 0, 0, mean_of, change_size, "dp.abs_mean_ci95", .most = 1},
    QUANTILES("dp", WITHIN, 0, 0, quantile_of, score_probability_change),
    {"dp.abs_max", AT_MOST, 0, OF_DECISIONS, .compute = largest_row_change},
    {"ppl.candidate", AT_MOST, 1, 0, mean_of, candidate_nll, "ppl.candidate_ci95", .most = INFINITY, exp},
    {"ppl.reference", AT_MOST, 1, 0, mean_of, reference_nll, "ppl.reference_ci95", .most = INFINITY, exp},
    {"ppl.ln_ratio", AT_MOST, 0, 0, mean_of, nll_difference, "ppl.ln_ratio_ci95", -INFINITY, .most = INFINITY},
    {"ppl.ratio", AT_MOST, 1, 0, mean_of, nll_difference, "ppl.ratio_ci95", -INFINITY, .most = INFINITY, exp},
    {"ppl.difference", AT_MOST, 0, 0, perplexity_difference, candidate_nll, .interval_key = "ppl.difference_ci95"},
    {"ppl.correlation", AT_LEAST, 1, 0, correlation_of, .value = candidate_nll},
    {"flips", AT_MOST, 0, OF_DECISIONS | OF_REPLIES | ONLY_FOR_RULES | IS_COUNT | BUT_NEAR_TIES, count_of,
     .value = moved_top},
    {"near_ties", NOT_BOUNDED, 0, OF_DECISIONS | ONLY_FOR_RULES | IS_COUNT | ONLY_NEAR_TIES, .compute = count_of},
    {"near_tie_flips", NOT_BOUNDED, 0, OF_DECISIONS | ONLY_FOR_RULES | IS_COUNT | ONLY_NEAR_TIES, count_of,
     .value = moved_top},
    SHARES("accuracy", MARK_RIGHT),
    SHARES("exact_match", MARK_EXACT_TEXT),
    SHARES("valid_calls", MARK_VALID_CALLS),
    SHARES("same_calls", MARK_SAME_CALLS),
};
const size_t STATISTIC_COUNT = COUNT_OF(STATISTICS);
_Static_assert(COUNT_OF(STATISTICS) <= MOST_STATISTICS, "raise MOST_STATISTICS");

bool statistics_compute(snug_context *context, const evidence *seen, slice_filter filter,
                        const summary_request *request, double near_tie, slice_statistics *out) {
    pooling from = {.seen = seen, request, (float)near_tie};
    bool ok = slice_open(context, &seen->scored, filter, &from.part) &&
              (from.values = POOL_ARRAY(&from.part.memory, double, 2 * from.part.positions));
    *out = (slice_statistics){filter, from.part.positions, from.part.rows, .documents = from.part.documents};
    unsigned needed = (seen->options ? OF_DECISIONS : 0) | (seen->of_replies ? OF_REPLIES : 0) |
                      (filter.end || filter.up_to ? OF_BANDS : 0);
    for (size_t i = 0; ok && i < COUNT_OF(STATISTICS); i++) {
        const statistic *item = &STATISTICS[i];
        interval *found = &out->values[i];
        *found = (interval){0, NAN, NAN};
        out->has[i] = out->positions && (item->traits & needed) == needed &&
                      !(item->traits & ONLY_FOR_RULES && isnan(near_tie)) &&
                      (!item->mark || tally_marks(&from, item->mark).n > 0);
        ok = !out->has[i] || item->compute(&from, item, found);
        if (!out->has[i] || !isfinite(found->mean))
            found->mean = NAN;
    }
    slice_close(&from.part);
    return ok;
}
