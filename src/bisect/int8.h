/* The 8-bit weight formats of other runtimes, simulated: values are rounded as an exporter would, and stay floats. */
#pragma once

#include "base/context.h"

typedef struct {
    const char *name, *short_name; /* "int8-b32", "b32" */
    int block;                     /* weights that share an f16 scale */
    bool asymmetric;               /* and an 8-bit zero point */
} simulated_type;

enum { SIMULATED_TYPE_COUNT = 3, SIMULATED_FLOAT_BYTES = 2 };
/* The first is also the type of a lowered embedding. */
extern const simulated_type SIMULATED_TYPES[SIMULATED_TYPE_COUNT];

/* In any letter case; NULL if there is none. */
const simulated_type *simulated_type_find(const char *name);
/* `count` is a whole number of blocks. */
uint64_t simulated_bytes(const simulated_type *type, uint64_t count);
/* In place. False if a value is beyond f16. */
bool simulated_round(const simulated_type *type, float *values, int64_t count);
