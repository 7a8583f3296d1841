/* `fit` checks its own work. Where a written file costs far more on calibration rows than was predicted, the tensors
 * to blame are rounded again without feedback, or priced at what they really cost, and the file is written again. */
#pragma once

#include "allocate/prober.h"
#include "fit/file.h"
#include "fit/proof.h"

/* Start with the first two set and the rest zeroed. Call prober_close on `probe` at the end. */
typedef struct {
    const fit_crew *crew;
    const model_writer *header;
    prober probe;
    double seconds;
} checker;

/* A file that is written and not yet kept. */
typedef struct {
    output_file file;
    rounded_tensors rounded;
    int64_t checked_tokens; /* 0 where there is no calibration text to check it on */
    double first_kld, kld;  /* on those: as first written, and as it stands */
} fit_draft;

/* Allocation, rounded tensors and file, for this many bytes, until the file is sound. `draft->file` must be open. */
bool fit_write_checked(checker *tool, uint64_t bytes, plan *choices, fit_draft *draft);

/* Before the long work: refuses held-out text that cannot judge the rule, and names the steering rows in the header. */
bool fit_prepare_search(pool *memory, const fit_inputs *inputs, const fingerprint *calibration, model_writer *header);
/* Leaves the smallest file that meets the rule in `draft` and its types in `choices`. `result` gains the trials and the
 * verdict. */
bool fit_search(checker *tool, plan *choices, fit_draft *draft, fit_proof *proof, json_t *result);
