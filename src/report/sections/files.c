/* The files with their sizes and divergence, trial by trial. */
#include "report/sections/sections.h"

#include "base/file.h"

#include <string.h>

const char *trial_conditions(collection *all, const trial *scored) {
    const json_t *result = scored->result, *statistics = scored->items[0].statistics;
    const char *reference =
        result_kind_of(result) == RESULT_FIT ? word_at(result, "model.source") : word_at(result, "reference.path");
    const char *said =
        pool_format(&all->memory, "on %s positions of %s %ss, against %s%s", whole_at(statistics, "positions").text,
                    whole_at(statistics, "resampling.count").text,
                    word_is(statistics, "resampling.unit", "block") ? "block" : "document",
                    *file_last_name(reference) ? file_last_name(reference) : baseline_name(result),
                    baseline_is_quantized(result) ? " (quantized)" : "");
    return said ? said : "";
}

bool trial_deserves_charts(const collection *all, size_t index) {
    const trial *scored = all->trials[index];
    for (size_t earlier = 0; earlier < index; earlier++) {
        size_t shared = 0;
        for (size_t i = 0; i < scored->count; i++)
            shared += trial_find(all->trials[earlier], scored->items[i].file) != NULL;
        if (shared == scored->count && result_kind_of(scored->result) == RESULT_FIT)
            return false;
    }
    return true;
}

static void add_baseline_notes(document *doc, const trial *scored) {
    bool has_baselines = false;
    for (const measurement *item = scored->items; item < scored->items + scored->count; item++) {
        has_baselines |= *item->file->preset != 0;
        bool in_ik = result_get(item->statistics, "confirmed.runtime");
        if ((*item->file->preset || in_ik) && json_is_false(result_get(item->statistics, "confirmed.agrees")))
            doc_note(doc, "%s does not bear out the figures of %s.", in_ik ? "ik_llama.cpp" : "libllama",
                     item->file->name);
        if (result_get(item->statistics, "confirmed.unconfirmed"))
            doc_note(doc,
                     "The figures of %s are unconfirmed: they come from snug's replay, and ik_llama.cpp has not run "
                     "the file.",
                     item->file->name);
    }
    if (has_baselines)
        doc_note(doc, "The plain presets are what llama-quantize writes with an importance matrix from the same "
                      "calibration as snug's files. They are here only for comparison.");
}

static void add_table(document *doc, const trial *scored, bool numbered) {
    doc_table(doc, "File|>Size|>Mean KLD|>95% interval|>Same top token|>Bits per weight|Text");
    if (trial_has_grades(scored))
        doc_number_column(doc, "Grade");
    for (const measurement *item = scored->items; item < scored->items + scored->count; item++) {
        const json_t *statistics = item->statistics;
        doc_open_cell(doc);
        if (numbered)
            doc_markup(doc, "<span class=\"narrow\">%d </span>", (int)(item - scored->items) + 1);
        doc_swatch(doc, file_style(item->file));
        doc_words(doc, "%s", doc->markdown ? item->file->name : item->file->label);
        doc_cell(doc, "%s", figure_size(item->file->bytes).text);

        doc_cell(doc, "%s",
                 snug_result_number(statistics, "kld.infinite") > 0 ? "infinite"
                                                                    : figure_at(statistics, "kld.mean").text);
        doc_cell(doc, "%s", figure_interval(statistics, "kld.ci95").text);
        doc_cell(doc, "%s", figure_percent(snug_result_number(statistics, "top1")).text);
        doc_cell(doc, "%s", figure_of(item->file->bits_per_weight).text);
        doc_cell(doc, "%s", item->exposure);
        if (trial_has_grades(scored))
            doc_cell(doc, "%s", word_at(item->grade, "word"));
    }
    doc_table_end(doc);
}

static const collected_file *file_of_pair(const collection *all, const json_t *result, const json_t *pair,
                                          const char *key) {
    double index = snug_result_number(pair, key);
    return index >= 0 && index < (double)json_array_size(json_object_get(result, "candidates"))
               ? collection_find(all, collection_candidate(result, (size_t)index))
               : NULL;
}

