/* Where the two factors of each matrix's curvature come from. The KL divergence that a change D to a weight causes is
 * about ½ tr(G D H Dᵀ), with H over its inputs and G over its outputs. docs/method.md says how they are measured. */
#pragma once

#include "curvature/side.h"
#include "format/imatrix.h"
#include "replay/replay.h"

/* Weights that share an H. */
typedef struct {
    const model_tensor *weights[SITE_MAX_WEIGHTS];
    int weight_count;
    int slots[SITE_MAX_WEIGHTS]; /* each weight's place in its site */
    int site;                    /* -1 where nothing was measured */
    int lookup_site;             /* of a head that is also the embedding; otherwise -1 */
    bool is_cut_off;             /* from the gradients: H is unweighted, and G is even and has no scale */
    bool has_full_output[SITE_MAX_WEIGHTS];
    bool may_be_remade; /* see curvature_remake */
} curvature_group;

typedef struct {
    pool memory;
    const model_file *model;
    const char *folder;        /* of measured curvature, or NULL ... */
    const imatrix *importance; /* ... where this stands in for it */
    curvature_group *groups;   /* every tensor that may be quantized is in exactly one */
    size_t group_count;
    bool has_scale; /* its costs predict the KLD; without a scale they only rank the choices */

    /* Only of measured curvature. */
    const struct curvature_provider *provider;
    bool is_lean;      /* the folder holds only the H of the blocks under way */
    bool *lacks_input; /* by site, and the same on all ranks: whether the owner's folder lacks its H */
} model_curvature;

/* Whether curvature_input can read the group's H now. The functions after it need only the calibration. */
static inline bool curvature_is_at_hand(const model_curvature *curvature, const curvature_group *group) {
    return !group->may_be_remade || !curvature->lacks_input[group->site];
}

/* Called on all ranks together, each time that more groups are at hand. Lean curvature drops them afterwards. */
typedef struct {
    bool (*visit)(void *user);
    void *user;
} input_visitor;

/* Runs the model forwards as far as is needed to make, block by block, the H of the groups that are marked and not at
 * hand. Lean curvature first drops what is at hand. All ranks call these two, with the same marks. */
bool curvature_remake(const model_curvature *curvature, const bool *groups, const input_visitor *visitor);
bool curvature_drop_inputs(const model_curvature *curvature);

/* Free `memory` whatever the outcome. These two only form the groups. */
bool curvature_from_replay(snug_context *context, const model_file *model, const replay *run, model_curvature *out);
bool curvature_from_imatrix(snug_context *context, const model_file *model, const imatrix *importance,
                            model_curvature *out);

/* The noise is the mean square of what rounding each input to 8 bits loses, in blocks of 32 and then of 256. */
typedef struct {
    curvature_side side;
    const float *noise; /* [2 × columns], or NULL */
} input_curvature;

bool curvature_input(pool *memory, const model_curvature *curvature, const curvature_group *group, int64_t matrix,
                     input_curvature *out);
bool curvature_output(pool *memory, const model_curvature *curvature, const curvature_group *group, int weight,
                      int64_t matrix, curvature_side *out);
/* The largest values in a weight's product, over all its matrices: measured, guessed from an importance matrix, or else
 * zeros. The head's outputs are not measured, since logits are small. */
bool curvature_peaks(pool *memory, const model_curvature *curvature, const curvature_group *group, int weight,
                     product_peaks *out);
/* How many calibration tokens reached each matrix of a measured group. */
const float *curvature_tokens(pool *memory, const model_curvature *curvature, const curvature_group *group);

/* Whether the group's costs say how much it matters. The others get a safe type. */
bool curvature_is_known(const model_curvature *curvature, const curvature_group *group);
