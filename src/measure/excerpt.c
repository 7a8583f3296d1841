/* Picking the rows that a runtime confirms. */
#include "measure/confirmation_parts.h"
#include "measure/walk.h"

enum { POSITIONS_AFTER_A_PEAK = 8 };

const row_scores *excerpt_loudest_left(const excerpt_maker *maker) {
    const scores *scored = maker->scored;
    const row_peak *peaks = maker->peaks;
    const row_scores *loudest = NULL;
    for (const row_scores *row = scored->rows; row < scored->rows + scored->row_count; row++)
        if (!maker->taken[row->row] && (!loudest || (peaks && peaks[row->row].size > peaks[loudest->row].size)))
            loudest = row;
    return maker->out->request.selected < EXCERPT_MOST_ROWS ? loudest : NULL;
}

int64_t excerpt_end_past_peak(const excerpt_maker *maker, size_t row) {
    row_peak peak = maker->peaks ? maker->peaks[row] : (row_peak){0};
    return peak.size >= RISKY_ACTIVATION ? (int64_t)peak.position + POSITIONS_AFTER_A_PEAK : 0;
}

void excerpt_add_row(excerpt_maker *maker, size_t row, int64_t length) {
    excerpt *out = maker->out;
    token_row whole = maker->scored->source->rows[row];
    out->rows.rows[row] = (token_row){whole.tokens, MIN(whole.length, length)};
    out->rows.tokens += out->rows.rows[row].length;
    out->largest_activation = MAX(out->largest_activation, maker->peaks ? maker->peaks[row].size : 0);
    maker->taken[row] = true;
    maker->selection[out->request.selected++] = row;
}

double excerpt_replayed_kld(const scores *scored, const excerpt *part) {
    double sum = 0;
    for (size_t k = 0; k < part->request.selected; k++) {
        row_scores row = *scores_find_row(scored, part->request.selection[k]);
        row.positions += part->request.from - scored->from;
        row.count = scored_positions(part->rows.rows[row.row], part->request.from);
        sum += row_scores_kld(&row) * (double)row.count;
    }
    return sum / (double)request_positions(&part->request);
}
