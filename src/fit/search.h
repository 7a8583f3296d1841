/* The smallest file that meets a rule. Half of the held-out documents steer the search; the other half are scored once,
 * at the end, and give the verdict. */
#pragma once

#include "fit/check.h"
#include "fit/proof.h"

/* Before the long work: refuses held-out text that cannot judge the rule, and names the steering rows in the header. */
bool fit_prepare_search(pool *memory, const fit_inputs *inputs, const fingerprint *calibration, model_writer *header);
/* Leaves that file in `draft` and its types in `choices`. `result` gains the trials and the verdict. */
bool fit_search(checker *tool, plan *choices, fit_draft *draft, fit_proof *proof, json_t *result);
