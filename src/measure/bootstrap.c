/* The cluster bootstrap of a ratio of sums (Davison and Hinkley, 1997). Divergences are skewed, so with few clusters
 * the percentile interval is too short; the studentized one is used until the two nearly agree. */
#include "measure/bootstrap.h"

#include "base/parallel.h"
#include "base/pool.h"
#include "base/quantile.h"
#include "base/random.h"

enum {
    WIDENED_BELOW = 20,
    STUDENTIZED_BELOW = 500,
    RESAMPLES = 10000,
    FEWER_RESAMPLES = 2000,
    FEWER_FROM = 5000,
    RESAMPLES_PER_TASK = 250
};

const char *bootstrap_method(size_t count) {
    return count < STUDENTIZED_BELOW ? "studentized" : "percentile";
}

int64_t bootstrap_resamples(size_t count) {
    return count < FEWER_FROM ? RESAMPLES : FEWER_RESAMPLES;
}

/* Sums over clusters of e = sum - mean · count, and of n = count. */
typedef struct {
    double e, n, ee, en, nn;
} tally;

static inline void tally_add(tally *sums, cluster one, double mean) {
    double e = one.sum - mean * one.count;
    sums->e += e;
    sums->n += one.count;
    sums->ee += e * e;
    sums->en += e * one.count;
    sums->nn += one.count * one.count;
}

/* Of the ratio, by the delta method. Where the clusters are all alike it is 0, and not rounding noise. */
static double standard_error(const tally *sums) {
    double shift = sums->e / sums->n, squares = sums->ee - 2 * shift * sums->en + shift * shift * sums->nn;
    return squares > 1e-10 * sums->ee ? sqrt(squares) / sums->n : 0;
}

typedef struct {
    const cluster *clusters;
    size_t count;
    uint64_t seed;
    double mean;
    double *shifts, *pivots; /* a resample's mean minus the sample's; that over the resample's standard error */
} resampling;

static bool resample_some(void *user, int64_t task, int worker) {
    (void)worker;
    const resampling *job = user;
    uint64_t state = random_stream(job->seed, task);
    for (int64_t at = task * RESAMPLES_PER_TASK; at < (task + 1) * RESAMPLES_PER_TASK; at++) {
        tally sums = {0};
        for (size_t i = 0; i < job->count; i++)
            tally_add(&sums, job->clusters[random_below(&state, job->count)], job->mean);
        job->shifts[at] = sums.e / sums.n;
        job->pivots[at] = sums.e == 0 ? 0 : job->shifts[at] / standard_error(&sums);
    }
    return true;
}

/* False where most clusters are alike, so that resamples without any spread reach the interval's ends. */
static bool studentize(const resampling *job, int64_t resamples, interval *out) {
    tally sums = {0};
    for (size_t i = 0; i < job->count; i++)
        tally_add(&sums, job->clusters[i], job->mean);
    /* A small sample often lacks its rare bad documents, which no resample can know. bench/coverage.c checks this. */
    double tail = 0.025 * MIN(1, (double)job->count / WIDENED_BELOW);
    out->low = job->mean - unsorted_quantile(job->pivots, resamples, 1 - tail) * standard_error(&sums);
    out->high = job->mean - unsorted_quantile(job->pivots, resamples, tail) * standard_error(&sums);
    return isfinite(out->low) && isfinite(out->high);
}

bool bootstrap_mean(snug_context *context, const cluster *clusters, size_t count, uint64_t seed, interval *out) {
    cluster whole = {0};
    for (size_t i = 0; i < count; i++) {
        whole.sum += clusters[i].sum;
        whole.count += clusters[i].count;
    }
    *out = (interval){whole.sum / whole.count, NAN, NAN};
    if (count < BOOTSTRAP_MIN_CLUSTERS || !isfinite(out->mean))
        return true;
    pool memory = {.context = context};
    int64_t resamples = bootstrap_resamples(count);
    resampling job = {clusters,
                      count,
                      seed,
                      out->mean,
                      POOL_ARRAY(&memory, double, resamples),
                      POOL_ARRAY(&memory, double, resamples)};
    bool ok = !memory.failed && parallel_for(context, resamples / RESAMPLES_PER_TASK, resample_some, &job);
    if (ok && !(count < STUDENTIZED_BELOW && studentize(&job, resamples, out))) {
        out->low = job.mean + unsorted_quantile(job.shifts, resamples, 0.025);
        out->high = job.mean + unsorted_quantile(job.shifts, resamples, 0.975);
    }
    pool_free(&memory);
    return ok;
}
