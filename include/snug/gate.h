/* Verdicts and repairs. docs/gates.md explains the options and the results. */
#ifndef SNUG_GATE_H
#define SNUG_GATE_H

#include "measure.h"

/* Prompts with options or with expected replies, in place of running text. */
typedef struct {
    const char *path;         /* JSON Lines */
    const char *pointer_head; /* safetensors, for rows with `marks` */
    double temperature;       /* of the pointer head; 0: its own, or Kev's */
    snug_strings red;         /* [NAME=]FILE: perturbed rows, each of which must break the rule */
} snug_decision_options;

typedef struct {
    const char *reference, *candidate; /* as for snug_compare, or JSON Lines of {id, source, probs} */
    const char *rule;                  /* "kev", or a file */
    snug_rows_options rows;
    snug_decision_options decisions;
    snug_arithmetic_options arithmetic;
    snug_strings calibration, chosen_on; /* rows that shaped a candidate which does not say so itself */
    const char *rows_output;             /* JSON Lines, with the values of each row */
} snug_gate_options;

/* snug_result_status gives the verdict. */
snug_result *snug_gate(snug_context *context, const snug_gate_options *options);

/* As snug_compare, on decision rows. It takes neither `rows`, `seed` nor `red`. */
snug_result *snug_compare_decisions(snug_context *context, const snug_compare_options *options,
                                    const snug_decision_options *decisions);

typedef struct {
    const char *reference;
    const char *candidate; /* a GGUF, or a simulated type: int8-b32, int8-b16 or int8-aff32 */
    const char *rule;
    const char *target;     /* a rule for the search alone; NULL: `rule` */
    const char *output;     /* NULL: the candidate's name with -repaired, in the current folder */
    const char *recipe;     /* NULL: the output's name with .recipe.txt for .gguf */
    snug_rows_options rows; /* by default 12,288 tokens in rows of 64, from the built-in held-out text */
    snug_decision_options decisions;
    snug_strings held_out; /* rows of the same sort that never choose; by default two documents in five */
    const char *observed;  /* the candidate's probabilities in its own runtime */
    snug_strings calibration;
    const char *activations;
    snug_strings base_types;
    const char *restore_type; /* NULL: the reference's own */
    double max_share; /* of the blocks' parameters that may be restored; 0: a quarter, unless max_size is given */
    uint64_t max_size;
} snug_bisect_options;

/* snug_result_status gives the verdict on the repaired file. */
snug_result *snug_bisect(snug_context *context, const snug_bisect_options *options);

#endif
