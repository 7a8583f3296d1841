/* The vector twin of ../divergence.c. Floats reach 1e-6 because no logit is rounded on the way: weights are scaled by a
 * power of two where a softmax would subtract the top logit, differences keep their rounding error, and sums are
 * doubles. Whatever is out of the ordinary goes to the scalar twin. */
#include "kernel/divergence.h"

#include "kernel/simd/vector.h"

#include <math.h>

enum { GROUP = 4, STEP = GROUP * LANES };
_Static_assert(DIVERGENCE_CHUNK % STEP == 0, "a padded chunk must fit");

typedef uint32_t words __attribute__((vector_size(sizeof(floats))));
typedef double doubles __attribute__((vector_size(sizeof(floats))));
typedef double wide_doubles __attribute__((vector_size(2 * sizeof(floats))));

/* Up to here, n · ln 2 is exact in two floats. */
static const float LARGEST_LOGIT = 20000;

static inline doubles widen(const floats *group) {
    union {
        wide_doubles whole;
        doubles halves[2];
    } wide = {__builtin_convertvector((group[0] + group[1]) + (group[2] + group[3]), wide_doubles)};
    return wide.halves[0] + wide.halves[1];
}

static inline double total(doubles sums) {
    double sum = 0;
    for (int lane = 0; lane < LANES / 2; lane++)
        sum += sums[lane];
    return sum;
}

/* The chains of operations here are too long for a processor to overlap by itself, so each step is taken for all the
 * vectors of a group before the next. */
/* NOLINTNEXTLINE(bugprone-macro-parentheses): k is a name that it declares. */
#define EACH(k) _Pragma("GCC unroll 4") for (int k = 0; (k) < GROUP; (k)++)

static float largest(const float *logits, int64_t count) {
    floats tops[GROUP] = {lanes_all(-INFINITY), lanes_all(-INFINITY), lanes_all(-INFINITY), lanes_all(-INFINITY)};
    for (int64_t i = 0; i < count; i += STEP)
        EACH(k) tops[k] = lanes_max(tops[k], lanes_load(logits + i + k * LANES));
    return lanes_largest(lanes_max(lanes_max(tops[0], tops[1]), lanes_max(tops[2], tops[3])));
}

/* Coefficients come highest power first. */
static inline void polynomial(const floats *x, const float *coefficients, int count, floats *out) {
    EACH(k) out[k] = lanes_all(coefficients[0]);
#pragma GCC unroll 16
    for (int i = 1; i < count; i++)
        EACH(k) out[k] = lanes_fma(out[k], x[k], lanes_all(coefficients[i]));
}

/* Fitted for the least largest relative error: e^x for |x| < 0.349 within 2e-8, and (e^x - 1 - x) / x² for |x| < 2
 * within 1.3e-7. */
static const float EXP[] = {0.00138361158F, 0.00837539509F, 0.0416682698F, 0.166664138F, 0.499999911F, 1, 1};
static const float CURVE[] = {2.81623471e-07F, 2.98431883e-06F, 2.48479464e-05F, 0.000197741087F, 0.00138869754F,
                              0.00833404902F,  0.0416668467F,   0.166666463F,    0.49999997F};

/* weights = e^logits / 2^exponent, or 0 below 2^-100. Gives their sum. */
static double weigh(const float *logits, int64_t count, float exponent, float *weights) {
    /* Adding 1.5 · 2^23 rounds to a whole number, and leaves it in the low bits. */
    const floats shifter = lanes_all(0x1.8p23F + 127 - exponent), lowest = lanes_all((exponent - 100) * 0.6931472F);
    doubles sums = {0};
    for (int64_t i = 0; i < count; i += STEP) {
        floats x[GROUP], shifted[GROUP], n[GROUP], r[GROUP], group[GROUP];
        EACH(k) x[k] = lanes_load(logits + i + k * LANES);
        EACH(k) shifted[k] = lanes_fma(x[k], lanes_all(1.44269504F), shifter);
        EACH(k) n[k] = shifted[k] - shifter;
        EACH(k) r[k] = lanes_fma(n[k], lanes_all(-0.693359375F), x[k]);
        EACH(k) r[k] = lanes_fma(n[k], lanes_all(2.12194440e-4F), r[k]);
        polynomial(r, EXP, COUNT_OF(EXP), group);
        EACH(k) group[k] = (floats)((ints)(group[k] * (floats)((words)shifted[k] << 23)) & ~(x[k] < lowest));
        EACH(k) lanes_store(weights + i + k * LANES, group[k]);
        sums += widen(group);
    }
    return total(sums);
}

