/* What `compare --decisions` found: a row of a table for each file. */
#include "report/sections/sections.h"

#include "report/verdict.h"

/* Only the figures that the rows allow are there. */
static const struct {
    const char *title, *key;
} SHARES[] = {{"Accuracy", "accuracy"},
              {"Exact match", "exact_match"},
              {"Valid calls", "valid_calls"},
              {"Same calls", "same_calls"}};

static void add_share(report_page *page, const json_t *statistics, const char *key, const char *ending) {
    const char *mean = pool_format(&page->all->memory, "%s%s", key, ending);
    const char *interval = pool_format(&page->all->memory, "%s%s_ci95", key, ending);
    const json_t *ends = interval ? json_object_get(statistics, interval) : NULL;
    doc_cell(&page->doc, "%s (%s to %s)", figure_percent(snug_result_number(statistics, mean ? mean : "")).text,
             figure_percent(snug_result_number(ends, "0")).text, figure_percent(snug_result_number(ends, "1")).text);
}

static const char *name_of(report_page *page, const json_t *result, size_t index) {
    return collection_name(page->all, collection_candidate(result, index));
}

static void add_answers(report_page *page, const json_t *result) {
    document *doc = &page->doc;
    const json_t *candidates = json_object_get(result, "candidates");
    doc_table(doc, "File|Figure|>This file|>Reference|>Drop");
    for (size_t i = 0; i < json_array_size(candidates) * COUNT_OF(SHARES); i++) {
        size_t file = i / COUNT_OF(SHARES), share = i % COUNT_OF(SHARES);
        const json_t *statistics = json_object_get(json_array_get(candidates, file), "statistics");
        if (!json_object_get(statistics, SHARES[share].key))
            continue;
        doc_cell(doc, "%s", name_of(page, result, file));
        doc_cell(doc, "%s", SHARES[share].title);
        add_share(page, statistics, SHARES[share].key, "");
        add_share(page, statistics, SHARES[share].key, "_reference");
        add_share(page, statistics, SHARES[share].key, "_drop");
    }
    doc_table_end(doc);
    doc_note(doc, "In brackets are 95%% intervals.");
}

static void add_agreement(report_page *page, const json_t *result) {
    document *doc = &page->doc;
    const json_t *candidates = json_object_get(result, "candidates");
    doc_table(doc, "File|>Rows|>Decides as the reference|>Mean KLD|>Largest change in a probability");
    for (size_t i = 0; i < json_array_size(candidates); i++) {
        const json_t *statistics = json_object_get(json_array_get(candidates, i), "statistics");
        doc_cell(doc, "%s", name_of(page, result, i));
        doc_cell(doc, "%s", whole_at(statistics, "rows").text);
        doc_cell(doc, "%s", figure_percent(snug_result_number(statistics, "top1")).text);
        doc_cell(doc, "%s", figure_at(statistics, "kld.mean").text);
        doc_cell(doc, "%s", figure_at(statistics, "dp.abs_max").text);
    }
    doc_table_end(doc);
}

/* As after a NaN, where the figures cannot be trusted. */
static void add_failures(report_page *page, const char *name, const json_t *checks) {
    for (size_t i = 0; i < json_array_size(checks); i++) {
        const json_t *check = json_array_get(checks, i);
        if (!word_is(check, "status", "FAIL"))
            continue;
        text finding = {0};
        verdict_add_finding(&finding, check);
        page->doc.out.failed |= finding.failed;
        doc_paragraph(&page->doc, "%s fails the check %s: %s", name, word_at(check, "name"),
                      finding.bytes ? finding.bytes : "");
        text_free(&finding);
    }
}

void section_decisions(report_page *page) {
    size_t cursor = 0;
    for (const json_t *result; (result = collection_next(page->all, RESULT_DECISIONS, &cursor));) {
        const json_t *candidates = json_object_get(result, "candidates");
        doc_heading(&page->doc, 2, "Decisions, against %s",
                    collection_name(page->all, stored_input(result, "reference", NULL)));
        bool has_answers = false;
        for (size_t i = 0; i < json_array_size(candidates); i++) {
            add_failures(page, name_of(page, result, i), json_object_get(json_array_get(candidates, i), "checks"));
            has_answers |= result_get(json_array_get(candidates, i), "statistics.accuracy") != NULL;
        }
        if (has_answers)
            add_answers(page, result);
        add_agreement(page, result);
    }
}
