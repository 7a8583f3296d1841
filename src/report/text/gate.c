#include "report/verdict.h"

#include "report/baseline.h"

#include <math.h>
#include <string.h>

enum { SHOWN_ROWS = 5, SHOWN_NEAR_TIES = 20, NAME_WIDTH = 24, HASH_DIGITS = 64, SHOWN_DIGITS = 12 };

static void add_number(text *out, const json_t *object, const char *path) {
    double value = snug_result_number(object, path);
    if (isnan(value))
        text_printf(out, " %11s", "-");
    else
        text_printf(out, value == rint(value) ? " %11.0f" : " %11.4g", value);
}

typedef struct {
    const char *title, *path;
} column;

static void add_heading(text *out, const char *title, const column *columns) {
    text_printf(out, "\n%-*s", NAME_WIDTH + 2, title);
    for (; columns->title; columns++)
        text_printf(out, " %11s", columns->title);
    text_printf(out, "\n");
}

static void add_line(text *out, const char *name, const json_t *object, const column *columns) {
    text_printf(out, "  ");
    text_add_printable(out, name, NAME_WIDTH);
    for (; columns->title; columns++)
        add_number(out, object, columns->path);
}

void verdict_add_sources(text *out, const json_t *report) {
    static const column KNOWN[] = {
        {"rows", "rows"},  {"accuracy", "accuracy"},   {"reference's", "accuracy_reference"}, {"mean KLD", "kld.mean"},
        {"top-1", "top1"}, {"max |dp|", "dp.abs_max"}, {"mean |dp|", "dp.row_mean"}};
    column columns[COUNT_OF(KNOWN) + 1] = {0};
    for (size_t i = 0, count = 0; i < COUNT_OF(KNOWN); i++)
        if (result_get(json_object_get(report, "statistics"), KNOWN[i].path))
            columns[count++] = KNOWN[i];
    json_t *sources = json_object_get(report, "by_source");
    const char *name = NULL;
    json_t *source = NULL;
    if (sources)
        add_heading(out, "by source", columns);
    json_object_foreach(sources, name, source) {
        add_line(out, name, source, columns);
        text_printf(out, "\n");
    }
}

/* A row of running text has a hash for its id, so its document says more. */
static void add_row(text *out, const json_t *row, const column *columns) {
    const char *id = snug_result_string(row, "id"), *document = snug_result_string(row, "document");
    if (!id || !document || strspn(id, "0123456789abcdef") != HASH_DIGITS) {
        add_line(out, id, row, columns);
    } else {
        char start[SHOWN_DIGITS + 1] = {0};
        memcpy(start, id, SHOWN_DIGITS);
        add_line(out, start, row, columns);
        text_add_between(out, "  ", document, "");
    }
    text_printf(out, "\n");
}

static void add_rows(text *out, const char *title, const json_t *rows, size_t most, const column *columns) {
    size_t count = json_array_size(rows);
    if (count)
        add_heading(out, title, columns);
    for (size_t i = 0; i < MIN(count, most); i++)
        add_row(out, json_array_get(rows, i), columns);
}

static void add_ids(text *out, const char *title, const json_t *ids) {
    text_add_list(out, title, ids, SHOWN_ROWS);
    text_printf(out, "%s", json_array_size(ids) > SHOWN_ROWS ? ", ...\n" : json_array_size(ids) ? "\n" : "");
}

static void add_red_arms(text *out, const json_t *arms) {
    text_printf(out, "%s", json_array_size(arms) ? "\nred arms\n" : "");
    for (size_t i = 0; i < json_array_size(arms); i++) {
        const json_t *arm = json_array_get(arms, i), *red = json_object_get(arm, "red");
        text_printf(out, "  %-13s", json_is_true(red) ? "red" : json_is_false(red) ? "NOT RED" : "not run");
        text_add_field(out, "", arm, "name", json_is_null(red) ? ": " : "");
        text_add_field(out, "", arm, "note", "\n");
    }
}

static void render(text *out, const json_t *result) {
    static const column WORST[] = {
        {"KLD", "kld"}, {"in libllama", "engine.kld"}, {"max |dp|", "max_abs_dp"}, {"top moved", "argmax_moved"}, {0}};
    static const column TIES[] = {{"margin", "margin"}, {"max |dp|", "max_abs_dp"}, {"top moved", "argmax_moved"}, {0}};
    verdict_add_rule(out, result, "rule");
    baseline_add_warning(out, result);
    verdict_add_checks(out, json_object_get(result, "checks"));
    if (json_object_get(result, "unseen"))
        text_printf(out, "\non the unseen rows alone\n");
    verdict_add_checks(out, result_get(result, "unseen.checks"));
    add_ids(out, "\nmissing: ", json_object_get(result, "missing_rows"));
    add_ids(out, "\nnot finite: ", json_object_get(result, "non_finite_rows"));
    add_red_arms(out, json_object_get(result, "red_arms"));
    verdict_add_answers(out, result);
    verdict_add_sources(out, result);
    add_rows(out, "worst rows", json_object_get(result, "worst_rows"), SHOWN_ROWS, WORST);
    add_rows(out, "near-ties", json_object_get(result, "near_ties"), SHOWN_NEAR_TIES, TIES);
    text_add_field(out, "\n", result, "verdict", "\n");
}

const text_renderer gate_text = render;
