/* llama-quantize's presets, made with an importance matrix from the fit's own calibration and scored as its files are.
 * Only the matrix is kept: with it, llama-quantize writes each again to the byte. */
#pragma once

#include "fit/output.h"
#include "fit/proof.h"

/* Start zeroed, but for the pool's context. Call baselines_close whatever the outcome. */
typedef struct {
    pool memory;
    imatrix stored; /* as llama-quantize would read it */
    output_file files[FIT_MAX_FILES];
    digest hashes[FIT_MAX_FILES];
    const char *failures[FIT_MAX_FILES]; /* why one has no figures, or NULL */
} baseline_set;

/* Before the long work: refuses a disk that cannot hold them. */
bool baselines_check_space(const fit_inputs *inputs, const curvature_provider *provider);
/* Hands the matrix to `outputs`, unless it is the user's own, and sets `baseline_imatrix`. */
bool baselines_store_matrix(baseline_set *self, const fit_crew *crew, delivery *outputs, json_t *result);
bool baselines_write(baseline_set *self, const fit_crew *crew);
/* Sets `baselines`. A preset that gives NaN or overflows is reported as such, and is no error. */
bool baselines_prove(baseline_set *self, const fit_crew *crew, json_t *result);
void baselines_close(baseline_set *self);
