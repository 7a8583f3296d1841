/* The parts of a report. Each writes nothing where the results hold nothing for it. Markdown gets no charts. */
#pragma once

#include "report/baseline.h"
#include "report/chart.h"
#include "report/collection.h"
#include "report/figure.h"

typedef struct {
    document doc;
    collection *all;
    const char *plot_link; /* for a card: where the plot is, fit for a link; or NULL */
} report_page;

void section_headline(report_page *page);
void section_choice(report_page *page);
void section_files(report_page *page);
void section_grades(report_page *page);
void section_decisions(report_page *page);
void section_verdicts(report_page *page);
void section_tails(report_page *page);
void section_passages(report_page *page);
void section_maps(report_page *page);
void section_memory(report_page *page);
void section_speed(report_page *page);
void section_recipes(report_page *page);
void section_provenance(report_page *page);

/* For one of fit's files. With llama-server's command comes the heading, which a ledger would otherwise bring. */
void add_running_commands(report_page *page, bool with_llama_server);

/* Whether any of its files has one. */
bool trial_has_grades(const trial *scored);
/* A paragraph for each ruined file that the report offers. */
void add_ruin_warnings(document *doc, const trial *scored);

enum { SIZE_PLOT_HEIGHT = 340 };

/* Whether any of its files has a size and a KLD to draw. */
bool size_plot_has_points(const trial *scored);
void size_plot(document *doc, const trial *scored, bool alone);
/* "on 8,192 positions of 26 documents, against model.gguf" */
const char *trial_conditions(collection *all, const trial *scored);
/* False for a lone figure of a file that an earlier trial sets beside others. */
bool trial_deserves_charts(const collection *all, size_t index);

static inline chart_style file_style(const collected_file *file) {
    return (chart_style){file->ours, file->colour};
}

/* The interval that an array of two holds. */
static inline figure figure_interval(const json_t *object, const char *path) {
    const json_t *bounds = result_get(object, path);
    return figure_range(snug_result_number(bounds, "0"), snug_result_number(bounds, "1"));
}

static inline figure figure_at(const json_t *object, const char *path) {
    return figure_of(snug_result_number(object, path));
}

static inline figure whole_at(const json_t *object, const char *path) {
    return figure_whole(snug_result_number(object, path));
}

/* A note for each string of an array. */
static inline void doc_notes(document *doc, const json_t *sentences) {
    for (size_t i = 0; i < json_array_size(sentences); i++)
        doc_note(doc, "%s", word_at(json_array_get(sentences, i), ""));
}
