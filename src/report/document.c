#include "report/document.h"

#include <ctype.h>
#include <curl/curl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void add_html(text *out, const char *plain) {
    static const char *const ENTITIES[128] = {
        ['&'] = "&amp;", ['<'] = "&lt;", ['>'] = "&gt;", ['"'] = "&quot;", ['\''] = "&#39;"};
    for (const char *at = plain; *at; at++) {
        const char *entity = (unsigned char)*at < 128 ? ENTITIES[(unsigned char)*at] : NULL;
        /* XML forbids U+FFFE and U+FFFF. */
        if (strncmp(at, "\xef\xbf", 2) == 0 && (unsigned char)at[2] >= 0xbe) {
            entity = "&#xfffd;";
            at += 2;
        }
        text_add(out, entity ? entity : at, entity ? strlen(entity) : 1);
    }
}

/* Only what could be read as markup, so that the source stays readable. */
static bool needs_backslash(const char *plain, const char *at) {
    bool within_word = at > plain && isalnum((unsigned char)at[-1]) && isalnum((unsigned char)at[1]);
    return strchr("\\`*[]<>|&~$#{", *at) || (*at == '_' && !within_word) || (*at == ':' && at[1] && at[1] != ' ') ||
           (*at == '.' && at - plain >= 3 && strncasecmp(at - 3, "www", 3) == 0);
}

static void add_markdown(text *out, const char *plain) {
    for (const char *at = plain; *at; at++) {
        bool starts_line = out->length == 0 || out->bytes[out->length - 1] == '\n';
        if (starts_line && (unsigned char)*at < 128 && !isalpha((unsigned char)*at))
            text_printf(out, "&#%d;", *at);
        else
            text_printf(out, "%s%c", needs_backslash(plain, at) ? "\\" : "", *at);
    }
}

static void add_escaped(document *doc, const char *string) {
    text plain = {0};
    text_add_printable(&plain, string, 0);
    doc->out.failed |= plain.failed;
    if (!plain.failed)
        (doc->markdown ? add_markdown : add_html)(&doc->out, plain.bytes);
    text_free(&plain);
}

static void add_either(document *doc, const char *html, const char *markdown) {
    text_printf(&doc->out, "%s", doc->markdown ? markdown : html);
}

__attribute__((format(printf, 3, 0))) static void add_formatted(document *doc, bool escaped, const char *format,
                                                                va_list arguments) {
    char *string = NULL;
    if (vasprintf(&string, format, arguments) < 0) {
        doc->out.failed = true;
        return;
    }
    if (escaped)
        add_escaped(doc, string);
    else
        add_either(doc, string, "");
    free(string);
}

#define ADD_FORMATTED(doc, escaped, format)                                                                            \
    do {                                                                                                               \
        va_list arguments;                                                                                             \
        va_start(arguments, format);                                                                                   \
        add_formatted(doc, escaped, format, arguments);                                                                \
        va_end(arguments);                                                                                             \
    } while (0)

void doc_markup(document *doc, const char *format, ...) {
    ADD_FORMATTED(doc, false, format);
}

void doc_words(document *doc, const char *format, ...) {
    ADD_FORMATTED(doc, true, format);
}

void doc_within(document *doc, const char *opening, const char *closing, const char *format, ...) {
    add_either(doc, opening, "");
    ADD_FORMATTED(doc, true, format);
    add_either(doc, closing, "");
}

void doc_heading(document *doc, int level, const char *format, ...) {
    doc_markup(doc, "<h%d>", level);
    if (doc->markdown)
        text_printf(&doc->out, "%.*s ", level, "######");
    ADD_FORMATTED(doc, true, format);
    doc_markup(doc, "</h%d>", level);
    add_either(doc, "\n", "\n\n");
}

void doc_end_paragraph(document *doc) {
    add_either(doc, "</p>\n", "\n\n");
}

void doc_paragraph(document *doc, const char *format, ...) {
    doc_markup(doc, "<p>");
    ADD_FORMATTED(doc, true, format);
    doc_end_paragraph(doc);
}

void doc_strong(document *doc, const char *format, ...) {
    add_either(doc, "<strong>", "**");
    ADD_FORMATTED(doc, true, format);
    add_either(doc, "</strong>", "**");
}

