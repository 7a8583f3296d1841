/* The title, and the few figures that most readers came for. */
#include "report/sections/sections.h"

#include <math.h>

/* The first file that snug made, or else the only one. */
static const measurement *find_subject(const collection *all) {
    const trial *first = all->trial_count ? all->trials[0] : NULL;
    for (size_t i = 0; first && i < all->file_count; i++)
        if (all->files[i].ours && trial_find(first, &all->files[i]))
            return trial_find(first, &all->files[i]);
    return first && first->count == 1 ? first->items : NULL;
}

static const measurement *find_nearest_rival(const trial *scored, const measurement *subject) {
    const measurement *nearest = NULL;
    double least = INFINITY;
    for (const measurement *item = scored->items; item < scored->items + scored->count; item++) {
        double distance = fabs(item->file->bytes - subject->file->bytes);
        if (item != subject && !item->file->ours && distance < least &&
            snug_result_number(item->statistics, "kld.mean") > 0) {
            least = distance;
            nearest = item;
        }
    }
    return nearest;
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

void section_headline(report_page *page) {
    document *doc = &page->doc;
    doc_heading(doc, 1, "%s", page->all->title);
    const measurement *subject = find_subject(page->all);
    if (!subject)
        return;
    const collected_file *file = subject->file;
    const measurement *rival = find_nearest_rival(page->all->trials[0], subject);
    double kld = snug_result_number(subject->statistics, "kld.mean");
    doc_markup(doc, "<p class=\"lead\">");
    doc_words(doc, "%s (%s) diverges from %s by a mean KLD of %s", file->name, figure_size(file->bytes).text,
              baseline_name(page->all->trials[0]->result), figure_of(kld).text);
    if (rival)
        doc_words(doc, ": %.2f times that of %s (%s), the nearest other file in size",
                  kld / snug_result_number(rival->statistics, "kld.mean"), rival->file->name,
                  figure_size(rival->file->bytes).text);
    doc_words(doc, ".%s", file->fit ? " It holds only standard ggml types, so an unmodified llama.cpp runs it." : "");
    text_printf(&doc->out, "%s", doc->markdown ? "\n\n" : "</p>\n");
    if (!doc->markdown)
        add_tiles(page, subject);
}
