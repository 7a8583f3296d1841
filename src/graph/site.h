/* A site is a place where weights meet activations. Weights that read one input share a site. */
#pragma once

#include "format/model_file.h"

enum { USE_PRODUCT = 1, USE_LOOKUP = 2, USE_HEAD = 4, USE_OTHER = 8 };

enum { SITE_MAX_WEIGHTS = 8 };
typedef struct {
    int use;   /* USE_PRODUCT, USE_LOOKUP or USE_HEAD */
    int index; /* in graph order, below replay_site_count() */
    const model_tensor *weights[SITE_MAX_WEIGHTS];
    int weight_count;
    int64_t matrices;     /* in each weight: experts, heads, or 1 */
    bool shares_inputs;   /* its matrices are sent vectors of one space, as experts are before their gated unit */
    bool has_gradients;   /* false where no gradient reaches it, as when it only feeds a choice */
    bool is_cut_off;      /* one would, but for an op without a reverse rule */
    int64_t experts_used; /* by each token; 0 unless a router chooses the matrices */
} tap_site;
