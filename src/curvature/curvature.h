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
} curvature_group;

typedef struct {
    pool memory;
    const model_file *model;
    const char *folder;        /* of measured curvature, or NULL ... */
    const imatrix *importance; /* ... where this stands in for it */
    curvature_group *groups;   /* every tensor that may be quantized is in exactly one */
    size_t group_count;
    bool has_scale; /* its costs predict the KLD; without a scale they only rank the choices */
} model_curvature;

/* Free `memory` whatever the outcome. These two only form the groups. */
bool curvature_from_replay(snug_context *context, const model_file *model, const replay *run, model_curvature *out);
bool curvature_from_imatrix(snug_context *context, const model_file *model, const imatrix *importance,
                            model_curvature *out);

/* The next two need `folder`, which must belong to this model and these rows: what is there already is kept.
 * Ranks call them together: each runs some of the rows, and stores the groups that it owns. */

typedef struct {
    const token_row *rows, *own_rows; /* of all ranks, and of this one */
    size_t count, own_count;
    double checkpoint_seconds; /* 0: about a minute, or as much more as keeps their cost to a twentieth */
    const char *own_folder;    /* for this rank's checkpoints */
    int sharers;               /* ranks that use this disk */
} curvature_request;

/* All zero if nothing is left to measure. */
typedef struct {
    uint64_t memory;
    uint64_t curvature_bytes, spilled_bytes, checkpoint_bytes; /* on disk */
    double repeated;                                           /* see replay.h */
    bool has_checkpoint;
} curvature_needs;

/* Refuses a memory cap that curvature_measure could not keep. */
bool curvature_forecast(const model_curvature *curvature, replay *run, const curvature_request *request,
                        curvature_needs *out);
/* One pass forwards and one backwards, from the last checkpoint on. */
bool curvature_measure(const model_curvature *curvature, replay *run, const curvature_request *request);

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
