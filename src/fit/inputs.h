/* The first stage: everything that the user named, read and checked. */
#pragma once

#include "curvature/provider.h"
#include "fit/target.h"
#include "measure/score.h"

typedef struct {
    const char *name;
    int64_t tokens;
    rounding_effort rounding;
    bool corrects;
} fit_effort;

typedef struct {
    snug_context *context;
    const snug_fit_options *options;
    pool memory;
    const fit_effort *effort;
    const char *short_name;
    const char *folder; /* of the outputs, if they take default names: empty, or with a final slash. Else NULL */
    model_file model;
    recipe rules;
    fit_target target;
    panel held_out;     /* empty in a dry run */
    snug_strings paths; /* which no output may replace */
} fit_inputs;

static inline score_request held_out_request(const fit_inputs *inputs, const char *phase) {
    return (score_request){&inputs->held_out, .from = FIRST_USEFUL_POSITION, .phase = phase};
}

/* Only the rank that `leads` looks at the machine. Call fit_close_inputs and provider_close whatever the outcome. */
bool fit_read_inputs(snug_context *context, const snug_fit_options *options, bool leads, fit_inputs *out,
                     curvature_provider *provider);
/* Where the importance matrix of the baselines goes. */
const char *fit_imatrix_path(pool *memory, const fit_inputs *self);
/* The same for an estimate: the model is only a header, and the rows have only their lengths. */
bool fit_read_header(snug_context *context, const snug_fit_options *options, fit_inputs *out,
                     curvature_provider *provider);
void fit_close_inputs(fit_inputs *self);
