/* KL divergence between the softmaxes of two vectors of logits, a chunk of the vocabulary at a time.
 *
 * The textbook sum Σ p log(p/q) cancels badly when p and q are close. With d = log(q/p) it equals Σ p (e^d - 1 - d),
 * whose terms are never negative and have a series for small d. Chunks combine by the chain rule: the divergence
 * between the chunks' masses, plus each chunk's own, weighted by its mass. */
#pragma once

#include "kernel/simd.h"

enum { DIVERGENCE_CHUNK = 768, DIVERGENCE_MAX_PARTS = 1024 };

/* Of a set of tokens. A side with a NaN or +inf has a NaN mass. */
typedef struct {
    double reference_mass, candidate_mass; /* log Σ e^logit */
    double ratio;                          /* candidate_mass - reference_mass, without its cancellation */
    double kld;                            /* given that the token is in the set */
    float reference_top, candidate_top;    /* the largest logits */
} divergence;

typedef struct {
    /* `count` is 1 to DIVERGENCE_CHUNK. Each logit comes from memory once. */
    divergence (*measure)(const float *reference, const float *candidate, int64_t count);
} divergence_kernels;

DECLARE_KERNEL_TABLES(divergence_kernels);

/* Of the union of 1 to DIVERGENCE_MAX_PARTS sets. */
divergence divergence_join(const divergence *parts, int64_t count);

/* d is known only up to a constant, and a centre that is off by x adds x²/2 to the sum. That is taken off again; where
 * it would be most of the sum, the sum is made once more around the corrected centre. */
enum { DIVERGENCE_CENTRINGS = 3 };
