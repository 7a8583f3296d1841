/* How both sides did on rows that have an answer. */
#include "report/verdict.h"

#include <stdio.h>

enum { SHOWN_ROWS = 3, SHOWN_BYTES = 100, CELL_WIDTH = 26 };

static void add_share(text *out, const json_t *statistics, const char *key, const char *ending, int width) {
    char path[64], cell[96];
    snprintf(path, sizeof path, "%s%s", key, ending);
    double share = snug_result_number(statistics, path);
    snprintf(path, sizeof path, "%s%s_ci95", key, ending);
    const json_t *ends = json_object_get(statistics, path);
    snprintf(cell, sizeof cell, "%.3f (%.3f to %.3f)", share, snug_result_number(ends, "0"),
             snug_result_number(ends, "1"));
    text_add_printable(out, cell, width);
}

static void add_reply(text *out, const char *whose, const json_t *row, const char *key, const char *stopped_key) {
    const char *whole = snug_result_string(row, key);
    char start[SHOWN_BYTES + 1];
    if (!whole)
        return;
    int length = snprintf(start, sizeof start, "%s", whole);
    for (int end = SHOWN_BYTES; length > SHOWN_BYTES && end && (whole[end] & 0xc0) == 0x80;)
        start[--end] = '\0';
    text_printf(out, "    %-11s", whose);
    text_add_between(out, "", start, length > SHOWN_BYTES ? "..." : "");
    text_printf(out, "%s\n", json_is_false(json_object_get(row, stopped_key)) ? " (does not stop)" : "");
}

static void add_wrong_row(text *out, const json_t *row) {
    text_add_field(out, "  ", row, "id", "");
    if (json_object_get(row, "option"))
        text_printf(out, ": option %.0f is right; the candidate takes %.0f, and the reference %.0f",
                    snug_result_number(row, "right_option"), snug_result_number(row, "option"),
                    snug_result_number(row, "reference_option"));
    text_printf(out, "\n");
    add_reply(out, "expected", row, "expected", "");
    add_reply(out, "candidate", row, "reply", "stopped");
    add_reply(out, "reference", row, "reference_reply", "reference_stopped");
}

void verdict_add_answers(text *out, const json_t *report) {
    static const char *const KEYS[] = {"accuracy", "exact_match", "valid_calls", "same_calls"};
    const json_t *statistics = json_object_get(report, "statistics"), *wrong = json_object_get(report, "wrong_rows");
    if (!json_object_get(statistics, "accuracy"))
        return;
    text_printf(out, "\n%-18s%-*s%-*s%s\n", "with 95% interval", CELL_WIDTH, "candidate", CELL_WIDTH, "reference",
                "drop");
    for (size_t i = 0; i < COUNT_OF(KEYS); i++) {
        if (!json_object_get(statistics, KEYS[i]))
            continue;
        text_printf(out, "  %-16s", KEYS[i]);
        add_share(out, statistics, KEYS[i], "", CELL_WIDTH);
        add_share(out, statistics, KEYS[i], "_reference", CELL_WIDTH);
        add_share(out, statistics, KEYS[i], "_drop", 0);
        text_printf(out, "\n");
    }
    text_printf(out, "%s", json_array_size(wrong) ? "\nwrong answers\n" : "");
    for (size_t i = 0; i < MIN(json_array_size(wrong), SHOWN_ROWS); i++)
        add_wrong_row(out, json_array_get(wrong, i));
}
