/* The command under a launcher: who prints, how it ends, and what is refused. */
#include "support/measured.h"
#include "support/ranks.h"

#include <string.h>

#define COMPARE "snug compare model.gguf small.gguf --text text.jsonl "
/* Each rank prints its own exit status. */
#define EACH "sh -c '\"$@\"; echo status $?' - "

static void assert_all_refused_once(outcome ran, int ranks, const char *cause) {
    assert_contains(ran.err, cause);
    assert_int_equal(count_occurrences(ran.err, "snug: "), 1);
    assert_int_equal(count_occurrences(ran.out, "status 2\n"), ranks);
}

static void a_plain_run_loads_no_mpi(void **state) {
    const char *loaded = run_ok(*state, "SLURM_PROCID=0 SLURM_NTASKS=4 LD_DEBUG=files snug --version").err;
    assert_contains(loaded, "libsnug.so");
    assert_null(strstr(loaded, "mpi.so"));
    run_ok(*state, "SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=4 SLURM_PTY_PORT=1 snug --version");
}

static void one_rank_speaks(void **state) {
    fixture *test = *state;
    require_mpi(test);
    assert_string_equal(run_ok(test, MPIEXEC "2 snug fit --help").out, run_ok(test, "snug fit --help").out);
    assert_all_refused_once(run(test, MPIEXEC "2 " EACH "snug fit m.gguf --sise 1GB"), 2, "did you mean --size?");
    assert_all_refused_once(run(test, MPIEXEC "3 " EACH "snug fit m.gguf"), 3, "cannot read m.gguf");
    assert_all_refused_once(run(test, MPIEXEC "2 " EACH "snug fit m.gguf --cpu z80"), 2, "cannot run 'z80'");
    assert_all_refused_once(run(test, MPIEXEC "2 " EACH "snug inspect m.gguf"), 2, "inspect does not split");
    assert_refused(run(test, MPIEXEC "1 snug fit a.gguf : -n 1 snug fit b.gguf"), "rank 1 was given another command");
}

static void ranks_with_other_files_are_refused(void **state) {
    fixture *test = *state;
    require_mpi(test);
    measured_write_files(test, 4);
    make_hosts(test, 3, "model.gguf small.gguf text.jsonl");
    run_ok(test, "printf '\\1' | dd of=host2/model.gguf bs=1 seek=$(( $(wc -c < model.gguf) - 4 )) conv=notrunc");
    assert_all_refused_once(run(test, MPIEXEC "3 " APART EACH COMPARE), 3, "rank 2: its SHA-256 of model.gguf differs");
    assert_refused(run(test, "cat text.jsonl | " MPIEXEC "2 snug compare model.gguf small.gguf --text /dev/stdin"),
                   "a pipe");
    run_ok(test, "rm host1/text.jsonl");
    assert_all_refused_once(run(test, MPIEXEC "2 " APART EACH COMPARE), 2, "rank 1: ");
}

/* Started like this, MPI takes each process for a job of its own. */
static void another_mpis_launcher_starts_no_copies(void **state) {
    fixture *test = *state;
    require_mpi(test);
    outcome ran =
        run(test, "for rank in 0 1; do UCX_TLS=self,sm OMPI_COMM_WORLD_RANK=$rank OMPI_COMM_WORLD_SIZE=2 " EACH
                  "snug fit m.gguf & done; wait");
    assert_all_refused_once(ran, 2, "the launcher started 2 ranks, but snug's MPI sees 1");
}

static void a_build_without_mpi_starts_no_copies(void **state) {
    fixture *test = *state;
    run_ok(test, "mkdir lib && cp '%s/libsnug.so.0' lib", BUILD_FOLDER);
    outcome ran = run(test, "for rank in 0 1; do LD_LIBRARY_PATH=lib SLURM_PROCID=$rank SLURM_STEP_NUM_TASKS=2 " EACH
                            "snug fit m.gguf & done; wait");
    assert_all_refused_once(ran, 2, "this snug has no MPI, so it cannot run as 2 ranks");
}

static void ranks_on_one_host_divide_it(void **state) {
    snug_context *context = ((fixture *)*state)->context;
    int threads = context->threads;
    double memory = (double)context->memory;
    snug_team team = {.size = 1, .sharing_cores = 2, .sharing_memory = 4};
    assert_true(snug_configure(context, &(snug_settings){.team = &team}));
    assert_int_equal(context->threads, MAX(threads / 2, 1));
    assert_near((double)context->memory / memory, 0.25, 0.1);
    assert_true(snug_configure(context, &(snug_settings){.threads = 3, .memory = 1 << 30, .team = &team}));
    assert_true(context->threads == 3 && context->memory == 1 << 30);
    assert_fails(*state, snug_configure(context, &(snug_settings){.team = &(snug_team){.size = 2}}), "a team needs");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_plain_run_loads_no_mpi),
        TEST(one_rank_speaks),
        TEST(ranks_with_other_files_are_refused),
        TEST(another_mpis_launcher_starts_no_copies),
        TEST(a_build_without_mpi_starts_no_copies),
        TEST(ranks_on_one_host_divide_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
