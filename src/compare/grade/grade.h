/* A file's grade in a word, from its mean KLD and its answers. docs/compare.md gives the evidence for the limits. */
#pragma once

#include "base/result.h"
#include "compare/grade/interview.h"

typedef enum { GRADE_EXCELLENT, GRADE_GOOD, GRADE_DEGRADED, GRADE_RUINED } grade_level;

/* The largest mean KLD of that grade. */
double grade_limit(grade_level level);
grade_level grade_of_kld(double kld);
/* That, or ruined by what the file said. */
grade_level grade_of_file(double kld, const transcript *said);
/* Where only one file's KLD is known: the size at which one of its kind would be good. */
double grade_extrapolate_good_bytes(double kld, double bytes, double parameters);

/* `good_bytes` is the smallest size that is predicted to be good, or NaN. It shows only where the KLD is not good. */
json_t *grade_to_json(snug_context *context, double kld, const transcript *said, double good_bytes);
