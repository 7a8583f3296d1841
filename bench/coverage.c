/* How often the 95% interval covers the true mean of simulated documents. Usage: coverage [TRIALS] */
#include "../tests/support/clusters.h"

#include <stdio.h>
#include <stdlib.h>

int main(int count, char **arguments) {
    static const size_t DOCUMENTS[] = {10, 26, 100, 500};
    static const double SPREADS[] = {0.3, 0.6, 1.0};
    long trials = count > 1 ? strtol(arguments[1], NULL, 10) : 2000;
    snug_context *context = snug_context_new();
    bool ok = context && trials > 0;
    printf("documents  coverage where the log of a document's level spreads by 0.3, 0.6, 1.0\n");
    for (size_t d = 0; ok && d < COUNT_OF(DOCUMENTS); d++) {
        printf("%9zu", DOCUMENTS[d]);
        for (size_t s = 0; ok && s < COUNT_OF(SPREADS); s++) {
            uint64_t random = random_stream(d, s);
            long covered = 0;
            for (long trial = 0; ok && trial < trials; trial++) {
                cluster clusters[500];
                interval found;
                clusters_simulate(&random, SPREADS[s], clusters, DOCUMENTS[d]);
                ok = bootstrap_mean(context, clusters, DOCUMENTS[d], trial, &found);
                covered += found.low <= 1 && 1 <= found.high;
            }
            printf("%8.1f%%", 100.0 * (double)covered / (double)trials);
        }
        printf("\n");
        fflush(stdout);
    }
    snug_context_free(context);
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}
