/* Verdicts by a rule: of gate, of fit --rule, and of bisect. */
#include "report/sections/sections.h"

#include "report/verdict.h"

static void add_checks(document *doc, const json_t *checks) {
    if (!json_array_size(checks))
        return;
    doc_table(doc, "Status|Check|Finding");
    for (size_t i = 0; i < json_array_size(checks); i++) {
        const json_t *check = json_array_get(checks, i);
        doc_open_cell(doc);
        doc_status(doc, word_at(check, "status"));
        doc_cell(doc, "%s", word_at(check, "name"));
        text finding = {0};
        verdict_add_finding(&finding, check);
        doc->out.failed |= finding.failed;
        doc_cell(doc, "%s", finding.bytes ? finding.bytes : "");
        text_free(&finding);
    }
    doc_table_end(doc);
}

static void add_red_arms(document *doc, const json_t *arms) {
    if (!json_array_size(arms))
        return;
    doc_table(doc, "Deliberate damage|Caught by the rule");
    for (size_t i = 0; i < json_array_size(arms); i++) {
        const json_t *arm = json_array_get(arms, i), *red = json_object_get(arm, "red");
        doc_cell(doc, "%s", word_at(arm, "name"));
        doc_cell(doc, "%s%s",
                 json_is_true(red)    ? "yes"
                 : json_is_false(red) ? "no"
                                      : "not run: ",
                 json_is_boolean(red) ? "" : word_at(arm, "note"));
    }
    doc_table_end(doc);
}

static void add_judgement(document *doc, const char *name, const char *remark, const json_t *result,
                          const json_t *judged) {
    if (!judged)
        return;
    doc_heading(doc, 3, "%s: %s%s", word_at(judged, "verdict"), name, remark);
    doc_note(doc, "Rule: %s. What it demands has the hash %s.", word_at(result, "rule.name"),
             word_at(result, "rule.sha256"));
    if (baseline_is_quantized(result))
        doc_note(doc, BASELINE_WARNING);
    add_checks(doc, json_object_get(judged, "checks"));
    if (json_array_size(result_get(judged, "unseen.checks")))
        doc_paragraph(doc,
                      "On the %s rows that played no part in making the file:", whole_at(judged, "unseen.rows").text);
    add_checks(doc, result_get(judged, "unseen.checks"));
    add_red_arms(doc, json_object_get(judged, "red_arms"));
}

static void add_search(document *doc, const json_t *result) {
    const json_t *table = json_object_get(result, "table");
    if (json_object_get(result, "chosen"))
        doc_paragraph(doc, "The repair is %s, which restores %s of the blocks' weights.",
                      word_at(result, "chosen.name"),
                      figure_percent(snug_result_number(result, "chosen.restored_share")).text);
    doc_fold(doc, "The search for a repair: %s in %zu trials", word_at(result, "error"), json_array_size(table));
    doc_table(doc, "Stage|Configuration|>Mean|>Worst|>Restored|>Size|Meets the target");
    for (size_t i = 0; i < json_array_size(table); i++) {
        const json_t *tried = json_array_get(table, i);
        doc_cell(doc, "%s", word_at(tried, "stage"));
        doc_cell(doc, "%s", word_at(tried, "name"));
        doc_cell(doc, "%s", figure_at(tried, "mean").text);
        doc_cell(doc, "%s", figure_at(tried, "worst").text);
        doc_cell(doc, "%s", figure_percent(snug_result_number(tried, "restored_share")).text);
        doc_cell(doc, "%s", figure_size(snug_result_number(tried, "bytes")).text);
        doc_cell(doc, "%s%s", json_is_true(json_object_get(tried, "meets_target")) ? "yes" : "no",
                 json_is_false(json_object_get(tried, "within_cap")) ? " (over the cap)" : "");
    }
    doc_table_end(doc);
    doc_fold_end(doc);
}

static void add_bisection(report_page *page, const json_t *result) {
    document *doc = &page->doc;
    const json_t *input = stored_input(result, "candidate", NULL), *output = json_object_get(result, "output");
    const char *repair = output ? collection_name(page->all, output) : "the best repair";
    add_judgement(doc, input ? collection_name(page->all, input) : "the candidate", ", before repair", result,
                  json_object_get(result, "before"));
    add_judgement(doc, repair, ", on the rows that chose it", result, json_object_get(result, "all_rows"));
    add_judgement(doc, repair, ", on held-out rows", result, json_object_get(result, "held_out"));
    doc_paragraph(doc, "The search ended in %s.", word_at(result, "verdict"));
    add_search(doc, result);
}

void section_verdicts(report_page *page) {
    const collection *all = page->all;
    bool begun = false;
    for (size_t i = 0; i < json_array_size(all->results); i++) {
        const json_t *result = json_array_get(all->results, i);
        result_kind kind = result_kind_of(result);
        if (kind != RESULT_GATE && kind != RESULT_BISECT && (kind != RESULT_FIT || !json_object_get(result, "checks")))
            continue;
        if (!begun)
            doc_heading(&page->doc, 2, "Verdict");
        begun = true;
        if (kind == RESULT_BISECT)
            add_bisection(page, result);
        else if (kind == RESULT_GATE)
            add_judgement(&page->doc, collection_name(all, stored_input(result, "candidate", NULL)), "", result,
                          result);
        else
            add_judgement(&page->doc, collection_name(all, json_object_get(result, "output")),
                          ", on rows that fit's search never saw", result, result);
    }
}
