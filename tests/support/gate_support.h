/* What the tests of gate and bisect share. */
#pragma once

#include "support.h"

#include "base/result.h"

/* Turns `rows` rows of a GGUF's tensor, from `first` on, by half their number. 0 rows means all. */
void damage_rows(fixture *test, const char *path, const char *tensor, int64_t first, int64_t rows);
/* Puts a NaN in the first weight of an F32 tensor, or the first scale of a Q8_0 one. */
void damage_with_nan(fixture *test, const char *path, const char *tensor);

/* Rows q0, q1, ... in three sources. `scoring` is the JSON after the prompt, which ends in `ending`. */
void write_decisions(const char *path, int count, const char *ending, const char *scoring);

/* Runs snug with --json, and checks the exit status against the verdict. */
json_t *run_for_verdict(fixture *test, const char *verdict, const char *format, ...) PRINTF_LIKE(3);
/* Of a gate's report. */
const json_t *find_named(const json_t *list, const char *name);
void assert_check(const json_t *report, const char *name, const char *status);
void assert_red(const json_t *report, const char *arm);
