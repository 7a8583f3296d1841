/* Headings, paragraphs, tables and code, as HTML or as Markdown. Whatever goes through a format here is escaped whole,
 * so that a stranger's text stays text; only doc_markup writes markup. */
#pragma once

#include "base/text.h"

enum { DOCUMENT_MAX_COLUMNS = 160 };

typedef struct {
    text out;
    bool markdown;
    /* Of the open table. */
    bool is_number[DOCUMENT_MAX_COLUMNS];
    size_t columns, cells;
} document;

/* HTML or SVG as it stands, so never with a string from a result. It adds nothing to Markdown. */
void doc_markup(document *doc, const char *format, ...) PRINTF_LIKE(2);
/* Fit for an element or a quoted attribute. */
void doc_words(document *doc, const char *format, ...) PRINTF_LIKE(2);
/* Words between two pieces of markup. */
void doc_within(document *doc, const char *opening, const char *closing, const char *format, ...) PRINTF_LIKE(4);

void doc_heading(document *doc, int level, const char *format, ...) PRINTF_LIKE(3);
void doc_paragraph(document *doc, const char *format, ...) PRINTF_LIKE(2);
/* For a paragraph of several pieces, which began with doc_markup. */
void doc_end_paragraph(document *doc);
void doc_strong(document *doc, const char *format, ...) PRINTF_LIKE(2);
/* Only Markdown gets the link, since a page stands alone. `folder` must be fit for an address. */
void doc_link(document *doc, const char *folder, const char *file, const char *words);
/* A paragraph in small print. */
void doc_note(document *doc, const char *format, ...) PRINTF_LIKE(2);
/* Takes `code`, which keeps its lines. */
void doc_code(document *doc, const char *language, text *code);
/* PASS, FAIL or the like, in its colour. */
void doc_status(document *doc, const char *status);
/* What comes between these two is folded away under `summary`. */
void doc_fold(document *doc, const char *format, ...) PRINTF_LIKE(2);
void doc_fold_end(document *doc);

/* `titles` reads "File|>Size": a column of numbers starts with '>'. More columns may follow, then the cells by rows. */
void doc_table(document *doc, const char *titles);
void doc_number_column(document *doc, const char *title);
void doc_cell(document *doc, const char *format, ...) PRINTF_LIKE(2);
/* For a cell of several pieces, which follow. */
void doc_open_cell(document *doc);
void doc_table_end(document *doc);
/* Style sheets: colours for light and dark with the charts' rules, and the page's layout. */
extern const char STYLE_CHARTS[], STYLE_PAGE[];
