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

static float largest(const float *logits, int64_t count) {
    floats tops[GROUP] = {lanes_all(-INFINITY), lanes_all(-INFINITY), lanes_all(-INFINITY), lanes_all(-INFINITY)};
    for (int64_t i = 0; i < count; i += STEP)
#pragma GCC unroll 4
        for (int k = 0; k < GROUP; k++)
            tops[k] = lanes_max(tops[k], lanes_load(logits + i + k * LANES));
    return lanes_largest(lanes_max(lanes_max(tops[0], tops[1]), lanes_max(tops[2], tops[3])));
}

/* weights = e^logits / 2^exponent, or 0 below 2^-100. Gives their sum. */
static double weigh(const float *logits, int64_t count, float exponent, float *weights) {
    /* Adding 1.5 · 2^23 rounds to a whole number, and leaves it in the low bits. */
    const floats shifter = lanes_all(0x1.8p23F + 127 - exponent), lowest = lanes_all((exponent - 100) * 0.6931472F);
    doubles sums = {0};
    for (int64_t i = 0; i < count; i += STEP) {
        floats group[GROUP];
#pragma GCC unroll 4
        for (int k = 0; k < GROUP; k++) {
            floats x = lanes_load(logits + i + k * LANES);
            floats shifted = lanes_fma(x, lanes_all(1.44269504F), shifter), n = shifted - shifter;
            floats r = lanes_fma(n, lanes_all(2.12194440e-4F), lanes_fma(n, lanes_all(-0.693359375F), x));
            floats square = r * r;
            floats high = lanes_fma(lanes_fma(r, lanes_all(1.0F / 5040), lanes_all(1.0F / 720)), square,
                                    lanes_fma(r, lanes_all(1.0F / 120), lanes_all(1.0F / 24)));
            floats curve = lanes_fma(high, square, lanes_fma(r, lanes_all(1.0F / 6), lanes_all(0.5F)));
            floats power = (floats)((words)shifted << 23);
            group[k] = (floats)((ints)lanes_fma(lanes_fma(curve, square, r), power, power) & ~(x < lowest));
            lanes_store(weights + i + k * LANES, group[k]);
        }
        sums += widen(group);
    }
    return total(sums);
}

/* (e^d - 1 - d) / d² for |d| < 2: Taylor's series, its even and odd powers side by side. */
static inline floats excess_over_square(floats d, floats square) {
    static const float EVEN[] = {1.0F / 479001600, 1.0F / 3628800, 1.0F / 40320, 1.0F / 720, 1.0F / 24, 1.0F / 2};
    static const float ODD[] = {1.0F / 39916800, 1.0F / 362880, 1.0F / 5040, 1.0F / 120, 1.0F / 6};
    floats even = lanes_all(1.0F / 87178291200.0F), odd = lanes_all(1.0F / 6227020800.0F);
#pragma GCC unroll 6
    for (size_t i = 0; i < COUNT_OF(EVEN); i++)
        even = lanes_fma(even, square, lanes_all(EVEN[i]));
#pragma GCC unroll 5
    for (size_t i = 0; i < COUNT_OF(ODD); i++)
        odd = lanes_fma(odd, square, lanes_all(ODD[i]));
    return lanes_fma(odd, d, even);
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
    doubles excess = {0}, offset = {0};
    for (int64_t i = 0; i < count; i += STEP) {
        floats terms[GROUP], changes[GROUP];
#pragma GCC unroll 4
        for (int k = 0; k < GROUP; k++) {
            int64_t at = i + k * LANES;
            floats a = lanes_load(reference->logits + at), b = lanes_load(candidate->logits + at);
            floats p = lanes_load(reference->weights + at);
            floats gain = lanes_fma(rescale, lanes_load(candidate->weights + at), -p);
            /* Knuth's two-sum: difference + error is b - a exactly. */
            floats difference = b - a, a_part = b - difference;
            floats error = (b - (difference + a_part)) + (a_part - a);
            floats d = (difference - centre_high) + (error - centre_low), square = d * d;
            floats slope = (floats)((ints)(p * d) & (a > -INFINITY));
            floats near = p * square * excess_over_square(d, square);
            ints is_near = square < 4.0F;
            terms[k] = lanes_select(is_near, near, gain - slope);
            changes[k] = lanes_select(is_near, near + slope, gain);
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
