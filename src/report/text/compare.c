/* The statistics keep llama-perplexity's labels, so that people can set the two side by side. */
#include "base/size.h"
#include "report/grade_text.h"
#include "report/render.h"
#include "report/verdict.h"

#include "report/baseline.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

enum { LABEL_WIDTH = 32, NAME_WIDTH = 18, MAX_NAME_WIDTH = 48 };

typedef struct {
    const char *label, *key, *interval;
    bool percent;
} line;

static const line PERPLEXITY[] = {
    {"Mean PPL(Q)", "ppl.candidate", "ppl.candidate_ci95", false},
    {"Mean PPL(base)", "ppl.reference", "ppl.reference_ci95", false},
    {"Cor(ln(PPL(Q)), ln(PPL(base)))", "ppl.correlation", NULL, true},
    {"Mean ln(PPL(Q)/PPL(base))", "ppl.ln_ratio", "ppl.ln_ratio_ci95", false},
    {"Mean PPL(Q)/PPL(base)", "ppl.ratio", "ppl.ratio_ci95", false},
    {"Mean PPL(Q)-PPL(base)", "ppl.difference", "ppl.difference_ci95", false},
};

static const line AGREEMENT[] = {
    {"Mean KLD", "kld.mean", "kld.ci95", false},    {"Mean Δp", "dp.mean", "dp.ci95", true},
    {"RMS Δp", "dp.rms", "dp.rms_ci95", true},      {"Same top p", "top1", "top1_ci95", true},
    {"Top-5 agreement", "top5", "top5_ci95", true}, {"Hidden-state cosine", "cosine", "cosine_ci95", false},
};

static const char *const QUANTILES[][2] = {
    {"Maximum", "max"}, {"99.9%", "p99_9"},   {"99.0%", "p99"},   {"95.0%", "p95"}, {"90.0%", "p90"},
    {"75.0%", "p75"},   {"Median", "median"}, {"25.0%", "p25"},   {"10.0%", "p10"}, {"5.0%", "p5"},
    {"1.0%", "p1"},     {"0.1%", "p0_1"},     {"Minimum", "min"},
};

static void add_value(text *out, double value, bool percent, int width) {
    if (isnan(value))
        text_printf(out, "%*s", width, "-");
    else if (percent)
        text_printf(out, "%*.3f%%", MAX(0, width - 1), 100 * value);
    else
        text_printf(out, value != 0 && fabs(value) < 1e-4 ? "%*.2e" : "%*.6f", width, value);
}

static void add_interval(text *out, const json_t *bounds, bool percent) {
    if (!json_is_array(bounds))
        return;
    text_printf(out, "  [");
    add_value(out, snug_result_number(bounds, "0"), percent, 0);
    text_printf(out, ", ");
    add_value(out, snug_result_number(bounds, "1"), percent, 0);
    text_printf(out, "]");
}

static void add_lines(text *out, const json_t *candidate, const line *lines, size_t count) {
    text_printf(out, "\n");
    for (const line *item = lines; item < lines + count; item++) {
        text_add_printable(out, item->label, LABEL_WIDTH);
        add_value(out, snug_result_number(candidate, item->key), item->percent, 12);
        add_interval(out, item->interval ? result_get(candidate, item->interval) : NULL, item->percent);
        text_printf(out, "\n");
    }
}

static void add_quantiles(text *out, const json_t *candidate) {
    text_printf(out, "\n%-*s%12s          Δp\n", NAME_WIDTH, "", "KLD");
    for (size_t i = 0; i < COUNT_OF(QUANTILES); i++) {
        text_printf(out, "%-*s", NAME_WIDTH, QUANTILES[i][0]);
        add_value(out, snug_result_number(json_object_get(candidate, "kld"), QUANTILES[i][1]), false, 12);
        add_value(out, snug_result_number(json_object_get(candidate, "dp"), QUANTILES[i][1]), true, 12);
        text_printf(out, "\n");
    }
}

