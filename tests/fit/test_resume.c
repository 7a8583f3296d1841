/* `fit` after a kill. To die at a chosen point, this program runs the job itself, in a process of its own. */
#include "base/file.h"
#include "base/result.h"
#include "support/tiny_model.h"

#include <fcntl.h>
#include <ggml.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* Megabytes for calibration in one stage, and in several. The second is too little for a proof, so it means a dry run.
 */
enum { ROOMY = 1000, TIGHT = 48 };

typedef struct {
    const char *phase;
    double fraction;
} point;

/* Zeros over a third of the file, as a careful copy would leave it: of the same size and time of modification. */
static void overwrite_keeping_times(const char *path) {
    struct stat status;
    FILE *file = stat(path, &status) == 0 ? fopen(path, "r+be") : NULL;
    if (!file || fseek(file, status.st_size * 2 / 3, SEEK_SET) != 0)
        abort();
    for (off_t at = status.st_size * 2 / 3; at < status.st_size; at++)
        fputc(0, file);
    fclose(file);
    utimensat(AT_FDCWD, path, (struct timespec[]){status.st_atim, status.st_mtim}, 0);
}

static void report_or_die(void *user, const char *phase, double fraction) {
    const point *fatal = user;
    printf("%s %.4f\n", phase, fraction);
    fflush(stdout);
    if (strcmp(phase, fatal->phase) != 0 || fraction < fatal->fraction)
        return;
    const char *path = getenv("OVERWRITE");
    if (path)
        overwrite_keeping_times(path);
    else
        raise(SIGKILL);
}

static void print_note(void *user, const char *message) {
    (void)user;
    puts(message);
}

/* PHASE FRACTION MEGABYTES BITS. The memory is not a cap on the process, whose size varies with the build. */
static int run_job(char **words) {
    point fatal = {words[0], strtod(words[1], NULL)};
    snug_context *context = snug_context_new();
    snug_configure(context,
                   &(snug_settings){.threads = 1, .progress = report_or_die, .note = print_note, .user = &fatal});
    context->memory = strtoull(words[2], NULL, 10) << 20;
    snug_fit_options options = {
        "m.gguf",
        "out.gguf",
        .bits_per_weight = words[3],
        .types = "q4_0,q5_1,q8_0",
        .effort = getenv("EFFORT"),
        .calibration = {.tokens = 1024, .row_length = 128, .checkpoint_seconds = 1e-9, .keep = getenv("KEEP")},
        .held_out_tokens = 128,
        .dry_run = context->memory >> 20 == TIGHT};
    snug_result *result = snug_fit(context, &options);
    fputs(snug_error(context), stderr);
    int status = result ? 0 : SNUG_ERROR;
    snug_result_free(result);
    snug_context_free(context);
    return status;
}

static const char *job(fixture *test, point fatal, int megabytes, const char *bits) {
    outcome ran = run(test, "/proc/%d/exe '%s' %g %d %s", getpid(), fatal.phase, fatal.fraction, megabytes, bits);
    assert_null(strstr(ran.out, "Waiting"));
    if (ran.status != (*fatal.phase ? 128 + SIGKILL : 0))
        fail_msg("the job ended with %d: %s", ran.status, ran.err);
    if (*fatal.phase)
        assert_string_equal(run_ok(test, "find . -name 'out*.gguf'").out, "");
    return ran.out;
}

static const char *finish(fixture *test, const char *bits) {
    const char *log = job(test, (point){"", 0}, ROOMY, bits);
    assert_string_equal(run_ok(test, "find snug/work -mindepth 1; find . -name '*partial'").out, "");
    return log;
}

/* Where a run took a phase up; 1 if it had nothing to do there. */
static double first_fraction(fixture *test, const char *log, const char *phase) {
    const char *line = pool_format(&test->memory, "\n%s ", phase), *found = strstr(log, line);
    return found ? strtod(found + strlen(line), NULL) : 1;
}

static int count_of(const char *log, const char *line) {
    int count = 0;
    for (; (log = strstr(log, line)); log++)
        count++;
    return count;
}

static void make_expected(fixture *test, tiny_model_options options) {
    tiny_model_write(test, "m.gguf", options);
    finish(test, "6");
    run_ok(test, "mv out.gguf expected.gguf");
}

