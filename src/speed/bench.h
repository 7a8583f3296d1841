/* What the two kinds of `bench` share. Each fills a "snug.bench/1" result. */
#pragma once

#include "base/result.h"

/* Whether something else competed for the machine during a measurement. Of several, the largest stands for all. */
typedef enum { LOAD_QUIET, LOAD_UNKNOWN, LOAD_FLOOR } load_state;

static inline const char *load_name(load_state load) {
    return load == LOAD_QUIET ? "quiet" : load == LOAD_FLOOR ? "floor" : "unknown";
}

static inline void bench_add_note(json_t *result, const char *sentence) {
    json_array_append_new(json_object_get(result, "notes"), json_string(sentence));
}

bool bench_models(snug_context *context, const snug_bench_options *options, json_t *result);
/* After a failure, `arms` holds those that had finished. */
bool bench_server(snug_context *context, const snug_bench_options *options, json_t *result);

/* The geometric mean of `count` ratios, at least two, with Student's 95% interval: {value, ci95}. */
json_t *ratio_with_interval(const double *ratios, int64_t count);
