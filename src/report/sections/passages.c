/* The text where a file strays furthest, each token shaded by its KLD. */
#include "report/sections/sections.h"

#include <math.h>
#include <string.h>

enum { SHOWN_PASSAGES = 5, SHADES = 6 };

/* The least KLD of each shade but the first. Fixed, so that passages and files can be compared. */
static const double SHADE_FROM[SHADES - 1] = {0.03, 0.1, 0.3, 1, 3};

static int shade_of(double kld) {
    int shade = 0;
    while (shade < SHADES - 1 && kld >= SHADE_FROM[shade])
        shade++;
    return shade;
}

static void add_token(document *doc, const json_t *token) {
    doc_markup(doc, "<span class=\"heat%d%s\" title=\"KLD %s\">", shade_of(snug_result_number(token, "kld")),
               json_is_true(json_object_get(token, "worst")) ? " worst" : "", figure_at(token, "kld").text);
    for (const char *at = word_at(token, "text"); *at;) {
        size_t length = strcspn(at, "\n\t");
        doc_words(doc, "%.*s%s", (int)length, at, at[length] == '\n' ? "↵" : at[length] ? "→" : "");
        at += length + (at[length] != '\0');
    }
    doc_markup(doc, "</span>");
}

static void add_passage(document *doc, const json_t *passage) {
    const json_t *tokens = json_object_get(passage, "tokens");
    doc_markup(doc, "<figure class=\"passage\"><blockquote dir=\"auto\">");
    for (size_t i = 0; i < json_array_size(tokens); i++)
        add_token(doc, json_array_get(tokens, i));
    doc_markup(doc, "</blockquote><figcaption class=\"note\">");
    doc_words(doc, "KLD %s at position %s of row %.*s (%s). ", figure_at(passage, "kld").text,
              whole_at(passage, "position").text, row_id_length(word_at(passage, "row")), word_at(passage, "row"),
              word_at(passage, "domain"));
    if (word_is(passage, "reference_top", word_at(passage, "candidate_top")))
        doc_words(doc, "Both expect “%s”.", word_at(passage, "reference_top"));
    else
        doc_words(doc, "The reference expects “%s”, and this file “%s”.", word_at(passage, "reference_top"),
                  word_at(passage, "candidate_top"));
    doc_markup(doc, "</figcaption></figure>\n");
}

/* Neighbouring positions would show the same words again. */
static bool repeats_earlier(const json_t *worst, size_t index) {
    const json_t *passage = json_array_get(worst, index);
    for (size_t i = 0; i < index; i++)
        if (word_is(json_array_get(worst, i), "row", word_at(passage, "row")) &&
            fabs(snug_result_number(json_array_get(worst, i), "position") - snug_result_number(passage, "position")) <
                24)
            return true;
    return false;
}

static void add_file(document *doc, const measurement *item, bool folded) {
    const json_t *worst = json_object_get(item->statistics, "worst");
    if (folded)
        doc_fold(doc, "%s", item->file->name);
    else
        doc_heading(doc, 3, "%s", item->file->name);
    for (size_t i = 0, shown = 0; shown < SHOWN_PASSAGES && i < MIN(json_array_size(worst), 100); i++) {
        if (!repeats_earlier(worst, i)) {
            add_passage(doc, json_array_get(worst, i));
            shown++;
        }
    }
    if (folded)
        doc_fold_end(doc);
}

static void add_introduction(document *doc) {
    doc_heading(doc, 2, "The worst passages");
    doc_paragraph(doc, "Each token is shaded by the KLD of the prediction made for its place. The worst has a frame.");
    doc_markup(doc, "<p class=\"scale\">");
    for (int shade = 1; shade < SHADES; shade++)
        doc_markup(doc, "<span class=\"heat%d\">≥ %g</span>", shade, SHADE_FROM[shade - 1]);
    doc_markup(doc, "</p>\n");
}

void section_passages(report_page *page) {
    const collection *all = page->all;
    size_t shown = 0;
    for (size_t i = 0; i < all->trial_count * all->file_count; i++) {
        const measurement *item = trial_find(all->trials[i / all->file_count], &all->files[i % all->file_count]);
        if (!item || !result_get(item->statistics, "worst.0.tokens"))
            continue;
        if (!shown)
            add_introduction(&page->doc);
        add_file(&page->doc, item, shown++ > 0);
    }
}
