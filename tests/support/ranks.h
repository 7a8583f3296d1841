/* Real ranks on this machine. Their messages stay in shared memory or on the loopback. */
#pragma once

#include "support.h"

#define LAUNCH "timeout 300 mpiexec -iface lo -localhost 127.0.0.1 -n "
/* Follow it with the number of ranks. A hang ends in status 124. */
#define MPIEXEC "UCX_TLS=self,sm " LAUNCH
/* The same over TCP, with each rank taken for a host of its own. */
#define MPIEXEC_TCP "MPIR_CVAR_NOLOCAL=1 UCX_TLS=self,tcp UCX_NET_DEVICES=lo " LAUNCH
/* Goes before the command. Rank N then works in the folder hostN, with a cache there, as if on a machine of its own. */
#define APART "sh -c 'cd host$PMI_RANK && XDG_CACHE_HOME=$PWD exec \"$@\"' - "

/* In a build without MPI, the test says so and skips. */
void require_mpi(fixture *test);
/* Makes the folders for APART, each with copies of `files`. */
void make_hosts(fixture *test, int count, const char *files);
int count_occurrences(const char *text, const char *part);

/* For a test program that mpiexec starts in place of snug, so that one rank meets its fate at a chosen point. The words
 * are RANK FATE PHASE FRACTION, and the fate is "dies" or "fails". Rank 0 prints its progress and notes, and every rank
 * its error. Gives the exit status. */
typedef snug_result *rank_command(snug_context *context, char **more_words);
int run_as_rank(char **words, rank_command *command);
