#include "ledger/items.h"
#include "report/render.h"
#include "report/stored.h"

#include <stdio.h>
#include <string.h>

enum { LABEL_WIDTH = 34, SHOWN_SAMPLES = 8 };

static double mebibytes(const json_t *object, const char *path) {
    return snug_result_number(object, path) / (1 << 20);
}

static void add_line(text *out, const char *label, double size, const char *remark) {
    text_add(out, "  ", 2);
    text_add_printable(out, label, LABEL_WIDTH);
    text_printf(out, " %12.2f%s%s\n", size, *remark ? "  " : "", remark);
}

static const char *label_of(const char *name) {
    for (size_t i = 0; name && i < ITEM_COUNT; i++)
        if (strcmp(LEDGER_ITEMS[i].name, name) == 0)
            return LEDGER_ITEMS[i].label;
    return "";
}

/* False if the item is not one of libllama's buffers. */
static bool add_buffers(text *out, const json_t *device, const char *name) {
    size_t index = 0, count = 0;
    const json_t *buffer = NULL;
    json_array_foreach(json_object_get(device, "buffers"), index, buffer) {
        if (!word_is(buffer, "kind", name))
            continue;
        char label[128];
        snprintf(label, sizeof label, "%s (%s)", label_of(name), word_at(buffer, "name"));
        add_line(out, label, mebibytes(buffer, "bytes"),
                 json_is_true(json_object_get(buffer, "estimated")) ? "estimate" : "");
        count++;
    }
    return count;
}

static void add_item(text *out, const json_t *device, const char *name) {
    char key[48];
    snprintf(key, sizeof key, "%s_bytes", name);
    if (!add_buffers(out, device, name) && mebibytes(device, key) > 0)
        add_line(out, label_of(name), mebibytes(device, key), stored_is_estimated(device, key) ? "estimate" : "");
}

static void add_device(text *out, const json_t *device) {
    char title[160];
    snprintf(title, sizeof title, "%s: %s", word_at(device, "name"), word_at(device, "description"));
    text_add_printable(out, title, LABEL_WIDTH + 2);
    text_printf(out, " %12s\n", "MiB");
    for (size_t i = 0; i < ITEM_COUNT; i++)
        add_item(out, device, LEDGER_ITEMS[i].name);
    if (mebibytes(device, "idle_mapped_bytes") > 0)
        add_line(out, "mapped, but never read again", -mebibytes(device, "idle_mapped_bytes"),
                 "resident until RAM is short");
    add_line(out, "needed", mebibytes(device, "needed_bytes"), "");
    add_line(out, "available", mebibytes(device, "capacity_bytes"),
             json_is_true(json_object_get(device, "capacity_given")) ? "" : "in this machine");
    add_line(out, "left", mebibytes(device, "left_bytes"), mebibytes(device, "left_bytes") < 0 ? "does not fit" : "");
    text_add(out, "\n", 1);
}

static void add_context(text *out, const json_t *result) {
    text_printf(out, "Context: %.0f tokens, up to %.0f in each of %.0f slots. KV cache: %.0f bytes per token",
                snug_result_number(result, "context.length"), snug_result_number(result, "context.slot_length"),
                snug_result_number(result, "settings.parallel"),
                snug_result_number(result, "context.kv_bytes_per_token"));
    if (snug_result_number(result, "context.window_length") > 0)
        text_printf(out, ", and %.0f for each of %.0f cells of the sliding window",
                    snug_result_number(result, "context.window_bytes_per_token"),
                    snug_result_number(result, "context.window_length"));
    text_printf(out, ".\n");
}

static void add_resident(text *out, const json_t *resident) {
    text_printf(
        out,
        "\nResident: %.0f MiB once booted (%.1f s), %.0f after a prompt of %.0f tokens, %.0f at the peak; projected, "
        "with every buffer full, %.0f.\nOver time:",
        mebibytes(resident, "booted_bytes"), snug_result_number(resident, "boot_seconds"),
        mebibytes(resident, "settled_bytes"), snug_result_number(resident, "prompt_tokens"),
        mebibytes(resident, "peak_bytes"), mebibytes(resident, "projected_bytes"));
    const json_t *samples = json_object_get(resident, "samples");
    size_t count = json_array_size(samples), shown = MIN(count, SHOWN_SAMPLES);
    for (size_t i = 1; i <= shown; i++) {
        const json_t *sample = json_array_get(samples, i * count / shown - 1);
        text_printf(out, "%s %.0f at %.2f s", i > 1 ? "," : "", mebibytes(sample, "bytes"),
                    snug_result_number(sample, "seconds"));
    }
    text_add(out, "\n", 1);
}

static void add_measured(text *out, const json_t *measured) {
    text_printf(out, "\n%-*s %12s %12s %12s\n", LABEL_WIDTH + 2, "Buffer, in MiB", "projected", "measured",
                "difference");
    size_t index = 0;
    const json_t *row = NULL;
    json_array_foreach(json_object_get(measured, "buffers"), index, row) {
        char label[160];
        bool is_main = word_is(row, "of", "model");
        snprintf(label, sizeof label, "  %s%s%s (%s)", is_main ? "" : word_at(row, "of"), is_main ? "" : " ",
                 label_of(word_at(row, "kind")), word_at(row, "name"));
        text_add_printable(out, label, LABEL_WIDTH + 2);
        double projected = mebibytes(row, "projected_bytes"), found = mebibytes(row, "measured_bytes");
        text_printf(out, " %12.2f %12.2f %+12.2f%s\n", projected, found, found - projected,
                    json_is_true(json_object_get(row, "estimated")) ? "  estimate" : "");
    }
    if (json_is_true(json_object_get(measured, "agrees")))
        text_printf(out, "Every buffer that is not an estimate is within 1 MiB.\n");
    else
        text_printf(out, "They differ by up to %.2f MiB: the server had other flags, another file or another build.\n",
                    mebibytes(measured, "largest_difference_bytes"));
    if (json_object_get(measured, "resident"))
        add_resident(out, json_object_get(measured, "resident"));
}

static void add_remedies(text *out, const json_t *result) {
    const json_t *remedies = json_object_get(result, "remedies");
    const char *fit = json_string_value(json_object_get(result, "fit_command"));
    text_printf(out, "\nIt does not fit. %s\n",
                json_array_size(remedies) ? "It would with any one line of these:"
                                          : "No one change of flags is enough.");
    if (fit)
        text_add_between(out, "This makes a file that fits, and chooses the settings that you left open:\n  ", fit,
                         "\n");
    for (size_t i = 0; i < json_array_size(remedies); i++)
        text_add_field(out, "  ", json_array_get(remedies, i), "flags", "\n");
}

static void render(text *out, const json_t *result) {
    const json_t *devices = json_object_get(result, "devices");
    for (size_t i = 0; i < json_array_size(devices); i++)
        add_device(out, json_array_get(devices, i));
    add_context(out, result);
    text_add_each(out, "", json_object_get(result, "assumptions"), "\n");
    text_add_each(out, "", json_object_get(result, "notes"), "\n");
    if (json_object_get(result, "measured"))
        add_measured(out, json_object_get(result, "measured"));
    if (!json_is_true(json_object_get(result, "fits"))) {
        add_remedies(out, result);
        return;
    }
    text_add_field(out, "\nIt fits. Start it with:\n  ", result, "command", "\n");
}

const text_renderer ledger_text = render;
