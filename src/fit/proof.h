/* The last stage: what a written file really costs on the held-out rows, confirmed by libllama. */
#pragma once

#include "fit/ranks.h"

typedef struct {
    double kld;
    double routing_changed; /* NaN without experts */
} proof_figures;

typedef struct {
    proof_figures figures;
    json_t *statistics;    /* all figures, for the result alone; the caller frees them */
    const char *objection; /* why the file must not be kept, or NULL */
} fit_proof;

/* Completes the proof from the scores of the file that was scored last. `statistics` must be set. */
bool proof_confirm(const fit_crew *crew, const output_file *file, const scores *scored, fit_proof *self);
/* Scores the file, whose hash this is, and confirms that; unless an earlier run has. */
bool fit_prove(const fit_crew *crew, output_file *file, const digest *hash, fit_proof *out);
/* Turns the recorded error into an objection, if the held-out rows overflowed a kernel. */
bool proof_object_to_overflow(const fit_crew *crew, fit_proof *self);