/* One job, killed again and again. */
static void assert_goes_on(fixture *test, const point *kills, size_t count, int megabytes) {
    for (size_t i = 0; i <= count; i++) {
        const char *log = i < count ? job(test, kills[i], megabytes, "6") : finish(test, "6");
        for (size_t earlier = 0; earlier < i; earlier++)
            if (strcmp(kills[earlier].phase, "scoring held-out text") != 0)
                assert_true(first_fraction(test, log, kills[earlier].phase) >= kills[earlier].fraction);
    }
    run_ok(test, "cmp out.gguf expected.gguf && rm out.gguf");
}

static void every_phase_goes_on_where_it_was_killed(void **state) {
    static const point KILLS[] = {{"calibrating", 0.3}, {"calibrating", 0.7}, {"pricing types", 0.5},
                                  {"rounding", 0.4},    {"rounding", 0.9},    {"scoring held-out text", 0}};
    make_expected(*state, (tiny_model_options){"granitehybrid", .width = 64, .untied = true});
    assert_goes_on(*state, KILLS, COUNT_OF(KILLS), ROOMY);
}

static void correction_goes_on_from_the_tensor_that_it_was_at(void **state) {
    fixture *test = *state;
    setenv("EFFORT", "max", 1);
    make_expected(test, (tiny_model_options){.layers = 4, .width = 64});
    job(test, (point){"correcting", 0.5}, ROOMY, "6");
    assert_string_equal(run_ok(test, "cat snug/work/*/.*journal* | grep -ao 'corrected [0-9]' | wc -l").out, "4\n");
    job(test, (point){"scoring held-out text", 0}, ROOMY, "6");
    assert_string_equal(run_ok(test, "cat snug/work/*/.*journal* | grep -ao 'corrected [0-9]' | wc -l").out, "8\n");
    assert_null(strstr(finish(test, "6"), "correcting"));
    unsetenv("EFFORT");
    run_ok(test, "cmp out.gguf expected.gguf");
}

static void the_lean_way_goes_on_too(void **state) {
    static const point KILLS[] = {{"calibrating", 0.6}, {"pricing types", 0}, {"rounding", 0.4}, {"rounding", 0.9}};
    fixture *test = *state;
    make_expected(test, (tiny_model_options){"qwen3moe", .width = 64, .experts = 16});
    setenv("KEEP", "little", 1);
    assert_goes_on(test, KILLS, COUNT_OF(KILLS), ROOMY);

    /* Its rounded tensors wait in the unfinished output, and are checked there. */
    job(test, (point){"scoring held-out text", 0}, ROOMY, "6");
    run_ok(test, "f=.out.gguf.snug-partial; size=$(wc -c < $f); test $(cat snug/work/*/.journal* | wc -c) -lt $size && "
                 "printf damage | dd of=$f bs=1 seek=$((size * 3 / 4)) conv=notrunc");
    assert_int_equal(count_of(finish(test, "6"), "\nrounding"), 1);
    unsetenv("KEEP");
    run_ok(test, "cmp out.gguf expected.gguf");
}

static void calibration_in_stages_goes_on_too(void **state) {
    static const point KILLS[] = {
        {"calibrating", 0.05}, {"calibrating", 0.3}, {"calibrating", 0.55}, {"calibrating", 0.9}};
    fixture *test = *state;
    make_expected(test, (tiny_model_options){.layers = 20, .width = 64});
    assert_goes_on(test, KILLS, COUNT_OF(KILLS), TIGHT);

    /* That last run had more memory, and kept the stages. With too little for them, a run starts again. */
    assert_contains(job(test, KILLS[2], ROOMY, "6"), "activations 0 ");
    const char *log = job(test, KILLS[1], TIGHT, "6");
    assert_null(strstr(log, "activations 0 "));
    assert_true(first_fraction(test, log, "calibrating") < 0.1);
    finish(test, "6");
    run_ok(test, "cmp out.gguf expected.gguf");
}

static void damaged_work_is_done_again(void **state) {
    fixture *test = *state;
    make_expected(test, (tiny_model_options){.width = 64});
    job(test, (point){"calibrating", 0.5}, ROOMY, "6");
    run_ok(test, "truncate -s -100 snug/work/*/checkpoint");
    assert_true(first_fraction(test, job(test, (point){"rounding", 0.9}, ROOMY, "6"), "calibrating") < 0.2);
    run_ok(test, "cd snug/work/*/; rm site-00002.gguf; journal=$(ls -A | grep journal); "
                 "printf damage | dd of=$journal bs=1 seek=$(( $(wc -c < $journal) * 3 / 4 )) conv=notrunc");
    double resumed = first_fraction(test, finish(test, "6"), "rounding");
    assert_true(resumed > 0.3 && resumed < 0.9);
    run_ok(test, "cmp out.gguf expected.gguf");
}

