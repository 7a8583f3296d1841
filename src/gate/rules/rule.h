/* Rules: bounds on statistics, written before any result, and the verdict that they give. docs/gates.md has the
 * format, "snug.rule/1". */
#pragma once

#include "measure/summary.h"

typedef struct {
    const statistic *statistic;
    const char *domain; /* NULL: all rows together. "*": each domain */
    double limit;
} rule_bound;

typedef struct {
    const char *name;
    const char *path; /* NULL unless it was read from a file */
    digest hash;      /* of what it demands, however that is laid out */
    rule_bound *bounds;
    size_t count;
    double near_tie;   /* an argmax may move where the reference's top-2 margin is no more than this */
    bool point_values; /* means are compared without their intervals */
} gate_rule;

/* `source` is "kev" or a file. */
bool rule_load(pool *memory, const char *source, gate_rule *rule);
/* For measuring alone. */
gate_rule rule_without_bounds(void);
bool rule_from_kld(pool *memory, double most, gate_rule *rule);
/* Sets `key` of the result to the rule with its `sha256`, adds its file to the inputs, and tells the user the hash. */
bool rule_record(snug_context *context, const gate_rule *rule, const char *key, json_t *result);
/* Before the long work: refuses bounds on a domain that the rows lack, or on a statistic that they cannot give. */
bool rule_check_rows(snug_context *context, const gate_rule *rule, const panel *rows, bool decisions);
bool rule_has_bound_on(const gate_rule *rule, const statistic *item);
bool rule_bound_covers(const rule_bound *bound, const char *domain);
bool rule_covers_domain(const gate_rule *rule, const char *domain);

/* Call judgement_free whatever the outcome. */
typedef struct {
    snug_status verdict;
    double ratio;          /* the worst check's distance from the ideal, over its bound's: above 1 breaks the rule */
    double cautious_ratio; /* the same at the bad end of each interval: at most 1 in a PASS */
    slice_statistics all;  /* of every row together */
    /* For a result, and never read back: */
    json_t *checks;     /* [{name, domain, status, value, direction, bound, ratio, interval, rows_needed}] */
    json_t *statistics; /* only where judged fully */
} judgement;

typedef enum {
    JUDGE_POINTS, /* quick, for a search: no intervals */
    JUDGE_FULLY,
} judge_depth;

/* For running text: `&(evidence){.scored = scored}`. */
bool rule_judge(snug_context *context, const gate_rule *rule, const evidence *seen, judge_depth depth, judgement *out);
/* Its second half. */
bool rule_judge_summary(snug_context *context, const gate_rule *rule, const score_summary *pooled, judgement *out);
void judgement_free(judgement *judged);

const char *verdict_name(snug_status verdict);
/* FAIL outweighs INCONCLUSIVE, which outweighs PASS. */
snug_status verdict_worse(snug_status a, snug_status b);
