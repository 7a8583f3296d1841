/* The whole scorer on 16,384 × 154,880 made-up logits, with its peak memory. Usage: divergence [POSITIONS] */
#include "base/random.h"
#include "measure/score.h"
#include "os/host.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

enum { VOCABULARY = 154880 };

typedef struct {
    side base;
    const float *logits;
} constant_side;

static bool repeat_logits(const side *self, const position_tile *tile, int64_t first, int64_t count, float *logits) {
    for (int64_t i = 0; i < tile->positions; i++)
        memcpy(logits + i * count, ((const constant_side *)self)->logits + first, count * sizeof *logits);
    return true;
}

static bool score_one_long_row(pool *memory, int64_t positions, const float *reference, const float *candidate) {
    token_row row = {POOL_ARRAY(memory, int32_t, positions + 1), positions + 1};
    panel rows = {.rows = &row, .labels = &(row_label){.id = "long"}, .count = 1, .vocabulary = VOCABULARY};
    side base = {*memory, "made up", .rows = &rows, .vocabulary = VOCABULARY, .logits = repeat_logits};
    constant_side sides[] = {{base, reference}, {base, candidate}};
    scores scored;
    double started = host_seconds();
    if (!row.tokens ||
        !score_sides(memory, &(score_request){.rows = &rows}, &sides[0].base, &(side *){&sides[1].base}, 1, &scored))
        return false;
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    printf("%" PRId64 " x %d logits: KLD %.9f in %.1f s, peak memory %ld MiB\n", scored.positions, VOCABULARY,
           row_scores_kld(scored.rows), host_seconds() - started, usage.ru_maxrss / 1024);
    return true;
}

int main(int count, char **arguments) {
    pool memory = {.context = snug_context_new()};
    float *reference = memory.context ? POOL_ARRAY(&memory, float, 2 * VOCABULARY) : NULL;
    if (!reference)
        return EXIT_FAILURE;
    float *candidate = reference + VOCABULARY;
    uint64_t random = 1;
    for (int i = 0; i < VOCABULARY; i++) {
        reference[i] = (float)(3 * random_normal(&random));
        candidate[i] = reference[i] + (float)(0.3 * random_normal(&random));
    }
    bool ok = score_one_long_row(&memory, count > 1 ? strtol(arguments[1], NULL, 10) : 16384, reference, candidate);
    if (!ok)
        fprintf(stderr, "%s\n", snug_error(memory.context));
    pool_free(&memory);
    snug_context_free(memory.context);
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}
