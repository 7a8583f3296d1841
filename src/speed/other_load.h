/* Processor time that went to other programs, or to other guests of the host, while snug measured. */
#pragma once

#include "speed/bench.h"

/* In seconds since some fixed time. The two of the machine are 0 where the system does not tell. */
typedef struct {
    double wall, own;
    double machine_busy, machine_idle; /* of all cores together */
} processor_clocks;

processor_clocks processor_clocks_now(void);
load_state other_load_between(processor_clocks start, processor_clocks end, int threads);