void doc_link(document *doc, const char *folder, const char *file, const char *words) {
    add_either(doc, "", "[");
    add_escaped(doc, words);
    if (!doc->markdown)
        return;
    char *escaped = curl_easy_escape(NULL, file, 0);
    doc->out.failed |= !escaped;
    text_printf(&doc->out, "](%s%s)", folder, escaped ? escaped : "");
    curl_free(escaped);
}

void doc_note(document *doc, const char *format, ...) {
    doc_markup(doc, "<p class=\"note\">");
    ADD_FORMATTED(doc, true, format);
    doc_end_paragraph(doc);
}

/* Longer than any run of backticks in the code. */
static void add_fence(text *out, const char *code) {
    size_t length = 3;
    for (const char *at = code; (at = strchr(at, '`')); at += strspn(at, "`"))
        length = MAX(length, strspn(at, "`") + 1);
    for (size_t i = 0; i < length; i++)
        text_add(out, "`", 1);
}

void doc_code(document *doc, const char *language, text *code) {
    char *lines = text_finish(code), *rest = NULL;
    text fence = {0};
    add_fence(&fence, lines ? lines : "");
    if (!(doc->out.failed |= !lines || fence.failed)) {
        add_either(doc, "<pre>", fence.bytes);
        add_either(doc, "", language);
        for (char *line = strtok_r(lines, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest)) {
            text_add(&doc->out, "\n", 1);
            if (doc->markdown)
                text_add_printable(&doc->out, line, 0);
            else
                add_escaped(doc, line);
        }
        add_either(doc, "</pre>", "\n");
        add_either(doc, "", fence.bytes);
        add_either(doc, "\n", "\n\n");
    }
    text_free(&fence);
    free(lines);
}

void doc_status(document *doc, const char *status) {
    const char *tone = strcmp(status, "PASS") == 0 ? "good" : strcmp(status, "FAIL") == 0 ? "bad" : "unsure";
    doc_markup(doc, "<span class=\"status %s\">", tone);
    add_escaped(doc, status);
    doc_markup(doc, "</span>");
}

/* Within a block of HTML, Markdown's escapes mean nothing. */
void doc_fold(document *doc, const char *format, ...) {
    bool markdown = doc->markdown;
    doc->markdown = false;
    doc_markup(doc, "<details><summary>");
    ADD_FORMATTED(doc, true, format);
    doc_markup(doc, "</summary>\n\n");
    doc->markdown = markdown;
}

void doc_fold_end(document *doc) {
    text_printf(&doc->out, "</details>\n\n");
}

static void open_column(document *doc, bool is_number) {
    doc->out.failed |= doc->columns == DOCUMENT_MAX_COLUMNS;
    if (doc->columns < DOCUMENT_MAX_COLUMNS)
        doc->is_number[doc->columns++] = is_number;
    add_either(doc, is_number ? "<th class=\"n\">" : "<th>", doc->columns > 1 ? " | " : "| ");
}

void doc_table(document *doc, const char *titles) {
    doc->columns = doc->cells = 0;
    doc_markup(doc, "<div class=\"scroll\"><table><thead><tr>");
    for (const char *at = titles; *at; at += *at == '|') {
        open_column(doc, *at == '>');
        at += *at == '>';
        doc_words(doc, "%.*s", (int)strcspn(at, "|"), at);
        at += strcspn(at, "|");
    }
}

void doc_number_column(document *doc, const char *title) {
    open_column(doc, true);
    add_escaped(doc, title);
}

static void end_head(document *doc) {
    add_either(doc, "<tbody>", " |\n|");
    for (size_t i = 0; i < doc->columns; i++)
        add_either(doc, "", doc->is_number[i] ? "--:|" : "---|");
}

void doc_open_cell(document *doc) {
    size_t column = doc->cells % doc->columns;
    if (doc->cells == 0)
        end_head(doc);
    if (column == 0)
        add_either(doc, "\n<tr>", doc->cells ? " |\n|" : "\n|");
    add_either(doc, doc->is_number[column] ? "<td class=\"n\">" : "<td>", column ? " | " : " ");
    doc->cells++;
}

void doc_cell(document *doc, const char *format, ...) {
    doc_open_cell(doc);
    ADD_FORMATTED(doc, true, format);
}

void doc_table_end(document *doc) {
    if (doc->cells == 0)
        end_head(doc);
    add_either(doc, "</table></div>\n", doc->cells ? " |\n\n" : "\n\n");
}
