/* One row's passage through a stage, on one thread and in an arena of its own. Private to this folder. */
#pragma once

#include "replay/spill.h"
#include "replay/stage.h"
#include "replay/weights.h"

typedef struct {
    snug_context *context;
    const weight_cache *weights;
    activation_mode activations;
    bool approximate;
    const stage *part;
    int index;
    char *arena;
    int32_t *tokens; /* padded to the graph's length */
    size_t row;
    int64_t length;
    int64_t strip_first, strip_tokens; /* of the op under way; zeros where it takes the whole row */
    uint64_t *routes;                  /* this row's part of a route_log, or NULL */
    float *peaks;                      /* this row's part of the job's, or NULL */
    float *output_peaks;               /* by node: of the products with weights, for the row at hand. May be NULL */
    const char *const *row_names;      /* for messages; NULL numbers them */
    bool imitates_f16_weights;         /* whether products with them overflow as the CPU's do */
    bool narrows_carries;              /* see replay_job */
    resident_tap *resident;            /* for the taps that it shows */
    bool lacks_inputs;                 /* of those */
    workspace space;
} lane;

void lane_take_row(lane *self, size_t number, token_row row);
/* What crosses the stage's first boundary must be in the arena. */
bool lane_forward(lane *self);
/* The walk of lane_forward: `step` gets each node that runs, for each strip, and `cross` each boundary after one. */
typedef bool node_step(lane *self, int index);
bool lane_walk(lane *self, node_step *step, node_step *cross);
/* One node forwards, and nothing else. */
bool lane_compute(lane *self, int index);
/* The gradients of what crosses the last boundary must be in the arena. */
bool lane_reverse(lane *self);
/* Whether what crosses the last boundary holds no NaN, nor the hidden states an infinity. */
bool lane_ends_finite(const lane *self);
/* Runs forwards again, to fail with the place where the first bad value arises. */
bool lane_explain_overflow(lane *self);

/* For each vector of a product that ran on a device. */
typedef struct {
    const float *inputs, *block_sums, *outputs;
} noted_peaks;

/* After a product with a weight: records its routes and peaks, and fails if the CPU's kernel would have overflowed.
 * Without `noted`, it finds the peaks in the arena. */
bool lane_watch_product(const lane *self, int index, const op_call *call, const noted_peaks *noted);
/* Whether that needs the peaks of the inputs. */
bool lane_watches_inputs(const lane *self, int index);

typedef struct {
    char text[24];
} row_number;
const char *lane_row_name(const lane *self, row_number *room);

view lane_value(const lane *self, int index);
view lane_gradient(const lane *self, int index);
op_call lane_call(lane *self, int index);

/* Shows the observer what this lane's row sent through a site. */
bool lane_show_site(lane *self, const graph_site *entry, const tap_site *site, const observer *watch, scratch *room);
