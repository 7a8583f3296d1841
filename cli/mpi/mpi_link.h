/* What libsnug-mpi.so offers. The command loads it only under a launcher, so a plain run never touches MPI. */
#pragma once

#include "snug.h"

typedef struct {
    /* Starts MPI, and fills in all of `team`. */
    void (*join)(snug_team *team);
    /* Waits for all ranks. */
    void (*leave)(void);
} mpi_link;

extern const mpi_link SNUG_MPI_LINK;
