/* The title, and what the files achieve. */
#include "report/sections/sections.h"

#include "report/claims.h"

#include <math.h>

/* snug's own files in a trial. */
typedef struct {
    const measurement *smallest, *largest;
    size_t count;
    bool is_fitted;
    size_t needing_ik;
} file_set;

/* Where snug made none, the only file stands for the set. */
static file_set find_set(const trial *scored) {
    file_set set = {0};
    for (const measurement *item = scored->items; item < scored->items + scored->count; item++)
        if (item->file->ours || scored->count == 1)
            set = (file_set){set.count ? set.smallest : item, item, set.count + 1, set.is_fitted || item->file->fit,
                             set.needing_ik + (result_get(item->file->fit, "output.runtime") ||
                                               result_get(item->statistics, "confirmed.runtime"))};
    return set;
}

static void add_tile(document *doc, const char *title, const char *value, const char *remark, const char *detail) {
    doc_markup(doc, "<div><dt>%s</dt><dd>", title);
    doc_within(doc, "", "</dd><dd class=\"note\">", "%s", value);
    doc_within(doc, "", "</dd></div>\n", "%s %s", remark, detail);
}

static void add_tiles(report_page *page, const measurement *subject) {
    document *doc = &page->doc;
    const json_t *statistics = subject->statistics;
    bool has_interval = json_is_array(result_get(statistics, "kld.ci95"));
    doc_markup(doc, "<dl class=\"tiles\">\n");
    add_tile(doc, "Size", figure_size(subject->file->bytes).text, figure_of(subject->file->bits_per_weight).text,
             "bits per weight");
    add_tile(doc, "Mean KLD", figure_at(statistics, "kld.mean").text, has_interval ? "95%:" : "no interval",
             has_interval ? figure_interval(statistics, "kld.ci95").text : "");
    add_tile(doc, "Same top token", figure_percent(snug_result_number(statistics, "top1")).text,
             whole_at(statistics, "positions").text, "positions");
    if (subject->grade)
        add_tile(doc, "Grade", word_at(subject->grade, "word"), "", "");
    size_t cursor = 0;
    for (const json_t *gate; (gate = collection_next(page->all, RESULT_GATE, &cursor));) {
        if (collection_find(page->all, stored_input(gate, "candidate", NULL)) != subject->file)
            continue;
        doc_markup(doc, "<div><dt>Verdict</dt><dd>");
        doc_status(doc, word_at(gate, "verdict"));
        doc_within(doc, "</dd><dd class=\"note\">", "</dd></div>\n", "rule: %s", word_at(gate, "rule.name"));
    }
    doc_markup(doc, "</dl>\n");
}

static void add_saving(document *doc, saving best) {
    const collected_file *ours = best.ours->file, *rival = best.rival->file;
    doc_strong(doc, "%s's fidelity in %.0f%% fewer bytes.", *rival->preset ? rival->preset : rival->label,
               floor(100 * best.share));
    doc_words(doc, " %s has a mean KLD of %s in %s, where %s has %s in %s. ", ours->name,
              figure_of(measurement_kld(best.ours)).text, figure_size(ours->bytes).text,
              *rival->preset ? rival->preset : rival->name, figure_of(measurement_kld(best.rival)).text,
              figure_size(rival->bytes).text);
}

/* All pairs count, so that the best does not speak for the set. */
static void add_ratios(document *doc, kld_ratios ratios, bool opens) {
    double least = floor(100 * (1 - ratios.most)), most = floor(100 * (1 - ratios.least));
    void (*add)(document *, const char *, ...) = opens && least > 0 ? doc_strong : doc_words;
    static const char *const RIVALS[2][2] = {{"another file", "other files"}, {"a preset", "presets"}};
    const char *rivals = RIVALS[ratios.are_presets][ratios.pairs > 1];
    if (least > 0 && least == most)
        add(doc, "%.0f%% less KLD than %s of the same size.", most, rivals);
    else if (least > 0)
        add(doc, "%.0f%% to %.0f%% less KLD than %s of the same size.", least, most, rivals);
    else if (ratios.pairs > 1)
        add(doc, "The KLD is %.2f to %.2f times that of %s of the same size.", ratios.least, ratios.most, rivals);
    else
        add(doc, "The KLD is %.2f times that of %s of the same size.", ratios.most, rivals);
    doc_words(doc, " ");
}

static void add_extent(document *doc, file_set set, const char *reference) {
    if (set.count == 1)
        doc_words(doc, "%s (%s) diverges from %s by a mean KLD of %s.", set.largest->file->name,
                  figure_size(set.largest->file->bytes).text, reference, figure_of(measurement_kld(set.largest)).text);
    else
        doc_words(doc, "These %zu files take from %s to %s, and diverge from %s by a mean KLD of %s to %s.", set.count,
                  figure_size(set.smallest->file->bytes).text, figure_size(set.largest->file->bytes).text, reference,
                  figure_of(measurement_kld(set.smallest)).text, figure_of(measurement_kld(set.largest)).text);
    if (set.needing_ik) {
        doc_words(doc, " ");
        doc_strong(doc, "%s ik_llama.cpp: llama.cpp, Ollama and LM Studio do not load its types.",
                   set.count == 1                ? "It needs"
                   : set.needing_ik == set.count ? "They need"
                                                 : "Some need");
    } else if (set.is_fitted)
        doc_words(doc, " %s only standard ggml types, so an unmodified llama.cpp runs %s.",
                  set.count == 1 ? "It holds" : "They hold", set.count == 1 ? "it" : "them");
}

void section_headline(report_page *page) {
    document *doc = &page->doc;
    doc_heading(doc, 1, "%s", page->all->title);
    const trial *scored = page->all->trial_count ? page->all->trials[0] : NULL;
    file_set set = scored ? find_set(scored) : (file_set){0};
    if (!set.count)
        return;
    add_ruin_warnings(doc, scored);
    saving best = trial_saving(scored);
    kld_ratios ratios = trial_ratios(scored);
    if (best.ours || ratios.pairs) {
        doc_markup(doc, "<p class=\"lead\">");
        if (best.ours)
            add_saving(doc, best);
        if (ratios.pairs)
            add_ratios(doc, ratios, !best.ours);
        doc_end_paragraph(doc);
    }
    doc_markup(doc, "<p>");
    add_extent(doc, set, baseline_name(scored->result));
    doc_end_paragraph(doc);
    if (!doc->markdown && set.count == 1)
        add_tiles(page, set.largest);
    if (doc->markdown && page->plot_link)
        text_printf(&doc->out, "![File size against mean KLD](%s)\n\n", page->plot_link);
}