static void damage(fixture *test, const char *name, const char *offset) {
    run_ok(test,
           "f=$(echo snug/work/*/%s); size=$(wc -c < $f); printf damage | dd of=$f bs=1 seek=$((%s)) conv=notrunc",
           name, offset);
}

static void damaged_curvature_and_checkpoints_are_made_again(void **state) {
    fixture *test = *state;
    make_expected(test, (tiny_model_options){.width = 64});
    job(test, (point){"calibrating", 0.5}, ROOMY, "6");
    damage(test, "checkpoint", "size / 2");
    assert_contains(job(test, (point){"pricing types", 0}, ROOMY, "6"), "checkpoint, or what it relies on, is damaged");
    damage(test, "site-00001.gguf", "size / 2");
    run_ok(test, "cd snug/work/*/; truncate -s 0 site-00002.gguf; truncate -s -9 site-00003.gguf; "
                 "cp site-00008.gguf site-00004.gguf");
    assert_int_equal(count_of(finish(test, "6"), "is damaged"), 4);
    run_ok(test, "cmp out.gguf expected.gguf");
}

static void damaged_activations_are_made_again(void **state) {
    fixture *test = *state;
    make_expected(test, (tiny_model_options){.layers = 20, .width = 64});
    /* The first row's gradients, which lie in one of its first two slots, and then the last row's values. */
    static const char *const OFFSETS[][2] = {{"100", "128 * 64 * 2 + 100"}, {"size - 100", "size - 200"}};
    for (size_t i = 0; i < COUNT_OF(OFFSETS); i++) {
        job(test, (point){"calibrating", 0.6}, TIGHT, "6");
        damage(test, ".activations*", OFFSETS[i][0]);
        damage(test, ".activations*", OFFSETS[i][1]);
        assert_contains(finish(test, "6"), "is damaged");
        run_ok(test, "cmp out.gguf expected.gguf && rm out.gguf");
    }
}

static void a_model_that_changes_stops_the_run_and_spoils_no_work(void **state) {
    static const point CHANGES[] = {{"calibrating", 0.3},
                                    {"calibrating", 1},
                                    {"pricing types", 0.3},
                                    {"rounding", 0.3},
                                    {"scoring held-out text", 0}};
    fixture *test = *state;
    make_expected(test, (tiny_model_options){.width = 64});
    run_ok(test, "cp m.gguf intact.gguf");
    for (const point *change = CHANGES; change < CHANGES + COUNT_OF(CHANGES); change++) {
        assert_refused(
            run(test, "OVERWRITE=m.gguf /proc/%d/exe '%s' %g %d 6", getpid(), change->phase, change->fraction, ROOMY),
            "m.gguf was changed or removed while snug was using it");
        run_ok(test, "test ! -e out.gguf && cp intact.gguf m.gguf");
    }
    assert_contains(finish(test, "6"), "Resuming with ");
    run_ok(test, "cmp out.gguf expected.gguf");
}

static void other_runs_leave_an_interrupted_fit_its_work(void **state) {
    fixture *test = *state;
    make_expected(test, (tiny_model_options){.width = 64});
    const char *same_rows = "m.gguf --tokens 1024 --row-length 128";
    job(test, (point){"calibrating", 0.5}, ROOMY, "6");
    run_ok(test, "snug inspect %s --sensitivity", same_rows);
    assert_contains(job(test, (point){"scoring held-out text", 0}, ROOMY, "6"), "Using the curvature");
    run_ok(test, "snug fit %s --bpw 7 --dry-run", same_rows);
    run_ok(test, "snug fit %s --bpw 7 --effort fast --held-out-tokens 128 -o fast.gguf", same_rows);
    assert_refused(run(test, "ulimit -f 20; snug fit %s --bpw 7 -o full.gguf", same_rows), "cannot write");
    const char *log = finish(test, "6");
    assert_contains(log, "Using the curvature");
    assert_int_equal(count_of(log, "\nrounding") + count_of(log, "\npricing"), 0);
    run_ok(test, "cmp out.gguf expected.gguf");
}

