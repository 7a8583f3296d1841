/* What the confirmations in libllama and in ik_llama.cpp share. Private to this folder. */
#pragma once

#include "measure/confirmation.h"

enum { EXCERPT_MOST_ROWS = 16 };
/* A block of 32 such activations sums to an eighth of F16's range. Smaller peaks are not worth a long row. */
#define RISKY_ACTIVATION 256

typedef struct {
    snug_context *context;
    const scores *scored;
    const row_peak *peaks; /* may be NULL */
    bool *taken;           /* for each row of the panel */
    size_t *selection;
    excerpt *out;
} excerpt_maker;

/* NULL once there is none, or the excerpt has rows enough. */
const row_scores *excerpt_loudest_left(const excerpt_maker *maker);
/* The position up to which a row must run to show what its largest activation does; 0 if that is harmless. */
int64_t excerpt_end_past_peak(const excerpt_maker *maker, size_t row);
void excerpt_add_row(excerpt_maker *maker, size_t row, int64_t length);
/* The mean of `scored` over the excerpt's positions. */
double excerpt_replayed_kld(const scores *scored, const excerpt *part);

/* It adds no rows where the tool is not at hand, or can take none. */
bool excerpt_fill_for_ik(excerpt_maker *maker, const model_file *candidate);
/* Fills all but `agrees` and the largest activation. */
bool confirm_in_ik(const scores *scored, const excerpt *part, side *reference, const model_file *candidate,
                   confirmation *out);
