#include "report/file_table.h"

#include "base/file.h"
#include "report/figure.h"
#include "report/stored.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

enum { MOST_ROWS = 64, WIDEST_NAME = 60, GRADE_WIDTH = 9 };

typedef struct {
    char name[NAME_MAX + 1];
    const json_t *account, *file; /* `file` has its size */
} table_row;

typedef struct {
    table_row rows[MOST_ROWS]; /* by size */
    size_t count;
    int width;
} file_table;

static void add_row(file_table *table, const json_t *account, const json_t *file, const char *before,
                    const char *name) {
    if (table->count == MOST_ROWS)
        return;
    size_t at = table->count++;
    for (; at > 0 && snug_result_number(table->rows[at - 1].file, "bytes") > snug_result_number(file, "bytes"); at--)
        table->rows[at] = table->rows[at - 1];
    table->rows[at] = (table_row){.account = account, .file = file};
    int length = snprintf(table->rows[at].name, sizeof table->rows[at].name, "%s%s", before, name);
    table->width = MAX(table->width, MIN(length, WIDEST_NAME));
}

static void add_remark(text *out, const table_row *row, const json_t *baselines) {
    if (result_get(row->account, "failure"))
        text_add_field(out, "  ", row->account, "failure", "");
    if (json_is_false(result_get(row->account, "held_out.confirmed.agrees")))
        text_printf(out, "  libllama disagrees");
    for (size_t i = 0; i < json_array_size(baselines); i++) {
        const json_t *baseline = json_array_get(baselines, i);
        double ratio =
            snug_result_number(row->account, "held_out.kld.mean") / snug_result_number(baseline, "held_out.kld.mean");
        if (word_is(row->file, "like", word_at(baseline, "preset")) && isfinite(ratio))
            text_printf(out, "  %.2f of the preset's KLD", ratio);
    }
}

void text_add_file_table(text *out, const json_t *result) {
    const json_t *others = result_get(result, "other_files"), *baselines = result_get(result, "baselines");
    file_table table = {0};
    for (size_t i = 0; i <= json_array_size(others); i++) {
        const json_t *account = i ? json_array_get(others, i - 1) : result;
        add_row(&table, account, result_get(account, "output"), "", file_base_name(word_at(account, "output.path")));
    }
    for (size_t i = 0; i < json_array_size(baselines); i++) {
        const json_t *account = json_array_get(baselines, i);
        add_row(&table, account, account, "  llama-quantize's ", word_at(account, "preset"));
    }
    if (table.count < 2)
        return;
    text_printf(out, "\n%-*s %10s %6s %9s %6s%s\n", table.width, "file", "size", "bits", "mean KLD", "top-1",
                result_get(result, "grade") ? "  grade" : "");
    for (const table_row *row = table.rows; row < table.rows + table.count; row++) {
        text_add_printable(out, row->name, table.width);
        text_printf(out, " %10s %6.2f", figure_size(snug_result_number(row->file, "bytes")).text,
                    snug_result_number(row->file, "bits_per_weight"));
        if (result_get(row->account, "held_out"))
            text_printf(out, " %9.5f %6s", snug_result_number(row->account, "held_out.kld.mean"),
                        figure_percent(snug_result_number(row->account, "held_out.top1")).text);
        if (result_get(row->account, "grade")) {
            text_printf(out, "  ");
            text_add_printable(out, word_at(row->account, "grade.word"), baselines ? GRADE_WIDTH : 0);
        }
        add_remark(out, row, baselines);
        text_printf(out, "\n");
    }
}
