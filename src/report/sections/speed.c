/* Speed over depth, and the speed of a server. A server's address is never shown. */
#include "report/sections/sections.h"

#include "base/file.h"

#include <math.h>

enum { MAX_SIDES = 2 };

static const char *load_remark(const json_t *measured) {
    return word_is(measured, "load", "floor")   ? "busy: a floor"
           : word_is(measured, "load", "quiet") ? "quiet"
                                                : "unknown";
}

/* The second side of one file with other settings needs a colour of its own. */
static chart_style side_style(const collection *all, const json_t *result, size_t side) {
    const collected_file *file = collection_find(all, collection_side(result, side));
    bool repeats = side > 0 && file == collection_find(all, collection_side(result, 0));
    return !file     ? (chart_style){side == 0, 0}
           : repeats ? (chart_style){!file->ours, (int)all->file_count}
                     : file_style(file);
}

static void draw_rates(report_page *page, const json_t *result, const char *key, const char *title) {
    document *doc = &page->doc;
    const json_t *sides = json_object_get(result, "sides");
    chart plot = {doc, {.title = "tokens already in the context"}, {.title = title}, .height = 170};
    axis_include(&plot.x, 0);
    axis_include(&plot.y, 0);
    for (int drawing = 0; drawing < 2; drawing++) {
        if (drawing)
            chart_begin(&plot, title);
        for (size_t side = 0; side < MIN(json_array_size(sides), MAX_SIDES); side++) {
            const json_t *rows = json_object_get(json_array_get(sides, side), "rows");
            double before[2] = {NAN, NAN};
            for (size_t i = 0; i < json_array_size(rows); i++) {
                double point[2] = {snug_result_number(json_array_get(rows, i), "depth"),
                                   snug_result_number(json_array_get(rows, i), key)};
                if (!drawing) {
                    axis_include(&plot.x, point[0]);
                    axis_include(&plot.y, point[1]);
                    continue;
                }
                chart_line(&plot, side_style(page->all, result, side), "curve", before, point);
                if (json_array_size(rows) <= 32)
                    chart_mark(&plot, side_style(page->all, result, side), point[0], point[1], "tokens/s");
                before[0] = point[0];
                before[1] = point[1];
            }
        }
    }
    chart_end(&plot);
}

static void add_side_name(report_page *page, const json_t *result, size_t index) {
    document *doc = &page->doc;
    const json_t *side = json_array_get(json_object_get(result, "sides"), index),
                 *differences = json_object_get(result, "differences");
    doc_swatch(doc, side_style(page->all, result, index));
    doc_words(doc, "%s", collection_name(page->all, collection_side(result, index)));
    for (size_t i = 0; i < json_array_size(differences); i++) {
        const char *key = word_at(json_array_get(differences, i), "");
        const json_t *value = json_object_get(json_object_get(side, "settings"), key);
        if (json_is_string(value) || json_is_boolean(value))
            doc_words(doc, ", %s %s", key,
                      json_is_string(value) ? json_string_value(value)
                      : json_is_true(value) ? "on"
                                            : "off");
        else if (json_is_number(value))
            doc_words(doc, ", %s %g", key, json_number_value(value));
        for (size_t rule = 0; rule < json_array_size(value); rule++)
            doc_words(doc, ", -ot %s=%s", word_at(json_array_get(value, rule), "pattern"),
                      word_at(json_array_get(value, rule), "device"));
    }
}

static void add_depths(report_page *page, const json_t *result) {
    document *doc = &page->doc;
    const json_t *sides = json_object_get(result, "sides");
    doc_fold(doc, "Tokens per second at each depth");
    doc_table(doc, "File|>Depth|>Prefill|>Decode|Machine");
    for (size_t side = 0; side < MIN(json_array_size(sides), MAX_SIDES); side++) {
        const json_t *rows = json_object_get(json_array_get(sides, side), "rows");
        for (size_t i = 0; i < json_array_size(rows); i++) {
            const json_t *row = json_array_get(rows, i);
            doc_open_cell(doc);
            if (i == 0)
                add_side_name(page, result, side);
            doc_cell(doc, "%s", whole_at(row, "depth").text);
            doc_cell(doc, "%s", figure_at(row, "prefill_rate").text);
            doc_cell(doc, "%s", figure_at(row, "decode_rate").text);
            doc_cell(doc, "%s", load_remark(row));
        }
    }
    doc_table_end(doc);
    doc_fold_end(doc);
}

