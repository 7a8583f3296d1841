/* One chunk of logits, from a candidate that is close to its reference or far from it. */
#include "twins.h"

#include "base/random.h"
#include "kernel/divergence.h"

#include <stdio.h>
#include <string.h>

static const double NOISES[] = {1e-4, 0.3, 20};

static bool describe(int which, twin_case *out) {
    if (which >= (int)COUNT_OF(NOISES))
        return false;
    *out = (twin_case){.trials = 48, .tolerance = 2e-6, .floor = 1e-14};
    snprintf(out->name, sizeof out->name, "divergence, noise %g", NOISES[which]);
    return true;
}

static void prepare(int which, int trial, twin_data *data) {
    uint64_t seed = trial;
    float *reference = data->arrays[0], *candidate = data->arrays[1];
    data->length = trial < 12 ? DIVERGENCE_CHUNK - trial : trial - 10;
    for (int i = 0; i < data->length; i++) {
        reference[i] = (float)(20 + 3 * random_normal(&seed));
        candidate[i] = reference[i] + (float)(trial % 3 + NOISES[which] * random_normal(&seed));
        if (trial % 2 && i % 7 == 5)
            reference[i] = -INFINITY;
    }
}

static void run(int which, cpu_level level, twin_data *data) {
    (void)which;
    divergence found = KERNELS(divergence_kernels, level)->measure(data->arrays[0], data->arrays[1], data->length);
    const double figures[] = {found.kld,        exp(found.reference_mass), exp(found.candidate_mass),
                              exp(found.ratio), found.reference_top,       found.candidate_top};
    memcpy(data->figures, figures, sizeof figures);
}

static int results(int which, const twin_data *data, double *out) {
    (void)which;
    memcpy(out, data->figures, sizeof data->figures);
    return COUNT_OF(data->figures);
}

const twin_family DIVERGENCE_TWINS = {describe, prepare, run, results};
