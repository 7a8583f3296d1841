/* Checks every vector twin that this processor runs against its scalar kernel. With --time it also times them, on one
 * core. It does without cmocka, so that `make test-neon` can cross-compile it. */
#include "os/host.h"
#include "support/twins.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { TIMED_ROUNDS = 200 };

/* Inputs may point into `data`, so a kernel always runs there, and `start` only keeps a copy. */
typedef struct {
    twin_data data, start;
    double expected[TWIN_RESULTS], found[TWIN_RESULTS];
} bench;

static int results_at(const twin_family *family, int which, cpu_level level, bench *room, double *out) {
    room->data = room->start;
    family->run(which, level, &room->data);
    return family->results(which, &room->data, out);
}

static int count_strays(const twin_case *known, const double *expected, const double *found, int count) {
    int strays = 0;
    for (int i = 0; i < count; i++)
        strays += found[i] != expected[i] &&
                  !(fabs(found[i] - expected[i]) <= known->tolerance * (known->floor + fabs(expected[i])));
    return strays;
}

/* Leaves trial 0 in the room. */
static bool check(const twin_family *family, int which, const twin_case *known, bench *room) {
    int strays[CPU_LEVEL_COUNT] = {0}, total = 0;
    for (int trial = known->trials - 1; trial >= 0; trial--) {
        family->prepare(which, trial, &room->data);
        room->start = room->data;
        total += results_at(family, which, CPU_SCALAR, room, room->expected);
        for (cpu_level level = CPU_SCALAR + 1; level < CPU_LEVEL_COUNT; level++)
            if (host_runs(level))
                strays[level] += count_strays(known, room->expected, room->found,
                                              results_at(family, which, level, room, room->found));
    }
    bool ok = true;
    for (cpu_level level = CPU_SCALAR + 1; level < CPU_LEVEL_COUNT; level++)
        if (strays[level] > known->strays * total) {
            printf("FAILED %s: %d of %s's %d results differ\n", known->name, strays[level], cpu_level_name(level),
                   total);
            ok = false;
        }
    return ok;
}

/* The twins take turns, and each one's best round counts. */
static void show_times(const twin_family *family, int which, const twin_case *known, bench *room) {
    double best[CPU_LEVEL_COUNT] = {0};
    for (int round = 0; round < TIMED_ROUNDS; round++)
        for (cpu_level level = 0; level < CPU_LEVEL_COUNT; level++) {
            if (!host_runs(level))
                continue;
            room->data = room->start;
            double started = host_seconds();
            family->run(which, level, &room->data);
            double seconds = host_seconds() - started;
            best[level] = round == 0 ? seconds : MIN(best[level], seconds);
        }
    printf("%-24s scalar %7.2f ns a value", known->name, best[CPU_SCALAR] * 1e9 / (double)room->data.length);
    for (cpu_level level = CPU_SCALAR + 1; level < CPU_LEVEL_COUNT; level++)
        if (host_runs(level))
            printf("   %s %6.2f ns, %5.1f times", cpu_level_name(level), best[level] * 1e9 / (double)room->data.length,
                   best[CPU_SCALAR] / best[level]);
    putchar('\n');
}

int main(int count, char **arguments) {
    const twin_family *families[] = {&ROW_TWINS, &ATTENTION_TWINS, &DIVERGENCE_TWINS, &ROUNDING_TWINS, &INTEGER_TWINS};
    bool timed = count > 1 && strcmp(arguments[1], "--time") == 0;
    bench *room = calloc(1, sizeof *room);
    int cases = 0, failures = !room;
    twin_case known;
    for (size_t i = 0; room && i < COUNT_OF(families); i++)
        for (int which = 0; families[i]->describe(which, &known); which++, cases++) {
            failures += !check(families[i], which, &known, room);
            if (timed)
                show_times(families[i], which, &known, room);
        }
    printf("%d cases, %d failed, on", cases, failures);
    for (cpu_level level = 0; level < CPU_LEVEL_COUNT; level++)
        if (host_runs(level))
            printf(" %s", cpu_level_name(level));
    putchar('\n');
    free(room);
    return failures ? EXIT_FAILURE : EXIT_SUCCESS;
}
