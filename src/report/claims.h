/* What snug's files achieve beside the others of a trial. Each claim rests on measured files, never on a curve. */
#pragma once

#include "report/collection.h"

double measurement_kld(const measurement *item);
/* The preset whose size it was made for, or else the other file of the same size; or NULL. */
const measurement *rival_of_same_size(const trial *scored, const measurement *ours);

/* One of snug's files that is smaller than another, and at least as faithful. */
typedef struct {
    const measurement *ours, *rival; /* NULL if there is none */
    double share;                    /* of the rival's bytes that it saves */
} saving;

/* Against Q4_K_M, which most people know. Failing that, the largest saving. */
saving trial_saving(const trial *scored);

/* snug's KLD over the rival's, across all pairs of the same size. */
typedef struct {
    size_t pairs;
    double least, most;
    bool are_presets; /* all the rivals */
} kld_ratios;

kld_ratios trial_ratios(const trial *scored);
