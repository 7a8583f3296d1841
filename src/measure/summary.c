#include "measure/summary.h"

#include <math.h>
#include <string.h>

static bool add_slice(pool *memory, slice_filter filter, double near_tie, score_summary *out) {
    slice_statistics part;
    if (!statistics_compute(memory->context, out->seen, filter, &out->request, near_tie, &part))
        return false;
    if (out->count && !part.positions)
        return true;
    if ((out->slices = pool_grow(memory, out->slices, out->count, sizeof part)))
        out->slices[out->count++] = part;
    return out->slices;
}

const slice_statistics *summary_find_domain(const score_summary *pooled, const char *domain) {
    for (const slice_statistics *part = pooled->slices; part < pooled->slices + pooled->count; part++)
        if (part->filter.domain && strcmp(part->filter.domain, domain) == 0)
            return part;
    return NULL;
}

bool summary_make(pool *memory, const evidence *seen, const summary_request *request, double near_tie,
                  score_summary *out) {
    static const double CONFIDENCES[] = {0, 0.2, 0.5, 0.9, 0.99, 1};
    const scores *scored = &seen->scored;
    *out = (score_summary){seen, .request = *request};
    bool ok = add_slice(memory, (slice_filter){0}, near_tie, out);
    if (!request->breakdowns)
        return ok;
    int64_t end = 0;
    for (size_t i = 0; ok && i < scored->row_count; i++) {
        const char *domain = scored->source->labels[scored->rows[i].row].domain;
        ok = summary_find_domain(out, domain) || add_slice(memory, (slice_filter){.domain = domain}, near_tie, out);
        end = MAX(end, scores_position(scored, &scored->rows[i], scored->rows[i].count - 1) + 1);
    }
    for (int64_t first = 0, stop = 16; ok && !seen->options && first < end; first = stop, stop *= stop < 256 ? 4 : 2)
        ok = add_slice(memory, (slice_filter){.first = MAX(first, scored->from), .end = MIN(stop, end)}, near_tie, out);
    for (size_t i = 1; ok && i < COUNT_OF(CONFIDENCES); i++)
        ok = add_slice(memory, (slice_filter){.above = CONFIDENCES[i - 1], .up_to = CONFIDENCES[i]}, near_tie, out);
    return ok;
}

bool summary_difference(snug_context *context, const scores *first, const scores *second, uint64_t seed,
                        kld_difference *out) {
    *out = (kld_difference){0};
    for (size_t i = 0; i < first->row_count; i++) {
        double difference = row_scores_kld(&first->rows[i]) - row_scores_kld(&second->rows[i]);
        out->rows_first_wins += difference < 0;
        out->rows_second_wins += difference > 0;
    }
    slice part;
    bool ok = slice_open(context, first, (slice_filter){0}, &part);
    if (ok) {
        slice_add_sums(&part, first, STATISTICS[STATISTIC_KLD_MEAN].value, 1);
        slice_add_sums(&part, second, STATISTICS[STATISTIC_KLD_MEAN].value, -1);
        ok = bootstrap_mean(context, part.clusters, part.documents, seed, &out->kld);
    }
    slice_close(&part);
    return ok;
}

bool interval_is_known(interval found) {
    return isfinite(found.low) && isfinite(found.high);
}

json_t *interval_json(interval found) {
    return interval_is_known(found) ? json_pack("[f, f]", found.low, found.high) : json_null();
}

static json_t *describe_resampling(const score_summary *pooled, const slice_statistics *part) {
    json_int_t block = pooled->seen->scored.source->block_tokens, count = (json_int_t)part->documents;
    const char *unit = block ? "block" : "document";
    if (count < BOOTSTRAP_MIN_CLUSTERS)
        return json_pack("{s:s, s:I, s:I, s:o}", "unit", unit, "count", count, "block_tokens", block, "note",
                         json_sprintf("too few %ss for an interval: %d, and %d are needed", unit, (int)count,
                                      BOOTSTRAP_MIN_CLUSTERS));
    return json_pack("{s:s, s:I, s:I, s:s, s:I, s:I}", "unit", unit, "count", count, "block_tokens", block, "method",
                     bootstrap_method(count), "resamples", (json_int_t)bootstrap_resamples(count), "seed",
                     (json_int_t)pooled->request.seed);
}

/* Takes `out`, and adds nothing to it for an empty slice. */
static json_t *slice_json(snug_context *context, const score_summary *pooled, const slice_statistics *part,
                          json_t *out) {
    bool ok = !part->positions || (result_set(context, out, "positions", json_integer(part->positions)) &&
                                   result_set(context, out, "rows", json_integer((json_int_t)part->rows)) &&
                                   result_set(context, out, "resampling", describe_resampling(pooled, part)));
    for (size_t i = 0; ok && i < STATISTIC_COUNT; i++) {
        const statistic *item = &STATISTICS[i];
        interval found = part->values[i];
        ok = !part->has[i] ||
             (result_set(context, out, item->key,
                         item->traits & IS_COUNT ? json_integer((json_int_t)found.mean) : result_real(found.mean)) &&
              (!item->interval_key || result_set(context, out, item->interval_key, interval_json(found))));
    }
    return result_finish(out, ok);
}

json_t *summary_to_json(snug_context *context, const score_summary *pooled) {
    json_t *out = slice_json(context, pooled, pooled->slices, json_object());
    if (!out || !pooled->request.breakdowns)
        return out;
    json_t *domains = json_object(), *positions = pooled->seen->options ? NULL : json_array(),
           *confidences = json_array();
    bool ok = true;
    for (const slice_statistics *part = pooled->slices + 1; ok && part < pooled->slices + pooled->count; part++) {
        slice_filter of = part->filter;
        json_t *described =
            slice_json(context, pooled, part,
                       of.domain ? json_object()
                       : of.end ? json_pack("{s:I, s:I}", "first", (json_int_t)of.first, "last", (json_int_t)of.end - 1)
                                : json_pack("{s:f, s:f}", "above", of.above, "up_to", of.up_to));
        ok = (of.domain ? json_object_set_new(domains, of.domain, described)
                        : json_array_append_new(of.end ? positions : confidences, described)) == 0;
    }
    json_t *breakdowns =
        json_pack("{s:o, s:o*, s:o}", "by_domain", domains, "by_position", positions, "by_confidence", confidences);
    return result_finish(out, (json_object_update_new(out, breakdowns) == 0 && ok) || fail_out_of_memory(context));
}

json_t *summary_json(snug_context *context, const scores *scored, const summary_request *request) {
    pool memory = {.context = context};
    evidence seen = {.scored = *scored};
    score_summary pooled;
    json_t *out = summary_make(&memory, &seen, request, NAN, &pooled) ? summary_to_json(context, &pooled) : NULL;
    pool_free(&memory);
    return out;
}
