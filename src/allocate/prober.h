/* The real KLD, on a few calibration rows, of whatever is substituted in a replay. This rank alone does the work. */
#pragma once

#include "measure/side.h"

typedef struct {
    pool memory;
    replay *run;
    panel rows;          /* borrows its tokens and labels */
    replay_trail *trail; /* may be NULL */
    float **original, **changed;
    side *reference;
} prober;

/* Runs the model as it stands, which becomes the reference. With a trail, a change to a late layer is quicker to
 * measure. Call prober_close whatever the outcome. */
bool prober_open(snug_context *context, replay *run, const panel *calibration, bool keeps_trail, prober *out);
void prober_close(prober *self);
/* Nothing before `first_layer` has changed. A substituted head must lie in a mapped file. */
bool prober_measure(prober *self, const char *name, int first_layer, double *kld);
