/* Every twin against long doubles. */
#include "base/random.h"
#include "kernel/divergence.h"
#include "os/host.h"
#include "support/support.h"

enum { MAX_COUNT = 5000 };

static long double log_mass(const float *logits, int count) {
    long double top = -INFINITY, total = 0;
    for (int i = 0; i < count; i++)
        top = fmaxl(top, logits[i]);
    for (int i = 0; i < count; i++)
        total += expl(logits[i] - top);
    return top + logl(total);
}

/* The textbook sum, and where even long doubles cancel too much in it, log E[e^d] - E[d] about the top token. */
static long double exact_kld(const float *a, const float *b, int count) {
    long double mass_a = log_mass(a, count), mass_b = log_mass(b, count), sum = 0, mean = 0, excess = 0;
    int top = 0;
    for (int i = 0; i < count; i++) {
        top = a[i] > a[top] ? i : top;
        sum += a[i] == -INFINITY ? 0 : expl(a[i] - mass_a) * ((a[i] - mass_a) - (b[i] - mass_b));
    }
    if (sum > 1e-5)
        return sum;
    for (int i = 0; i < count; i++) {
        long double d = ((long double)b[i] - a[i]) - ((long double)b[top] - a[top]), p = expl(a[i] - mass_a);
        mean += p == 0 ? 0 : p * d;
        excess += p == 0 || d > 1 ? expl(b[i] - (long double)b[top] + a[top] - mass_a) - p : p * expm1l(d);
    }
    return log1pl(excess) - mean;
}

static divergence measure_all(cpu_level level, const float *a, const float *b, int count) {
    divergence parts[MAX_COUNT / DIVERGENCE_CHUNK + 1];
    int chunks = 0;
    for (int at = 0; at < count; at += DIVERGENCE_CHUNK)
        parts[chunks++] =
            KERNELS(divergence_kernels, level)->measure(a + at, b + at, MIN(DIVERGENCE_CHUNK, count - at));
    return divergence_join(parts, chunks);
}

/* Gives the largest relative error. Divergences under 1e-20 are held to that much absolutely. */
static double check(const float *a, const float *b, int count) {
    double expected = (double)exact_kld(a, b, count), worst = 0;
    for (cpu_level level = 0; level < CPU_LEVEL_COUNT; level++) {
        if (!host_runs(level))
            continue;
        divergence found = measure_all(level, a, b, count);
        assert_true(found.kld >= 0);
        assert_near(found.kld, expected, 1e-6 * expected + 1e-20);
        assert_near(found.reference_mass, (double)log_mass(a, count), 3e-7);
        assert_near(found.candidate_mass, (double)log_mass(b, count), 3e-7);
        worst = fmax(worst, fabs(found.kld - expected) / (expected + 1e-14));
    }
    return worst;
}

static void every_scale_of_logit_and_of_difference(void **state) {
    (void)state;
    static const double SPREADS[] = {0.01, 2.5, 12, 3000}, NOISES[] = {1e-6, 1e-4, 0.01, 0.3, 1.5, 20, 3000};
    static const double SHIFTS[][2] = {{0, 0}, {15, -3.7}, {9900, 9900}, {-1e4, 1e4}};
    static const int COUNTS[] = {2, 33, 768, 769, MAX_COUNT};
    uint64_t random = 1;
    double worst = 0;
    float a[MAX_COUNT], b[MAX_COUNT];
    for (size_t at = 0; at < 2 * COUNT_OF(SPREADS) * COUNT_OF(NOISES) * COUNT_OF(SHIFTS) * COUNT_OF(COUNTS); at++) {
        size_t rest = at / 2;
        double spread = SPREADS[rest % COUNT_OF(SPREADS)],
               noise = NOISES[(rest /= COUNT_OF(SPREADS)) % COUNT_OF(NOISES)];
        const double *shift = SHIFTS[(rest /= COUNT_OF(NOISES)) % COUNT_OF(SHIFTS)];
        int count = COUNTS[rest / COUNT_OF(SHIFTS)];
        for (int i = 0; i < count; i++) {
            double logit = spread * random_normal(&random);
            a[i] = (float)(logit + shift[0]);
            b[i] = (float)(logit + shift[1] + noise * random_normal(&random));
            if (at % 2 && i > 0 && random_below(&random, 8) == 0) {
                a[i] = -INFINITY;
                b[i] = i % 2 ? b[i] : -INFINITY;
            }
        }
        worst = fmax(worst, check(a, b, count));
    }
    print_message("largest relative error: %.2g\n", worst);
}

static void fill(float *logits, double spread, uint64_t seed) {
    for (int i = 0; i < MAX_COUNT; i++)
        logits[i] = (float)(spread * random_normal(&seed));
}

static void one_sure_token_and_one_changed_bit(void **state) {
    (void)state;
    float a[MAX_COUNT], b[MAX_COUNT];
    for (int lead = 0; lead <= 40; lead += 4) {
        fill(a, 1, 1);
        fill(b, 1.001, 1);
        a[900] = (float)lead;
        b[900] = (float)lead + 0.001F;
        check(a, b, MAX_COUNT);
        fill(b, 1, 1);
        b[900] = nextafterf(a[900] += 3, INFINITY);
        check(a, b, MAX_COUNT);
    }
}

static void equal_logits_give_exactly_zero(void **state) {
    (void)state;
    float a[MAX_COUNT];
    for (cpu_level level = 0; level < CPU_LEVEL_COUNT; level++) {
        for (int power = -1; host_runs(level) && power <= 5; power++) {
            fill(a, pow(10, power), 2);
            a[7] = -INFINITY;
            assert_true(measure_all(level, a, a, MAX_COUNT).kld == 0);
        }
    }
}

static void masked_chunks_and_values_that_are_not_numbers(void **state) {
    (void)state;
    float a[MAX_COUNT], b[MAX_COUNT];
    static const float MASKS[] = {-INFINITY, -3e38F, -1e9F, -65504};
    for (size_t mask = 0; mask < COUNT_OF(MASKS); mask++) {
        fill(a, 3, 3);
        fill(b, 3.1, 3);
        for (int i = 700; i < 2500; i++) {
            a[i] = MASKS[mask];
            b[i] = i < 1600 ? MASKS[mask] : b[i];
        }
        check(a, b, MAX_COUNT);
    }
    for (cpu_level level = 0; level < CPU_LEVEL_COUNT; level++) {
        for (int at = 0; host_runs(level) && at < MAX_COUNT; at += 263) {
            fill(a, 3, 4);
            fill(b, 3, 5);
            b[at] = -INFINITY;
            assert_true(measure_all(level, a, b, MAX_COUNT).kld == INFINITY);
            b[at] = at % 2 ? NAN : INFINITY;
            assert_true(isnan(measure_all(level, a, b, MAX_COUNT).candidate_mass));
            assert_true(isfinite(measure_all(level, a, b, MAX_COUNT).reference_mass));
            assert_true(isnan(measure_all(level, b, a, MAX_COUNT).reference_mass));
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_scale_of_logit_and_of_difference),
        cmocka_unit_test(one_sure_token_and_one_changed_bit),
        cmocka_unit_test(equal_logits_give_exactly_zero),
        cmocka_unit_test(masked_chunks_and_values_that_are_not_numbers),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