static void add_heading(text *out, const char *title) {
    text_printf(out, "\n%-*s%12s%12s%12s\n", NAME_WIDTH, title, "positions", "same top", "mean KLD");
}

static void add_band(text *out, const char *name, const json_t *band) {
    text_add_printable(out, name, NAME_WIDTH);
    text_printf(out, "%12.0f", snug_result_number(band, "positions"));
    add_value(out, snug_result_number(band, "top1"), true, 12);
    add_value(out, snug_result_number(band, "kld.mean"), false, 12);
    add_interval(out, result_get(band, "kld.ci95"), false);
    if (result_get(band, "resampling.note"))
        text_printf(out, "  too few %ss",
                    snug_result_number(band, "resampling.block_tokens") > 0 ? "block" : "document");
    text_printf(out, "\n");
}

static void add_bands(text *out, const char *title, const json_t *bands, const char *low, const char *high) {
    add_heading(out, title);
    for (size_t i = 0; i < json_array_size(bands); i++) {
        const json_t *band = json_array_get(bands, i);
        char name[64];
        snprintf(name, sizeof name, "%g to %g", snug_result_number(band, low), snug_result_number(band, high));
        add_band(out, name, band);
    }
}

static void add_row_id(text *out, const char *id) {
    text_printf(out, "  row ");
    if (id && id[row_id_length(id)])
        text_add(out, id, row_id_length(id));
    else
        text_add_printable(out, id, 0);
}

static void add_worst(text *out, const json_t *worst) {
    if (json_array_size(worst) > 0)
        text_printf(out, "\nWorst positions: the text, with its next token in brackets\n");
    for (size_t i = 0; i < json_array_size(worst); i++) {
        const json_t *item = json_array_get(worst, i);
        add_value(out, snug_result_number(item, "kld"), false, 10);
        add_row_id(out, snug_result_string(item, "row"));
        text_printf(out, ", position %.0f", snug_result_number(item, "position"));
        text_add_field(out, ": reference \"", item, "reference_top", "\"");
        text_add_field(out, ", candidate \"", item, "candidate_top", "\"\n");
        text_add_field(out, "            ", item, "context", "");
        text_add_field(out, "[", item, "next", "]\n");
    }
}

static void add_candidate(text *out, const json_t *candidate) {
    text_add_field(out, "\n====== ", candidate, "path", "");
    text_add_field(out, ": ", candidate, "exposure", " ======\n");
    text_add_field(out, "Arithmetic  ", candidate, "arithmetic", "\n");
    verdict_add_confirmation(out, "", 0, result_get(candidate, "confirmed"));
    text_add_field(out, "Exposure    ", candidate, "exposure", "");
    text_add_field(out, ": ", candidate, "overlap.reason", "");
    if (!isnan(snug_result_number(candidate, "overlap.overlap")))
        text_printf(out, " (overlap %.1f%%)", 100 * snug_result_number(candidate, "overlap.overlap"));
    text_printf(out, "\n");
    if (snug_result_number(candidate, "kld.infinite") > 0)
        text_printf(out, "The KLD is infinite at %.0f positions, where the candidate rules out a possible token.\n",
                    snug_result_number(candidate, "kld.infinite"));
    add_lines(out, candidate, AGREEMENT, COUNT_OF(AGREEMENT));
    add_lines(out, candidate, PERPLEXITY, COUNT_OF(PERPLEXITY));
    add_quantiles(out, candidate);
    add_heading(out, "Domain");
    const char *name;
    json_t *domain;
    json_object_foreach(json_object_get(candidate, "by_domain"), name, domain) add_band(out, name, domain);
    add_bands(out, "Position in row", json_object_get(candidate, "by_position"), "first", "last");
    add_bands(out, "Reference's top p", json_object_get(candidate, "by_confidence"), "above", "up_to");
    add_worst(out, json_object_get(candidate, "worst"));
    text_add_grade(out, json_object_get(candidate, "grade"));
}

