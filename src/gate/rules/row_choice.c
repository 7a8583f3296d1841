#include "gate/rules/row_choice.h"

#include "base/random.h"

#include <stdlib.h>
#include <string.h>

enum { STRATIFY_SEED = 1 };

double evidence_row_error(const evidence *seen, const row_scores *row) {
    return seen->options ? seen->options[row->row].abs_max : row_scores_kld(row);
}

typedef struct {
    double error;
    const row_scores *row;
} ranked_row;

static int compare_ranked(const void *first, const void *second) {
    const ranked_row *a = first, *b = second;
    return a->error != b->error ? (a->error < b->error ? 1 : -1) : (a->row > b->row) - (a->row < b->row);
}

const row_scores **evidence_worst_first(pool *memory, const evidence *seen) {
    size_t count = seen->scored.row_count;
    ranked_row *ranked = POOL_ARRAY(memory, ranked_row, count);
    const row_scores **rows = POOL_ARRAY(memory, const row_scores *, count);
    if (!ranked || !rows)
        return NULL;
    for (size_t i = 0; i < count; i++)
        ranked[i] = (ranked_row){evidence_row_error(seen, &seen->scored.rows[i]), &seen->scored.rows[i]};
    qsort(ranked, count, sizeof *ranked, compare_ranked);
    for (size_t i = 0; i < count; i++)
        rows[i] = ranked[i].row;
    return rows;
}

typedef struct {
    const char *domain;
    double place; /* first a random number; then how far through its domain the row is, or 0 for the first */
    size_t row;
} drawn_row;

static int compare_places(const void *first, const void *second) {
    const drawn_row *a = first, *b = second;
    return a->place != b->place ? (a->place > b->place ? 1 : -1) : (a->row > b->row) - (a->row < b->row);
}

static int compare_domains(const void *first, const void *second) {
    int order = strcmp(((const drawn_row *)first)->domain, ((const drawn_row *)second)->domain);
    return order ? order : compare_places(first, second);
}

bool rows_stratify(pool *memory, const panel *rows, bool *taken, size_t wanted, size_t *picked, size_t *count) {
    drawn_row *drawn = POOL_ARRAY(memory, drawn_row, rows->count);
    if (!drawn)
        return false;
    size_t open = 0;
    uint64_t random = STRATIFY_SEED;
    for (size_t row = 0; row < rows->count; row++)
        if (!taken[row])
            drawn[open++] = (drawn_row){rows->labels[row].domain, random_uniform(&random), row};
    qsort(drawn, open, sizeof *drawn, compare_domains);
    for (size_t start = 0, end = 0; start < open; start = end) {
        while (end < open && strcmp(drawn[end].domain, drawn[start].domain) == 0)
            end++;
        for (size_t i = start; i < end; i++)
            drawn[i].place = i == start ? 0 : ((double)(i - start) + 0.5) / (double)(end - start);
    }
    qsort(drawn, open, sizeof *drawn, compare_places);
    for (size_t i = 0; i < MIN(wanted, open); i++) {
        picked[(*count)++] = drawn[i].row;
        taken[drawn[i].row] = true;
    }
    return true;
}
