/* The divergence in plain doubles. A token is a set of one, so the scalar kernel is a join. */
#include "kernel/divergence.h"

#include <math.h>

/* Turns logarithms into shares of their total, and gives the total's logarithm. */
static double normalise(double *values, int64_t count, double largest) {
    double total = 0, origin = isfinite(largest) ? largest : 0;
    for (int64_t i = 0; i < count; i++)
        total += values[i] = exp(values[i] - origin);
    double inverse = 1 / total;
    for (int64_t i = 0; i < count; i++)
        values[i] *= inverse;
    return largest == INFINITY ? NAN : origin + log(total);
}

/* e^d - 1 - d for |d| < 0.05 */
static double excess_near_zero(double d) {
    return d * d * (1. / 2 + d * (1. / 6 + d * (1. / 24 + d * (1. / 120 + d * (1. / 720 + d * (1. / 5040))))));
}

divergence divergence_join(const divergence *parts, int64_t count) {
    double p[DIVERGENCE_MAX_PARTS], q[DIVERGENCE_MAX_PARTS], largest_p = -INFINITY, largest_q = -INFINITY;
    divergence whole = {.reference_top = -INFINITY, .candidate_top = -INFINITY};
    for (int64_t i = 0; i < count; i++) {
        p[i] = parts[i].reference_mass;
        q[i] = parts[i].candidate_mass;
        largest_p = MAX(p[i], largest_p);
        largest_q = MAX(q[i], largest_q);
        whole.reference_top = MAX(parts[i].reference_top, whole.reference_top);
        whole.candidate_top = MAX(parts[i].candidate_top, whole.candidate_top);
    }
    whole.reference_mass = normalise(p, count, largest_p);
    whole.candidate_mass = normalise(q, count, largest_q);
    whole.ratio = whole.candidate_mass - whole.reference_mass;
    if (!isfinite(whole.ratio)) {
        whole.kld = whole.reference_mass == -INFINITY ? 0 : -whole.ratio;
        return whole;
    }
    for (int round = 0; round < DIVERGENCE_CENTRINGS; round++) {
        double between = 0, within = 0, offset = 0;
        for (int64_t i = 0; i < count; i++) {
            double d = parts[i].ratio - whole.ratio;
            if (p[i] == 0) {
                between += q[i];
                offset += q[i];
                continue;
            }
            bool is_near = fabs(d) < 0.05;
            double term = is_near ? p[i] * excess_near_zero(d) : q[i] - p[i] - p[i] * d;
            between += term;
            offset += is_near ? term + p[i] * d : q[i] - p[i];
            within += p[i] * parts[i].kld;
        }
        whole.ratio += offset;
        whole.kld = within + MAX(0, between - offset * offset / 2);
        if (offset * offset <= between + within)
            break;
    }
    return whole;
}

static divergence measure(const float *reference, const float *candidate, int64_t count) {
    divergence tokens[DIVERGENCE_CHUNK];
    for (int64_t i = 0; i < count; i++) {
        double a = reference[i], b = candidate[i];
        tokens[i] = (divergence){a, b, b - a, 0, reference[i], candidate[i]};
    }
    return divergence_join(tokens, count);
}

const divergence_kernels divergence_kernels_scalar = {measure};
