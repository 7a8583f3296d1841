/* Where a model's curvature comes from: calibration, or an importance matrix. Only the function that makes a provider
 * says which. Each step may be the last; call provider_close whatever the outcome. */
#pragma once

#include "curvature/input.h"
#include "panel/fingerprint.h"
#include "work/folder.h"

enum { CALIBRATION_TOKENS = 32768, CHECKPOINT_SECONDS = 45 };
/* oneDNN's code and buffers, which are touched only once the work has begun. */
enum { CURVATURE_LIBRARY_BYTES = 32 << 20 };

/* All zero if nothing is left to measure. */
typedef struct {
    uint64_t memory, least_memory;
    /* On disk. Lean curvature keeps only the first. Beside it, one stage's H come and go. */
    uint64_t curvature_bytes, passing_bytes, spilled_bytes, checkpoint_bytes;
    double repeated; /* see replay.h */
    bool streams_experts;
    bool has_checkpoint;
} curvature_needs;

typedef struct curvature_provider curvature_provider;

struct curvature_provider {
    /* From the model's header alone: forms the curvature's groups. */
    bool (*sketch)(curvature_provider *self);
    /* Sketches, unless that is done, and checks that snug runs the model as libllama does. */
    bool (*start)(curvature_provider *self);
    /* Locks the work folder and fills in `needs`. `result` gains the text and the settings. */
    bool (*plan)(curvature_provider *self, const digest *model_hashes, json_t *result);
    /* The long part, less whatever an earlier run left. */
    bool (*finish)(curvature_provider *self);

    pool memory;
    const model_file *model;
    snug_calibration settings; /* with the defaults filled in */
    const char *origin;        /* as in "curvature from ORIGIN" */
    imatrix importance;
    digest importance_hash;
    uint64_t importance_bytes;

    /* These are empty where the curvature comes without text. */
    panel text;
    fingerprint fingerprint;
    token_row *rows;     /* the panel's, and then any vocabulary sweep */
    token_row *own_rows; /* this rank's share of them */
    size_t row_count, own_count;
    replay *run;
    int64_t *row_slots; /* by site */
    curvature_needs needs;
    input_visitor ahead; /* may be set before `finish`, to use lean curvature before it is dropped */

    work_folder work;
    model_curvature curvature;
};

/* `usual_tokens` applies where the settings name no number, and up to twice as many for a wide model. */
bool provider_from_text(snug_context *context, const model_file *model, const snug_calibration *settings,
                        int64_t usual_tokens, curvature_provider *out);
/* For an estimate: its rows have lengths and no tokens, so it goes no further than `sketch`. */
bool provider_from_lengths(snug_context *context, const model_file *model, const snug_calibration *settings,
                           int64_t usual_tokens, curvature_provider *out);
/* `work` is as in snug_calibration. */
bool provider_from_imatrix(snug_context *context, const model_file *model, const char *path, const char *work,
                           curvature_provider *out);
/* On all ranks together. */
int64_t provider_tokens(const curvature_provider *self);
/* As --keep spells what the sketch chose. */
const char *provider_keeps(const curvature_provider *self);
/* The free space that `finish` needs. */
uint64_t curvature_disk_bytes(const curvature_needs *needs);
/* Once the work is `done`, a work folder in the cache is removed, unless an unfinished fit needs it. */
void provider_close(curvature_provider *self, bool done);

/* The steps of calibration. They keep what the work folder holds already. Ranks call them together: each runs its own
 * rows, and stores the groups that it owns. */

/* Fills in `needs`. Refuses a memory cap that curvature_measure could not keep. */
bool curvature_forecast(curvature_provider *provider);
/* The same before there is a work folder, and on this rank alone. Where `memory` is too little, it takes the least. */
bool curvature_foresee(const curvature_provider *provider, uint64_t memory, curvature_needs *out);
/* Likewise, of curvature_remake. */
bool curvature_remake_needs(const curvature_provider *provider, uint64_t memory, replay_needs *out);
/* One pass forwards and one backwards, from the last checkpoint on. */
bool curvature_measure(const curvature_provider *provider);
/* Of a site with USE_PRODUCT, once it is measured: each matrix's tokens, and then each one's sums of squared inputs.
 * All ranks call it, and rank 0 gets them. */
const float *curvature_squares(pool *memory, const curvature_provider *provider, const tap_site *site);

/* What all passes over the calibration rows share, so that they see the same inputs. */
replay_job provider_job(const curvature_provider *provider, const observer *watch);
input_sums provider_input_shape(const curvature_provider *provider, const tap_site *site);
