/* What is wrong with a recipe. An error means that llama-quantize stops or writes another type than a rule asks; a
 * warning, that a rule likely does not do what its author meant. */
#pragma once

#include "base/result.h"
#include "recipe/apply.h"

typedef enum { FINDING_NOTE, FINDING_WARNING, FINDING_ERROR, FINDING_SEVERITIES } finding_severity;

typedef struct {
    snug_context *context;
    json_t *list; /* of {line, severity, kind, rule, message} */
    int counts[FINDING_SEVERITIES];
} finding_list;

bool finding_add(finding_list *findings, const recipe_rule *rule, finding_severity severity, const char *kind,
                 const char *format, ...) PRINTF_LIKE(5);

/* From the text of the regex alone. */
bool recipe_find_slips(finding_list *findings, quantizer dialect, const recipe_rule *rule);
/* The part of a regex that picks layers, as "(1|2[0-9])" in `blk\.(1|2[0-9])\.`; NULL if there is none. */
const char *recipe_layer_selector(const char *pattern, size_t *length);

/* Slips, and what shows on tensors, in the order of the lines. `model` is NULL where the tensors are stand-ins. */
bool recipe_find_all(finding_list *findings, const recipe *rules, const applied_recipe *applied,
                     const model_file *model);
