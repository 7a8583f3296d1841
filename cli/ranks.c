#include "ranks.h"

#include "command.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Any other word is an exit status. */
enum { RUN_THE_COMMAND = -1 };

/* A launcher within another's job comes first. Slurm's other counts are set in a batch script too, which is no rank. */
static const struct {
    const char *rank, *size;
} LAUNCHERS[] = {
    {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
    {"PMI_RANK", "PMI_SIZE"},
    {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS"},
};

static void read_launcher(snug_team *team) {
    /* `srun --pty` gives a shell to its first task alone. */
    size_t count = sizeof LAUNCHERS / sizeof *LAUNCHERS - (getenv("SLURM_PTY_PORT") != NULL);
    for (size_t i = 0; i < count; i++) {
        const char *rank = getenv(LAUNCHERS[i].rank), *size = getenv(LAUNCHERS[i].size);
        if (rank && size) {
            team->rank = (int)strtol(rank, NULL, 10);
            team->size = (int)strtol(size, NULL, 10);
            return;
        }
    }
}

/* It lies beside libsnug. */
static const mpi_link *load_link(const ranks *self) {
    Dl_info library = {0};
    dladdr((const void *)snug_version, &library);
    const char *name = library.dli_fname ? library.dli_fname : "", *slash = strrchr(name, '/');
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%.*slibsnug-mpi.so", slash ? (int)(slash + 1 - name) : 0, name);
    /* MPI's own plug-ins look for its symbols. */
    void *module = dlopen(path, RTLD_NOW | RTLD_GLOBAL);
    const mpi_link *link = module ? dlsym(module, "SNUG_MPI_LINK") : NULL;
    if (!link && self->team.rank == 0)
        complain("this snug has no MPI, so it cannot run as %d ranks; run it once, or build it with MPI (%s)",
                 self->team.size, dlerror());
    return link;
}

static bool connect_ranks(ranks *self) {
    const mpi_link *link = load_link(self);
    if (!link)
        return false;
    snug_team joined;
    link->join(&joined);
    if (joined.size == self->team.size) {
        *self = (ranks){.team = joined, .link = link};
        return true;
    }
    link->leave();
    if (self->team.rank == 0)
        complain("the launcher started %d ranks, but snug's MPI sees %d; use that MPI's mpiexec, or srun --mpi=pmi2",
                 self->team.size, joined.size);
    return false;
}

/* FNV-1a. */
static uint64_t hash_words(int count, char **words) {
    uint64_t hash = UINT64_C(14695981039346656037);
    for (int i = 0; i < count; i++)
        for (size_t at = 0, size = strlen(words[i]) + 1; at < size; at++)
            hash = (hash ^ (unsigned char)words[i][at]) * UINT64_C(1099511628211);
    return hash;
}

static bool all_have_these_words(const snug_team *team, uint64_t own) {
    int odd_rank = 0;
    for (int rank = team->size - 1; rank > 0; rank--) {
        uint64_t other = 0;
        if (!team->receive(team->user, rank, &other, sizeof other) || other != own)
            odd_rank = rank;
    }
    return !odd_rank || complain("rank %d was given another command line than rank 0; give all the same", odd_rank);
}

/* Rank 0's word, on every rank. */
static int pass_word(const snug_team *team, int word) {
    if (team->rank != 0)
        return team->receive(team->user, 0, &word, sizeof word) ? word : SNUG_ERROR;
    for (int rank = 1; rank < team->size; rank++)
        team->send(team->user, rank, &word, sizeof word);
    return word;
}

bool ranks_join(ranks *self, int count, char **arguments, int *status) {
    *self = (ranks){.team = {.size = 1}};
    *status = SNUG_ERROR;
    read_launcher(&self->team);
    if (self->team.size <= 1) {
        self->team = (snug_team){.size = 1};
        return true;
    }
    if (!connect_ranks(self)) {
        /* Some launchers kill all ranks when the first fails, and rank 0 has yet to say why. */
        if (self->team.rank != 0)
            sleep(1);
        return false;
    }
    const snug_team *team = &self->team;
    uint64_t words = hash_words(count - 1, arguments + 1);
    if (team->rank == 0)
        return all_have_these_words(team, words);
    team->send(team->user, 0, &words, sizeof words);
    int word = pass_word(team, 0);
    if (word == RUN_THE_COMMAND)
        return self->owes_readiness = true;
    *status = word;
    self->link->leave();
    self->link = NULL;
    return false;
}

bool ranks_start(ranks *self, const char *command_name, bool splits) {
    if (!self->link || self->team.rank != 0)
        return true;
    if (!splits)
        return complain("%s does not split across ranks, as fit, capture and compare do; run it once, not %d times",
                        command_name, self->team.size);
    pass_word(&self->team, RUN_THE_COMMAND);
    return self->owes_readiness = true;
}

bool ranks_are_ready(ranks *self, const char *error) {
    const snug_team *team = &self->team;
    char cause[1024] = {0};
    snprintf(cause, sizeof cause, "%s", error);
    self->owes_readiness = false;
    if (team->rank != 0)
        return team->send(team->user, 0, cause, sizeof cause) && pass_word(team, 0);
    bool ok = !*error || complain("%s", error);
    for (int rank = 1; rank < team->size; rank++)
        if (!team->receive(team->user, rank, cause, sizeof cause) || *cause)
            ok = ok && complain("rank %d: %s", rank, cause);
    return pass_word(team, ok);
}

int ranks_leave(ranks *self, int status) {
    if (!self->link)
        return status;
    if (self->owes_readiness)
        ranks_are_ready(self, "it could not start the command");
    fflush(stdout);
    status = pass_word(&self->team, status);
    self->link->leave();
    return status;
}
