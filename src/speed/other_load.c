#include "speed/other_load.h"

#include "os/host.h"

#include <time.h>

/* The system counts in ticks of 10 ms, so a shorter measurement can hide a busy neighbour. */
#define TICK_SECONDS 0.01
#define SHORTEST_SECONDS 0.1

processor_clocks processor_clocks_now(void) {
    struct timespec own;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &own);
    processor_clocks now = {.wall = host_seconds(), .own = (double)own.tv_sec + (double)own.tv_nsec * 1e-9};
    host_processor_seconds(&now.machine_busy, &now.machine_idle);
    return now;
}

/* An idle desktop takes up to a fifth of a core. */
load_state other_load_between(processor_clocks start, processor_clocks end, int threads) {
    double wall = end.wall - start.wall, busy = end.machine_busy - start.machine_busy;
    double harmless_cores = MAX(0.2, 0.05 * threads), rounding = TICK_SECONDS * (2 + threads);
    if (busy - (end.own - start.own) > harmless_cores * wall + rounding)
        return LOAD_FLOOR;
    return wall < SHORTEST_SECONDS || busy + end.machine_idle - start.machine_idle <= 0 ? LOAD_UNKNOWN : LOAD_QUIET;
}
