/* The `grade` of each file that a fit has proved. */
#pragma once

#include "compare/grade/interview.h"
#include "fit/proof.h"

typedef struct {
    const fit_crew *crew;
    interview asking;
    double seconds;
} grader;

/* Costs nothing until the first file. Only the leader grades. */
grader grader_open(const fit_crew *crew);
void grader_close(grader *self);

bool fit_grade(grader *self, const output_file *file, const plan *choices, proof_figures proved, json_t *into);
/* By its KLD alone. */
bool fit_grade_baseline(snug_context *context, proof_figures proved, json_t *into);