static void add_pairs(report_page *page, const json_t *result) {
    document *doc = &page->doc;
    const json_t *pairs = json_object_get(result, "pairs");
    if (!json_array_size(pairs))
        return;
    bool is_long = json_array_size(pairs) > 6;
    if (is_long)
        doc_fold(doc, "Paired differences");
    doc_table(doc, "Paired difference|>Mean KLD|>95% interval|Closer");
    for (size_t i = 0; i < json_array_size(pairs); i++) {
        const json_t *pair = json_array_get(pairs, i);
        const collected_file *first = file_of_pair(page->all, result, pair, "first"),
                             *second = file_of_pair(page->all, result, pair, "second");
        const collected_file *winner = file_of_pair(page->all, result, pair, "winner");
        if (!first || !second)
            continue;
        doc_cell(doc, "%s minus %s", first->label, second->label);
        doc_cell(doc, "%s", figure_at(pair, "kld.mean").text);
        doc_cell(doc, "%s", figure_interval(pair, "kld.ci95").text);
        doc_cell(doc, "%s", winner ? winner->label : "the data cannot tell");
    }
    doc_table_end(doc);
    if (is_long)
        doc_fold_end(doc);
}

static void add_method(report_page *page, const trial *scored) {
    const json_t *result = scored->result, *statistics = scored->items[0].statistics;
    bool is_proof = result_kind_of(result) == RESULT_FIT, too_few = result_get(statistics, "resampling.note");
    const char *arithmetic = !is_proof ? word_at(result, "candidates.0.arithmetic")
                             : word_is(result, "settings.activations", "float")
                                 ? "float activations"
                                 : "8-bit activations, as in llama.cpp's CPU kernels";
    doc_note(&page->doc, "Measured %s. Arithmetic: %s. %s%s. Panel %.16s.", trial_conditions(page->all, scored),
             arithmetic, too_few ? "There are " : "Intervals come from resampling whole ",
             too_few                                           ? word_at(statistics, "resampling.note")
             : word_is(statistics, "resampling.unit", "block") ? "blocks"
                                                               : "documents",
             word_at(is_proof ? statistics : result, "panel.sha256"));
    if (baseline_is_quantized(result))
        doc_note(&page->doc, BASELINE_WARNING);
    /* Stored logits bring their own. */
    if (*word_at(result, "reference.arithmetic") && !word_is(result, "reference.arithmetic", arithmetic))
        doc_note(&page->doc, "The arithmetic of the reference: %s.", word_at(result, "reference.arithmetic"));
    for (const measurement *item = scored->items; item < scored->items + scored->count; item++)
        if (*word_at(item->statistics, "arithmetic") && !word_is(item->statistics, "arithmetic", arithmetic))
            doc_note(&page->doc, "The arithmetic of %s: %s.", item->file->name,
                     word_at(item->statistics, "arithmetic"));
}

static bool has_frontier(const trial *scored) {
    for (size_t i = 0; i < scored->count; i++)
        if (json_object_get(scored->items[i].file->fit, "frontier"))
            return true;
    return false;
}

static void add_trial(report_page *page, size_t index) {
    collection *all = page->all;
    const trial *scored = all->trials[index];
    bool drawn = trial_deserves_charts(all, index) && size_plot_has_points(scored);
    if (index > 0)
        doc_heading(&page->doc, 3, "%s",
                    result_kind_of(scored->result) == RESULT_FIT ? "As measured by fit" : "On other text or settings");
    if (drawn && !page->doc.markdown)
        size_plot(&page->doc, scored, false);
    add_table(&page->doc, scored, drawn);
    add_method(page, scored);
    add_baseline_notes(&page->doc, scored);
    if (drawn && has_frontier(scored) && (!page->doc.markdown || (index == 0 && page->plot_link)))
        doc_note(&page->doc,
                 "The dashed line is not measured: it is fit's prediction for the best file of each size, scaled by "
                 "a measured one. A file that also had to suit a machine or a recipe may lie above it.");
    size_t cursor = 0;
    for (const json_t *result; (result = collection_next(all, RESULT_COMPARE, &cursor));)
        if (collection_trial_of(all, result) == scored)
            add_pairs(page, result);
}

static const char *shared_baseline(const collection *all) {
    const char *first = baseline_name(all->trials[0]->result);
    for (size_t i = 1; i < all->trial_count; i++)
        if (strcmp(baseline_name(all->trials[i]->result), first) != 0)
            return "the reference";
    return first;
}

void section_files(report_page *page) {
    if (!page->all->trial_count)
        return;
    doc_heading(&page->doc, 2, "Size and fidelity");
    doc_paragraph(&page->doc,
                  "KLD is the KL divergence of a file's next-token probabilities from those of %s, in nats: 0 "
                  "is a perfect copy. Text is held-out if the file was not calibrated on it or on its like, and "
                  "unknown if the file does not say what calibrated it.",
                  shared_baseline(page->all));
    for (size_t i = 0; i < page->all->trial_count; i++)
        add_trial(page, i);
}
