/* What a mean hides: the tail of the KLD, and its domains. */
#include "report/sections/sections.h"

#include <math.h>

enum { FILES_IN_A_TABLE = 6, MAX_DRAWN_DOMAINS = 16, DOMAIN_TITLE_HEIGHT = 24, DOMAIN_LINE_HEIGHT = 10 };

/* `nines` is -log10(1 - quantile). */
static const struct {
    const char *key;
    double nines;
} QUANTILES[] = {{"kld.median", 0.301}, {"kld.p75", 0.602}, {"kld.p90", 1},
                 {"kld.p95", 1.301},    {"kld.p99", 2},     {"kld.p99_9", 3}};

static void draw_tail(document *doc, const trial *scored) {
    static const char *const LABELS[] = {"50%", "90%", "99%", "99.9%"};
    chart plot = {doc,
                  {"share of positions at or below", .tick_count = 4, .ticks = {0.301, 1, 2, 3}, .tick_labels = LABELS},
                  {"KLD, log scale", .logarithmic = true},
                  .height = 220};
    for (size_t k = 0; k < COUNT_OF(QUANTILES); k++) {
        axis_include(&plot.x, QUANTILES[k].nines);
        for (size_t i = 0; i < scored->count; i++)
            axis_include(&plot.y, snug_result_number(scored->items[i].statistics, QUANTILES[k].key));
    }
    if (!plot.y.has_values)
        return;
    chart_begin(&plot, "Quantiles of the KLD of each file");
    for (const measurement *item = scored->items; item < scored->items + scored->count; item++) {
        double before[2] = {NAN, NAN};
        for (size_t k = 0; k < COUNT_OF(QUANTILES); k++) {
            double point[2] = {QUANTILES[k].nines, snug_result_number(item->statistics, QUANTILES[k].key)};
            chart_line(&plot, file_style(item->file), "curve", before, point);
            chart_mark(&plot, file_style(item->file), point[0], point[1], item->file->name);
            before[0] = point[0];
            before[1] = point[1];
        }
    }
    chart_end(&plot);
}

static void add_tail_table(document *doc, const trial *scored) {
    static const char *const KEYS[] = {"kld.median", "kld.p90", "kld.p99", "kld.p99_9", "kld.max"};
    doc_table(doc, "File|>Median KLD|>90%|>99%|>99.9%|>Worst");
    for (const measurement *item = scored->items; item < scored->items + scored->count; item++) {
        doc_open_cell(doc);
        doc_swatch(doc, file_style(item->file));
        doc_words(doc, "%s", item->file->label);
        for (size_t k = 0; k < COUNT_OF(KEYS); k++)
            doc_cell(doc, "%s", figure_at(item->statistics, KEYS[k]).text);
    }
    doc_table_end(doc);
}

static const json_t *domain_of(const measurement *item, const char *name) {
    return json_object_get(json_object_get(item->statistics, "by_domain"), name);
}

/* The vertical axis counts pixels down from the top. */
static void draw_domains(document *doc, const trial *scored, json_t *domains) {
    int band = DOMAIN_TITLE_HEIGHT + DOMAIN_LINE_HEIGHT * (int)scored->count, top = 0;
    chart plot = {
        doc, {"mean KLD, log scale", .logarithmic = true}, .height = band * (int)json_object_size(domains) + 4};
    axis_include(&plot.y, 0);
    axis_include(&plot.y, -plot.height);
    const char *name = NULL;
    json_t *unused = NULL;
    static const char *const EXTENTS[] = {"kld.mean", "kld.ci95.0", "kld.ci95.1"};
    json_object_foreach(domains, name, unused) {
        for (size_t i = 0; i < scored->count * COUNT_OF(EXTENTS); i++)
            axis_include(&plot.x, snug_result_number(domain_of(&scored->items[i / COUNT_OF(EXTENTS)], name),
                                                     EXTENTS[i % COUNT_OF(EXTENTS)]));
    }
    if (!plot.x.has_values)
        return;
    chart_begin(&plot, "Mean KLD of each file in each domain");
    json_object_foreach(domains, name, unused) {
        doc_markup(doc, "<line class=\"grid\" x2=\"100%%\" y1=\"%d\" y2=\"%d\"/><text class=\"label\" y=\"%d\">", top,
                   top, top + 15);
        doc_within(doc, "", "</text>\n", "%s", name);
        for (size_t i = 0; i < scored->count; i++) {
            const json_t *domain = domain_of(&scored->items[i], name);
            chart_style style = file_style(scored->items[i].file);
            double y = -(top + DOMAIN_TITLE_HEIGHT + DOMAIN_LINE_HEIGHT * (double)i);
            chart_line(&plot, style, "interval", (double[]){snug_result_number(domain, "kld.ci95.0"), y},
                       (double[]){snug_result_number(domain, "kld.ci95.1"), y});
            chart_mark(&plot, style, snug_result_number(domain, "kld.mean"), y, scored->items[i].file->name);
        }
        top += band;
    }
    chart_end(&plot);
}

/* True if some domain has no interval. */
static bool add_domain_table(document *doc, json_t *domains, const measurement *items, size_t count) {
    doc_table(doc, "Domain|>Positions");
    for (size_t i = 0; i < count; i++)
        doc_number_column(doc, items[i].file->label);
    const char *name = NULL;
    json_t *domain = NULL;
    bool lacks_interval = false;
    json_object_foreach(domains, name, domain) {
        doc_cell(doc, "%s", name);
        doc_cell(doc, "%s", whole_at(domain, "positions").text);
        for (size_t i = 0; i < count; i++)
            doc_cell(doc, "%s", figure_at(domain_of(&items[i], name), "kld.mean").text);
        lacks_interval |= !json_is_array(result_get(domain, "kld.ci95"));
    }
    doc_table_end(doc);
    return lacks_interval;
}

static void add_domains(document *doc, const trial *scored) {
    json_t *domains = json_object_get(scored->items[0].statistics, "by_domain");
    if (json_object_size(domains) < 2)
        return;
    doc_heading(doc, 3, "Mean KLD by domain");
    if (!doc->markdown && json_object_size(domains) <= MAX_DRAWN_DOMAINS)
        draw_domains(doc, scored, domains);
    bool lacks_interval = false;
    for (size_t first = 0; first < scored->count; first += FILES_IN_A_TABLE)
        lacks_interval |=
            add_domain_table(doc, domains, scored->items + first, MIN(FILES_IN_A_TABLE, scored->count - first));
    if (lacks_interval && !doc->markdown)
        doc_note(doc, "Bars are 95%% intervals; a domain with too few documents has none.");
}

void section_tails(report_page *page) {
    document *doc = &page->doc;
    for (size_t i = 0; i < page->all->trial_count; i++) {
        const trial *scored = page->all->trials[i];
        if (!trial_deserves_charts(page->all, i))
            continue;
        doc_heading(doc, 2, "The tail%s", i ? ", on other text or settings" : "");
        doc_paragraph(doc, "Most positions barely move, and a few move far. Measured %s.",
                      trial_conditions(page->all, scored));
        if (doc->markdown)
            doc_fold(doc, "Quantiles and domains");
        else
            draw_tail(doc, scored);
        add_tail_table(doc, scored);
        add_domains(doc, scored);
        if (doc->markdown)
            doc_fold_end(doc);
    }
}
