#include "curvature/survey.h"

#include "base/parallel.h"
#include "base/size.h"

#include <stdlib.h>

enum { STRIP_COLUMNS = 1024 };

typedef struct {
    const row_kernels *kernels;
    const survey *wanted;
    activation_peaks *peaks; /* by strip */
    float *squares;          /* [strip][vector] */
} strips;

static bool survey_strip(void *user, int64_t strip, int worker) {
    (void)worker;
    const strips *job = user;
    const survey *wanted = job->wanted;
    int64_t first = strip * STRIP_COLUMNS, columns = MIN(STRIP_COLUMNS, wanted->width - first);
    activation_peaks peaks = {0};
    for (int64_t i = 0; i < wanted->count; i++) {
        const float *values = wanted->vectors + i * wanted->width + first;
        job->squares[strip * wanted->count + i] = job->kernels->dot(values, values, columns);
        if (wanted->column_squares && i >= wanted->first_summed)
            job->kernels->add_product(wanted->column_squares + first, values, values, 1, columns);
        if (wanted->peaks)
            job->kernels->raise_peaks(&peaks, values, columns);
    }
    job->peaks[strip] = peaks;
    return true;
}

bool survey_vectors(snug_context *context, const survey *wanted) {
    int64_t count = divide_up(wanted->width, STRIP_COLUMNS);
    activation_peaks *peaks = calloc(count, sizeof *peaks + wanted->count * sizeof(float));
    if (!peaks)
        return fail_out_of_memory(context);
    strips job = {KERNELS(row_kernels, context->cpu), wanted, peaks, (float *)(peaks + count)};
    bool ok = parallel_for(context, count, survey_strip, &job);
    for (int64_t strip = 0; ok && strip < count; strip++) {
        for (int64_t i = 0; i < wanted->count; i++)
            wanted->squares[i] = (strip ? wanted->squares[i] : 0) + job.squares[strip * wanted->count + i];
        if (wanted->peaks)
            *wanted->peaks = (activation_peaks){MAX(wanted->peaks->value, peaks[strip].value),
                                                MAX(wanted->peaks->block_sum, peaks[strip].block_sum)};
    }
    free(peaks);
    return ok;
}
