/* Each file's grade in words, and its answers beside the reference's. */
#include "report/sections/sections.h"

#include "report/grade_text.h"

bool trial_has_grades(const trial *scored) {
    for (size_t i = 0; i < scored->count; i++)
        if (scored->items[i].grade)
            return true;
    return false;
}

static void add_answers(document *doc, const measurement *item, const char *reference) {
    const json_t *answers = result_get(item->grade, "answers");
    if (!json_array_size(answers))
        return;
    doc_fold(doc, "Answers of %s, beside those of %s", item->file->label, reference);
    doc_table(doc, "Prompt|Reference|This file");
    for (size_t i = 0; i < json_array_size(answers); i++) {
        const json_t *exchange = json_array_get(answers, i);
        doc_cell(doc, "%s", word_at(exchange, "prompt"));
        doc_cell(doc, "%s%s", word_at(exchange, "reference.text"), grade_ending_remark(exchange, "reference"));
        doc_cell(doc, "%s%s", word_at(exchange, "candidate.text"), grade_ending_remark(exchange, "candidate"));
    }
    doc_table_end(doc);
    doc_fold_end(doc);
}

static void add_reasons(document *doc, const measurement *item) {
    text reasons = {0};
    grade_add_reasons(&reasons, item->grade);
    doc->out.failed |= reasons.failed;
    doc_markup(doc, "<p>");
    doc_strong(doc, "%s is %s.", item->file->label, word_at(item->grade, "word"));
    doc_words(doc, " %s", reasons.failed ? "" : reasons.bytes);
    doc_end_paragraph(doc);
    text_free(&reasons);
}

void add_ruin_warnings(document *doc, const trial *scored) {
    for (const measurement *item = scored->items; item < scored->items + scored->count; item++)
        if ((item->file->ours || scored->count == 1) && measurement_is_ruined(item))
            add_reasons(doc, item);
}

/* A fit's baselines are there only for their figures. */
void section_grades(report_page *page) {
    const trial *scored = page->all->trial_count ? page->all->trials[0] : NULL;
    if (!scored || !trial_has_grades(scored))
        return;
    doc_heading(&page->doc, 2, "Grades and answers");
    for (const measurement *item = scored->items; item < scored->items + scored->count; item++) {
        if (!item->grade || *item->file->preset)
            continue;
        add_reasons(&page->doc, item);
        add_answers(&page->doc, item, baseline_name(scored->result));
    }
    doc_note(&page->doc,
             "The grades are excellent, good, degraded and ruined. They go by mean KLD, but a file that loops "
             "or fails to stop in most of its answers is ruined too. Answers are greedy, and come from the runtime's "
             "own kernels.");
}
