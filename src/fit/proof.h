/* The last stage: what a written file really costs on the held-out rows, confirmed by libllama. */
#pragma once

#include "fit/ranks.h"

typedef struct {
    double kld;
    double routing_changed; /* NaN without experts */
    bool is_nonsense;       /* see reference_talks_nonsense */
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

typedef struct {
    const output_file *file;
    const digest *hash;
} proof_subject;

/* Proves as many at once as memory holds, so that they share the original's logits, and leaves the proofs where
 * fit_prove finds them. A file that fails is left for fit_prove to meet. Not for ranks. */
bool fit_prove_ahead(const fit_crew *crew, const proof_subject *subjects, size_t count);
/* Whether the recorded error is a NaN or an overflow of one file, after which the work may go on. */
bool proof_may_go_on(const fit_crew *crew);
/* Turns the recorded error into an objection, if the held-out rows overflowed a kernel. */
bool proof_object_to_overflow(const fit_crew *crew, fit_proof *self);