static void add_models(report_page *page, const json_t *result) {
    document *doc = &page->doc;
    const json_t *sides = json_object_get(result, "sides"), *ratio = json_object_get(result, "ratio");
    doc_heading(doc, 3, "Over depth");
    if (!doc->markdown) {
        doc_markup(doc, "<div class=\"pair\">");
        draw_rates(page, result, "prefill_rate", "prefill, tokens/s");
        draw_rates(page, result, "decode_rate", "decode, tokens/s");
        doc_markup(doc, "</div>\n");
    }
    doc_table(doc, "File|>Prefill, tokens/s|>Decode, tokens/s|>Threads|GPUs|Machine");
    for (size_t i = 0; i < MIN(json_array_size(sides), MAX_SIDES); i++) {
        const json_t *side = json_array_get(sides, i);
        doc_open_cell(doc);
        add_side_name(page, result, i);

        doc_cell(doc, "%s", figure_at(side, "prefill_rate").text);
        doc_cell(doc, "%s", figure_at(side, "decode_rate").text);
        doc_cell(doc, "%s", whole_at(side, "threads").text);
        doc_cell(doc, "%s", word_at(side, "devices"));
        doc_cell(doc, "%s", load_remark(side));
    }
    doc_table_end(doc);
    if (ratio)
        doc_paragraph(doc,
                      "Run in turns (%s), the second has %s times the first's rate of prefill (95%%: %s), and %s times "
                      "its rate of decode (%s).",
                      word_at(ratio, "order"), figure_at(ratio, "prefill.value").text,
                      figure_interval(ratio, "prefill.ci95").text, figure_at(ratio, "decode.value").text,
                      figure_interval(ratio, "decode.ci95").text);
    add_depths(page, result);
}

static void add_server(document *doc, const json_t *result) {
    const json_t *arms = json_object_get(result, "arms");
    const char *model = file_base_name(word_at(result, "server.model"));
    doc_heading(doc, 3, "A running server%s%s", *model ? ", with " : "", model);
    doc_table(doc, "Measure|>Streams|>Prompt tokens|>Tokens/s|>Range|Server");
    for (size_t i = 0; i < json_array_size(arms); i++) {
        const json_t *arm = json_array_get(arms, i);
        doc_cell(doc, "%s",
                 word_is(arm, "name", "depth")        ? "decode at depth"
                 : word_is(arm, "name", "concurrent") ? "decode, all streams together"
                                                      : word_at(arm, "name"));
        doc_cell(doc, "%s", whole_at(arm, "streams").text);
        doc_cell(doc, "%s", whole_at(arm, "prompt_tokens").text);
        doc_cell(doc, "%s", figure_at(arm, "rate").text);
        doc_cell(doc, "%s", figure_interval(arm, "rate_range").text);
        doc_cell(doc, "%s", load_remark(arm));
    }
    doc_table_end(doc);
    if (word_is(result, "verdict", "ERROR"))
        doc_paragraph(doc, "The server failed before the run was over; these are the measures that finished.");
}

void section_speed(report_page *page) {
    size_t cursor = 0, count = 0;
    for (const json_t *result; (result = collection_next(page->all, RESULT_BENCH, &cursor));) {
        if (!count++)
            doc_heading(&page->doc, 2, "Speed");
        if (word_is(result, "kind", "server"))
            add_server(&page->doc, result);
        else
            add_models(page, result);
        doc_notes(&page->doc, json_object_get(result, "notes"));
    }
}
