/* The command under mpiexec or srun. Rank 0 reads the command line and does all the printing. The other ranks wait for
 * its word, which is either to run the command too or to end with a status. */
#pragma once

#include "mpi/mpi_link.h"

typedef struct {
    snug_team team;       /* of size 1 in a plain run */
    const mpi_link *link; /* NULL in a plain run */
    bool owes_readiness;
} ranks;

/* True if this process is to read its command line. Call ranks_leave whatever the outcome. */
bool ranks_join(ranks *self, int count, char **arguments, int *status);
/* Just before a command runs. Refuses, aloud, one that does not split. */
bool ranks_start(ranks *self, const char *command_name, bool splits);
/* Whether no rank has an `error`, which is otherwise empty. Rank 0 prints the first. */
bool ranks_are_ready(ranks *self, const char *error);
/* The status that all ranks end with: rank 0's. */
int ranks_leave(ranks *self, int status);
