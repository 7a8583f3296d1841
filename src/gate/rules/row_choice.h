/* Which rows get a closer look: the worst, and a fair draw of the others. */
#pragma once

#include "gate/rules/rule.h"

/* What makes a row bad: a decision's largest |dp|, or the mean KLD of running text. */
double evidence_row_error(const evidence *seen, const row_scores *row);
/* The scored rows from the worst down; ties keep their order. */
const row_scores **evidence_worst_first(pool *memory, const evidence *seen);
/* Appends up to `wanted` rows that are not `taken` to picked[*count], and takes them. Each domain gets one if there is
 * room, and the rest go by its share. The draw is seeded. */
bool rows_stratify(pool *memory, const panel *rows, bool *taken, size_t wanted, size_t *picked, size_t *count);
