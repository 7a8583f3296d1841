#include "support/ranks.h"

#include "../../cli/mpi/mpi_link.h"
#include "base/file.h"
#include "support/programs.h"

#include <dlfcn.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char MODULE[] = BUILD_FOLDER "/libsnug-mpi.so";

void require_mpi(fixture *test) {
    if (!file_exists(MODULE)) {
        print_message("skipped: this build has no MPI\n");
        skip();
    }
    require_program(test, "mpiexec");
}

void make_hosts(fixture *test, int count, const char *files) {
    for (int i = 0; i < count; i++)
        run_ok(test, "mkdir host%d && cp %s host%d", i, files, i);
}

int count_occurrences(const char *text, const char *part) {
    int count = 0;
    for (; (text = strstr(text, part)); text++)
        count++;
    return count;
}

typedef struct {
    snug_context *context;
    int rank;
    char **words;
} fated_rank;

static void meet_fate(void *user, const char *phase, double fraction) {
    const fated_rank *self = user;
    if (self->rank == 0)
        dprintf(1, "%s %.4f\n", phase, fraction);
    if (self->rank != strtol(self->words[0], NULL, 10) || strcmp(phase, self->words[2]) != 0 ||
        fraction < strtod(self->words[3], NULL))
        return;
    if (strcmp(self->words[1], "dies") == 0)
        raise(SIGKILL);
    snug_cancel(self->context);
}

static void print_note(void *user, const char *message) {
    if (((const fated_rank *)user)->rank == 0)
        dprintf(1, "%s\n", message);
}

int run_as_rank(char **words, rank_command *command) {
    void *module = dlopen(MODULE, RTLD_NOW | RTLD_GLOBAL);
    const mpi_link *link = module ? dlsym(module, "SNUG_MPI_LINK") : NULL;
    if (!link)
        return EXIT_FAILURE;
    snug_team team;
    link->join(&team);
    fated_rank self = {snug_context_new(), team.rank, words};
    snug_configure(
        self.context,
        &(snug_settings){.threads = 1, .progress = meet_fate, .note = print_note, .user = &self, .team = &team});
    snug_result *result = command(self.context, words + 4);
    if (result)
        dprintf(1, "result %s\n", snug_result_string(result, "output.sha256"));
    else
        dprintf(2, "error %s\n", snug_error(self.context));
    int status = result ? SNUG_PASS : SNUG_ERROR;
    snug_result_free(result);
    snug_context_free(self.context);
    link->leave();
    return status;
}