static void another_target_takes_up_prices_and_rounded_tensors(void **state) {
    fixture *test = *state;
    make_expected(test, (tiny_model_options){.width = 64});
    job(test, (point){"scoring held-out text", 0}, ROOMY, "6,8");
    run_ok(test, "rm .out-6bpw*partial");
    const char *log = finish(test, "6");
    assert_int_equal(count_of(log, "\nrounding") + count_of(log, "\npricing"), 0);
    run_ok(test, "cmp out.gguf expected.gguf");
}

/* One type gives one file, whatever the activations. A copy of the journal stands for a kill after the proof. */
static void a_proof_is_kept_only_for_its_own_activations(void **state) {
    fixture *test = *state;
    tiny_model_write(test, "m.gguf", (tiny_model_options){.width = 64});
    run_ok(test, "fit() { snug fit m.gguf --recipe '.*=q8_0' --tokens 256 --row-length 128 --held-out-tokens 128 "
                 "--work work --force -o out.gguf --json \"$@\"; }; "
                 "fit --activations float > float.json && journal=$(echo work/*)/.journal-$(printf default | "
                 "sha256sum | cut -c-16).snug-partial && touch kept && ln kept $journal && fit > q8.json && "
                 "grep -qa 'proof ' kept && ln kept $journal && fit --activations float > again.json");
    double klds[3];
    static const char *const NAMES[] = {"float", "q8", "again"};
    for (size_t i = 0; i < COUNT_OF(NAMES); i++)
        klds[i] = snug_result_number(printed_json(test, run_ok(test, "cat %s.json", NAMES[i])), "held_out.kld.mean");
    assert_true(klds[1] != klds[0] && klds[2] == klds[0]);
    /* A third record would mean that the last run proved its file again. */
    assert_string_equal(run_ok(test, "grep -ao 'proof [01] ' kept | wc -l").out, "2\n");
}

static void several_files_share_their_work_and_appear_together(void **state) {
    fixture *test = *state;
    make_expected(test, (tiny_model_options){.width = 64});
    const char *log = job(test, (point){"scoring held-out text", 0}, ROOMY, "5.5,6,8");
    assert_int_equal(count_of(log, "\ncalibrating 1.0"), 1);
    assert_int_equal(count_of(log, "\nrounding 1.0"), 1);
    log = finish(test, "5.5,6,8");
    assert_contains(log, "Resuming with ");
    assert_int_equal(count_of(log, "\nrounding") + count_of(log, "\npricing"), 0);
    run_ok(test, "cmp out-6bpw.gguf expected.gguf && test -s out-5.5bpw.gguf -a -s out-8bpw.gguf");
}

/* Kills by the clock fall inside writes too. Each run gets a little longer than the last. */
static void kills_at_any_time_change_no_byte(void **state) {
    fixture *test = *state;
    tiny_model_write(test, "m.gguf", (tiny_model_options){"granitemoe", .width = 64, .layers = 3});
    run_ok(test,
           "fit='snug fit m.gguf --bpw 6 --tokens 2k --row-length 64 --held-out-tokens 128 --checkpoint-every 0.01'; "
           "$fit -o expected.gguf || exit; "
           "for (( ms = 20; ms < 200000; ms += ms / 4 )); do "
           "  timeout -s KILL ${ms}e-3 $fit -o out.gguf; status=$?; "
           "  test $status = 137 -a ! -e out.gguf || break; "
           "done; test $ms -gt 20 && cmp out.gguf expected.gguf");
}

int main(int count, char **words) {
    const struct CMUnitTest tests[] = {
        TEST(every_phase_goes_on_where_it_was_killed),
        TEST(correction_goes_on_from_the_tensor_that_it_was_at),
        TEST(the_lean_way_goes_on_too),
        TEST(calibration_in_stages_goes_on_too),
        TEST(damaged_work_is_done_again),
        TEST(damaged_curvature_and_checkpoints_are_made_again),
        TEST(damaged_activations_are_made_again),
        TEST(a_model_that_changes_stops_the_run_and_spoils_no_work),
        TEST(other_runs_leave_an_interrupted_fit_its_work),
        TEST(another_target_takes_up_prices_and_rounded_tensors),
        TEST(a_proof_is_kept_only_for_its_own_activations),
        TEST(several_files_share_their_work_and_appear_together),
        TEST(kills_at_any_time_change_no_byte),
    };
    return count == 5 ? run_job(words + 1) : cmocka_run_group_tests(tests, NULL, NULL);
}
