/* Publishing results. */
#ifndef SNUG_REPORT_H
#define SNUG_REPORT_H

#include "core.h"

typedef struct {
    snug_strings
        results; /* files that hold the JSON of fit, sensitivity, inspect, compare, gate, bisect, ledger, bench */
    snug_strings outputs; /* by their endings: a page (.html), a model card (.md) or the size-against-KLD plot (.svg) */
    const char *title;    /* NULL: the model's name */
} snug_report_options;

snug_result *snug_report(snug_context *context, const snug_report_options *options);

/* Checks the hashes that results record. Each of `paths` is a result, a model that must be among those recorded, or a
 * folder to look in. The verdict is FAIL if a file differs, and INCONCLUSIVE if no measured file is at hand. */
snug_result *snug_verify(snug_context *context, snug_strings paths);

/* Records the words after a command's name, from which a report says how to reproduce the result. Results that hold no
 * figure are left as they are. False if memory ran out. */
bool snug_result_add_arguments(snug_result *result, snug_strings words);
/* Replaces what could steer a terminal, and broken UTF-8, with '?'. */
void snug_make_printable(char *string);

#endif
