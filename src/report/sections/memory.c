/* The ledger: the command that serves a file, and the memory that it takes. */
#include "report/sections/sections.h"

#include "base/file.h"
#include "ledger/items.h"
#include "report/arguments.h"

#include <math.h>
#include <stdio.h>

enum { BAR_COLOURS = 8 };

static double item_bytes(const json_t *device, size_t item, bool *estimated) {
    char key[48];
    snprintf(key, sizeof key, "%s_bytes", LEDGER_ITEMS[item].name);
    *estimated = stored_is_estimated(device, key);
    return snug_result_number(device, key);
}

static void add_colour(document *doc, size_t item, int shown) {
    if (item == ITEM_MARGIN)
        doc_markup(doc, " class=\"margin\"");
    else
        doc_markup(doc, " class=\"%s%d\"", shown % 2 ? "other" : "ours", shown % BAR_COLOURS / 2);
}

static void draw_bar(document *doc, const json_t *device) {
    double capacity = snug_result_number(device, "capacity_bytes"), total = 0;
    bool estimated = false;
    for (size_t item = 0; item < ITEM_COUNT; item++)
        total += fmax(0, item_bytes(device, item, &estimated));
    double whole = fmax(total, capacity);
    if (!(whole > 0 && whole < 1e30))
        return;
    doc_markup(doc, "<div class=\"bar\" aria-hidden=\"true\">");
    int shown = 0;
    for (size_t item = 0; item < ITEM_COUNT; item++) {
        double bytes = item_bytes(device, item, &estimated);
        if (!(bytes > 0))
            continue;
        doc_markup(doc, "<i");
        add_colour(doc, item, shown++);
        doc_markup(doc, " style=\"width:%.2f%%\"></i>", 100 * bytes / whole);
    }
    doc_markup(doc, "</div>\n");
}

static void add_row(document *doc, const char *label, double bytes, const char *remark) {
    doc_words(doc, "%s", label);
    if (fabs(bytes) < 1e18)
        doc_cell(doc, "%.1f", bytes / (1 << 20));
    else
        doc_cell(doc, "–");
    doc_cell(doc, "%s", remark);
}

static void add_device(document *doc, const json_t *device) {
    static const char *const SUMS[][2] = {
        {"needed", "needed_bytes"}, {"available", "capacity_bytes"}, {"left", "left_bytes"}};
    doc_heading(doc, 4, "%s: %s", word_at(device, "name"), word_at(device, "description"));
    draw_bar(doc, device);
    doc_table(doc, "Item|>MiB| ");
    int shown = 0;
    for (size_t item = 0; item < ITEM_COUNT; item++) {
        bool estimated = false;
        double bytes = item_bytes(device, item, &estimated);
        if (!(bytes > 0))
            continue;
        doc_open_cell(doc);
        doc_markup(doc, "<i");
        add_colour(doc, item, shown++);
        doc_markup(doc, "></i>");
        add_row(doc, LEDGER_ITEMS[item].label, bytes, estimated ? "estimate" : "");
    }
    if (snug_result_number(device, "idle_mapped_bytes") > 0) {
        doc_open_cell(doc);
        add_row(doc, "mapped, but never read again", -snug_result_number(device, "idle_mapped_bytes"), "");
    }
    for (size_t i = 0; i < COUNT_OF(SUMS); i++) {
        double bytes = snug_result_number(device, SUMS[i][1]);
        doc_open_cell(doc);
        doc_markup(doc, "<span class=\"sum\"></span>");
        add_row(doc, SUMS[i][0], bytes, bytes < 0 ? "does not fit" : "");
    }
    doc_table_end(doc);
}

static void add_measured(document *doc, const json_t *measured) {
    if (json_is_true(json_object_get(measured, "agrees")))
        doc_note(doc, "In a real llama-server, every buffer that is not an estimate was within 1 MiB of this.");
    else if (measured)
        doc_note(doc, "A real llama-server differed from this by up to %s.",
                 figure_size(snug_result_number(measured, "largest_difference_bytes")).text);
    if (result_get(measured, "resident.peak_bytes"))
        doc_note(doc, "Its resident memory peaked at %s MiB, with a prompt of %s tokens.",
                 figure_whole(snug_result_number(measured, "resident.peak_bytes") / (1 << 20)).text,
                 whole_at(measured, "resident.prompt_tokens").text);
}

static void add_ledger(document *doc, const json_t *ledger, const char *model_path) {
    const json_t *devices = json_object_get(ledger, "devices"), *remedies = json_object_get(ledger, "remedies");
    bool fits = json_is_true(json_object_get(ledger, "fits"));
    doc_heading(doc, 3, "%s with a context of %s tokens", file_base_name(model_path),
                whole_at(ledger, "context.length").text);
    text code = {0};
    if (fits) {
        text_add_serving_command(&code, ledger, model_path);
        doc_code(doc, "sh", &code);
    } else {
        doc_paragraph(doc, "It does not fit this machine.%s",
                      json_array_size(remedies) ? " It would with any one line of these:" : "");
        for (size_t i = 0; i < json_array_size(remedies); i++)
            text_printf(&code, "%s\n", word_at(json_array_get(remedies, i), "flags"));
        if (json_array_size(remedies))
            doc_code(doc, "", &code);
    }
    for (size_t i = 0; i < json_array_size(devices); i++)
        add_device(doc, json_array_get(devices, i));
    add_measured(doc, json_object_get(ledger, "measured"));
    doc_notes(doc, json_object_get(ledger, "assumptions"));
    doc_notes(doc, json_object_get(ledger, "notes"));
}

void section_memory(report_page *page) {
    bool begun = false;
    for (size_t i = 0; i < json_array_size(page->all->results); i++) {
        const json_t *result = json_array_get(page->all->results, i);
        bool is_fit = result_kind_of(result) == RESULT_FIT && json_object_get(result, "ledger");
        if (!is_fit && result_kind_of(result) != RESULT_LEDGER)
            continue;
        if (!begun)
            doc_heading(&page->doc, 2, "Serving");
        begun = true;
        add_ledger(&page->doc, is_fit ? json_object_get(result, "ledger") : result,
                   word_at(result, is_fit ? "output.path" : "inputs.0.path"));
    }
    add_running_commands(page, !begun);
}