static void add_resampling(text *out, const json_t *resampling) {
    double count = snug_result_number(resampling, "count"), block = snug_result_number(resampling, "block_tokens");
    if (json_object_get(resampling, "note"))
        text_add_field(out, "Intervals   none: ", resampling, "note", "\n");
    else if (block > 0)
        text_printf(out, "Intervals   95%%, by resampling %.0f blocks of up to %.0f tokens\n", count, block);
    else
        text_printf(out, "Intervals   95%%, by resampling %.0f documents\n", count);
}

static void add_table(text *out, const json_t *candidates) {
    int width = NAME_WIDTH;
    for (size_t i = 0; i < json_array_size(candidates); i++) {
        const char *path = snug_result_string(json_array_get(candidates, i), "path");
        width = MAX(width, (int)MIN(MAX_NAME_WIDTH, path ? strlen(path) : 0));
    }
    text_printf(out, "\n%-*s%11s%8s  %-11s%-18s%10s%12s\n", width, "Candidate", "size", "bpw", "grade", "exposure",
                "same top", "mean KLD");
    for (size_t i = 0; i < json_array_size(candidates); i++) {
        const json_t *candidate = json_array_get(candidates, i);
        double bytes = snug_result_number(candidate, "bytes");
        text_add_printable(out, snug_result_string(candidate, "path"), width);
        if (bytes >= 0)
            text_printf(out, "%11s%8.3f  ", size_describe((uint64_t)bytes).text,
                        snug_result_number(candidate, "bits_per_weight"));
        else
            text_printf(out, "%11s%8s  ", "-", "-");
        text_add_printable(out, snug_result_string(candidate, "grade.word"), 11);
        text_add_printable(out, snug_result_string(candidate, "exposure"), 18);
        add_value(out, snug_result_number(candidate, "top1"), true, 10);
        add_value(out, snug_result_number(candidate, "kld.mean"), false, 12);
        add_interval(out, result_get(candidate, "kld.ci95"), false);
        text_printf(out, "\n");
    }
}

static const json_t *candidate_named_by(const json_t *candidates, const json_t *pair, const char *key) {
    return json_array_get(candidates, json_integer_value(json_object_get(pair, key)));
}

static void add_pairs(text *out, const json_t *pairs, const json_t *candidates) {
    if (json_array_size(pairs) > 0)
        text_printf(out, "\nPaired differences of mean KLD\n");
    for (size_t i = 0; i < json_array_size(pairs); i++) {
        const json_t *pair = json_array_get(pairs, i);
        text_add_field(out, "", candidate_named_by(candidates, pair, "first"), "path", " minus ");
        text_add_field(out, "", candidate_named_by(candidates, pair, "second"), "path", ": ");
        add_value(out, snug_result_number(pair, "kld.mean"), false, 0);
        add_interval(out, result_get(pair, "kld.ci95"), false);
        if (json_is_integer(json_object_get(pair, "winner")))
            text_add_field(out, "  ", candidate_named_by(candidates, pair, "winner"), "path", " wins\n");
        else
            text_printf(out, "  the data cannot tell\n");
    }
}

static void render(text *out, const json_t *result) {
    const json_t *candidates = json_object_get(result, "candidates");
    text_add_field(out, "Reference   ", result, "reference.path", "");
    text_add_field(out, " (", result, "reference.arithmetic", ")\n");
    baseline_add_warning(out, result);
    text_printf(out, "Scored      %.0f positions of %.0f rows, from position %.0f\n",
                snug_result_number(result, "positions"), snug_result_number(candidates, "0.rows"),
                snug_result_number(result, "settings.score_from"));
    text_add_field(out, "Panel       ", result, "panel.sha256", "\n");
    add_resampling(out, result_get(candidates, "0.resampling"));
    for (size_t i = 0; i < json_array_size(candidates); i++)
        add_candidate(out, json_array_get(candidates, i));
    add_table(out, candidates);
    add_pairs(out, json_object_get(result, "pairs"), candidates);
}

const text_renderer compare_text = render;