typedef struct {
    const float *logits;
    float weights[DIVERGENCE_CHUNK];
    float top;
    double sum, mass;
} weighed;

typedef struct {
    double excess, offset; /* the means of e^d - 1 - d and of e^d - 1 */
} moments;

static moments moments_about(const weighed *reference, const weighed *candidate, int64_t count, double centre) {
    const floats centre_high = lanes_all((float)centre), centre_low = lanes_all((float)(centre - (float)centre));
    const floats rescale = lanes_all((float)(reference->sum / candidate->sum));
    float deviations[DIVERGENCE_CHUNK];
    for (int64_t i = 0; i < count; i += LANES) {
        floats a = lanes_load(reference->logits + i), b = lanes_load(candidate->logits + i);
        /* Knuth's two-sum: difference + error is b - a exactly. */
        floats difference = b - a, a_part = b - difference;
        floats error = (b - (difference + a_part)) + (a_part - a);
        floats d = (difference - centre_high) + (error - centre_low);
        /* A token that the reference rules out adds only its q, as any far d does where p is 0. */
        lanes_store(deviations + i, lanes_select(a > -INFINITY, d, lanes_all(2)));
    }
    doubles excess = {0}, offset = {0};
    for (int64_t i = 0; i < count; i += STEP) {
        floats d[GROUP], curve[GROUP], terms[GROUP], changes[GROUP];
        EACH(k) d[k] = lanes_load(deviations + i + k * LANES);
        polynomial(d, CURVE, COUNT_OF(CURVE), curve);
        EACH(k) {
            floats p = lanes_load(reference->weights + i + k * LANES), slope = p * d[k];
            floats gain = lanes_fma(rescale, lanes_load(candidate->weights + i + k * LANES), -p);
            ints is_near = lanes_abs(d[k]) < 2.0F;
            terms[k] = lanes_select(is_near, slope * d[k] * curve[k], gain - slope);
            changes[k] = lanes_select(is_near, terms[k] + slope, gain);
        }
        excess += widen(terms);
        offset += widen(changes);
    }
    return (moments){total(excess) / reference->sum, total(offset) / reference->sum};
}

static bool weigh_side(const float *logits, int64_t count, weighed *side) {
    side->logits = logits;
    side->top = largest(logits, count);
    if (!(fabsf(side->top) < LARGEST_LOGIT))
        return false;
    float exponent = rintf(side->top * 1.44269504F);
    side->sum = weigh(logits, count, exponent, side->weights);
    side->mass = exponent * M_LN2 + log(side->sum);
    return isfinite(side->mass);
}

static divergence measure_whole_steps(const float *reference, const float *candidate, int64_t count) {
    weighed p, q;
    if (!weigh_side(reference, count, &p) || !weigh_side(candidate, count, &q))
        return divergence_kernels_scalar.measure(reference, candidate, count);
    double ratio = q.mass - p.mass, kld = 0;
    for (int round = 0; round < DIVERGENCE_CENTRINGS; round++) {
        moments found = moments_about(&p, &q, count, ratio);
        if (!isfinite(found.excess))
            return divergence_kernels_scalar.measure(reference, candidate, count);
        double half_square = found.offset * found.offset / 2;
        ratio += found.offset - half_square;
        kld = MAX(0, found.excess - half_square);
        if (2 * half_square <= found.excess)
            break;
    }
    return (divergence){p.mass, p.mass + ratio, ratio, kld, p.top, q.top};
}

static divergence measure(const float *reference, const float *candidate, int64_t count) {
    if (count % STEP == 0)
        return measure_whole_steps(reference, candidate, count);
    float a[DIVERGENCE_CHUNK], b[DIVERGENCE_CHUNK];
    int64_t padded = count + STEP - count % STEP;
    for (int64_t i = 0; i < padded; i++) {
        a[i] = i < count ? reference[i] : -INFINITY;
        b[i] = i < count ? candidate[i] : -INFINITY;
    }
    return measure_whole_steps(a, b, padded);
}

SIMD_TABLE(divergence_kernels) = {measure};
