/* Every command that writes, killed or given a full disk at points along its writes. This program replaces the C
 * library's calls that need room on a disk, and runs each command in a fork. `cli_interruptions all` tries every point.
 */
#include "base/file.h"
#include "base/hash.h"
#include "support/gate_support.h"
#include "support/short_text.h"
#include "support/tiny_checkpoint.h"
#include "support/tiny_model.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

/* Points that are tried by default: some spread over the run, and the last ones, where outputs take their names. */
enum { SPREAD_POINTS = 2, LAST_POINTS = 3 };
typedef enum { KILL, FULL_DISK } fault;

/* Shared with the fork. */
static struct {
    fault kind;
    int point, calls;
    bool all_points;
    char error[1024];
} *trial;

/* A disk that has filled stays full. */
static bool has_room(void) {
    if (!trial || ++trial->calls < trial->point || !trial->point)
        return true;
    if (trial->kind == KILL)
        raise(SIGKILL);
    errno = ENOSPC;
    return false;
}

/* Half of the last write arrives. */
ssize_t pwrite(int fd, const void *buf, size_t nbytes, off_t offset) {
    bool is_last = trial && trial->calls + 1 == trial->point;
    ssize_t written = is_last ? pwritev(fd, &(struct iovec){(void *)buf, nbytes / 2}, 1, offset) : 0;
    return has_room() ? pwritev(fd, &(struct iovec){(void *)buf, nbytes}, 1, offset) : written > 0 ? written : -1;
}

int ftruncate(int fd, off_t length) {
    return has_room() ? (int)syscall(SYS_ftruncate, fd, length) : -1;
}

/* Network file systems report a full disk only here. */
int fsync(int fd) {
    (void)fd;
    return has_room() ? 0 : -1;
}

int rename(const char *old, const char *new) {
    return has_room() ? renameat(AT_FDCWD, old, AT_FDCWD, new) : -1;
}

int mkdir(const char *path, mode_t mode) {
    return has_room() ? mkdirat(AT_FDCWD, path, mode) : -1;
}

#define WORDS(...) {(const char *const[]){__VA_ARGS__}, sizeof((const char *[]){__VA_ARGS__}) / sizeof(char *)}
#define ROWS {.panel = "in/panel.json"}

static snug_result *import(snug_context *context) {
    return snug_import(context, &(snug_import_options){"in/checkpoint", "out/m.gguf"});
}

/* The conversion goes to the cache. */
static snug_result *recipe_show(snug_context *context) {
    return snug_recipe_show(context, &(snug_recipe_show_options){"in/checkpoint", .output = "out/rules.txt"});
}

static snug_result *fit(snug_context *context) {
    return snug_fit(context,
                    &(snug_fit_options){"in/m.gguf", "out/m.gguf", .split_max_size = 20000, .bits_per_weight = "10",
                                        .types = "q4_0,q8_0", .effort = "fast",
                                        .calibration = {WORDS("in/text.txt"), 64, 32, .checkpoint_seconds = 1e-9},
                                        .held_out = WORDS("in/panel.json")});
}

static snug_result *capture(snug_context *context) {
    return snug_capture(context, &(snug_capture_options){"in/m.gguf", "out/m.ref", .rows = ROWS});
}

static snug_result *capture_base_file(snug_context *context) {
    return snug_capture(context, &(snug_capture_options){"in/m.gguf", "out/m.bin", "llama-perplexity",
                                                         .rows = {.text = WORDS("in/text.txt"), 16, 64}});
}

static snug_result *compare(snug_context *context) {
    return snug_compare(
        context, &(snug_compare_options){"in/m.gguf", WORDS("in/q.gguf"), ROWS, .rows_output = "out/rows.jsonl"});
}

static snug_result *gate(snug_context *context) {
    return snug_gate(
        context, &(snug_gate_options){"in/m.gguf", "in/q.gguf", "in/rule.json", ROWS, .rows_output = "out/rows.jsonl"});
}

static snug_result *bisect(snug_context *context) {
    return snug_bisect(context, &(snug_bisect_options){"in/m.gguf", "in/q.gguf", "in/rule.json", .output = "out/m.gguf",
                                                       .rows = ROWS, .max_share = 1});
}

static snug_result *panel_build(snug_context *context) {
    return snug_panel_build(context,
                            &(snug_panel_build_options){"in/m.gguf", WORDS("in/text.txt"), .output = "out/p.json"});
}

static snug_result *panel_export(snug_context *context) {
    return snug_panel_export(context, &(snug_panel_export_options){"in/panel.json", "out/plan.json"});
}

static snug_result *panel_import(snug_context *context) {
    return snug_panel_import(context, &(snug_panel_import_options){"in/plan.json", .output = "out/p.json"});
}

static snug_result *panel_verify(snug_context *context) {
    return snug_panel_verify(context, &(snug_panel_verify_options){"in/panel.json", .output = "out/rows.tsv"});
}

static snug_result *imatrix_make(snug_context *context) {
    return snug_imatrix_make(
        context, &(snug_imatrix_make_options){"in/m.gguf", "out/i.gguf", .calibration = WORDS("in/panel.json")});
}

static snug_result *imatrix_merge(snug_context *context) {
    return snug_imatrix_merge(context,
                              &(snug_imatrix_merge_options){WORDS("in/i.gguf", "in/j.gguf"), .output = "out/i.gguf"});
}

static snug_result *imatrix_convert(snug_context *context) {
    return snug_imatrix_convert(context, &(snug_imatrix_convert_options){"in/i.gguf", "out/i.dat", .format = "dat"});
}

static snug_result *report(snug_context *context) {
    return snug_report(
        context, &(snug_report_options){WORDS("in/result.json"), WORDS("out/a.html", "out/a.md", "out/a.svg"), NULL});
}

typedef struct {
    const char *name;
    snug_result *(*run)(snug_context *context);
} command;

static int run_here(const command *chosen, bool force) {
    snug_context *context = snug_context_new();
    snug_configure(context, &(snug_settings){.threads = 1, .force = force});
    trial->calls = 0;
    snug_result *result = chosen->run(context);
    int status = result ? 0 : SNUG_ERROR;
    snprintf(trial->error, sizeof trial->error, "%s", snug_error(context));
    snug_result_free(result);
    snug_context_free(context);
    return status;
}

static int run_with_fault(const command *chosen, fault kind, int point) {
    trial->kind = kind;
    trial->point = point;
    pid_t child = fork();
    if (child == 0)
        _exit(run_here(chosen, false));
    int status = 0;
    assert_int_equal(waitpid(child, &status, 0), child);
    trial->point = 0;
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

/* {NAME: hash} of the files in a folder. Hidden ones are unfinished, as is bisect's journal. */
static json_t *hashes_in(fixture *test, const char *path, bool with_unfinished) {
    json_t *hashes = json_object();
    json_array_append_new(test->kept, hashes);
    DIR *folder = opendir(path);
    for (const struct dirent *entry; folder && (entry = readdir(folder));) {
        const char *file = pool_format(&test->memory, "%s/%s", path, entry->d_name);
        digest hash;
        if (!file_is_ordinary(file) || (!with_unfinished && (entry->d_name[0] == '.' || strstr(file, ".bisect.json"))))
            continue;
        assert_ok(test, hash_file(test->context, file, &hash, NULL));
        json_object_set_new(hashes, entry->d_name, json_string(hash.hex));
    }
    if (folder)
        closedir(folder);
    return hashes;
}

static void start_afresh(fixture *test) {
    folder_remove("out");
    folder_remove("snug");
    assert_ok(test, folder_create(test->context, "out"));
}

static void try_point(fixture *test, const command *chosen, fault kind, int point, const json_t *expected) {
    start_afresh(test);
    int status = run_with_fault(chosen, kind, point);
    json_t *left = hashes_in(test, "out", false), *hash = NULL;
    const char *name = NULL, *place = pool_format(&test->memory, "%s, %s at call %d", chosen->name,
                                                  kind == KILL ? "killed" : "with a full disk", point);
    if (kind == KILL ? status != 128 + SIGKILL
                     : status != SNUG_ERROR || !strstr(trial->error, strerror(ENOSPC)) || json_object_size(left))
        fail_msg("%s, ended with %d and %zu outputs: %s", place, status, json_object_size(left), trial->error);
    json_object_foreach(left, name, hash) {
        if (!json_equal(hash, json_object_get(expected, name)))
            fail_msg("%s, left %s unfinished", place, name);
    }
    /* A kill between two renames leaves whole outputs, which only --force replaces. */
    if (run_here(chosen, json_object_size(left) > 0) != 0 || !json_equal(hashes_in(test, "out", true), expected))
        fail_msg("%s, did not then give the same files: %s", place, trial->error);
}

static void write_inputs(fixture *test) {
    assert_ok(test, folder_create(test->context, "in"));
    tiny_model_write(test, "in/m.gguf", (tiny_model_options){.width = 32, .layers = 1});
    tiny_model_write(test, "in/q.gguf", (tiny_model_options){.width = 32, .layers = 1, .type = GGML_TYPE_Q8_0});
    damage_rows(test, "in/q.gguf", "blk.0.ffn_down.weight", 0, 0);
    tiny_checkpoint_write(test, tiny_checkpoint_case(test, "llama"), "in/checkpoint", 2);
    write_string("in/rule.json", "{\"bounds\": {\"kld.mean\": 0.05}, \"intervals\": false}");
    run_ok(test, "set -e; cd in; seq 100 > text.txt; for i in $(seq 12); do echo \"[$(seq -s, $i 7 $((i + 80)))]\"; "
                 "done > rows.jsonl; snug panel build m.gguf rows.jsonl -o panel.json; snug panel export panel.json -o "
                 "plan.json; "
                 "snug imatrix make m.gguf -f panel.json -o i.gguf; snug imatrix make q.gguf -f panel.json -o j.gguf; "
                 "snug compare m.gguf q.gguf --panel panel.json --json > result.json");
}

static void outputs_are_whole_or_absent_and_a_second_run_succeeds(void **state) {
    static const command COMMANDS[] = {{"import", import},
                                       {"recipe show", recipe_show},
                                       {"fit", fit},
                                       {"capture", capture},
                                       {"capture of a base file", capture_base_file},
                                       {"compare", compare},
                                       {"gate", gate},
                                       {"bisect", bisect},
                                       {"panel build", panel_build},
                                       {"panel export", panel_export},
                                       {"panel import", panel_import},
                                       {"panel verify", panel_verify},
                                       {"imatrix make", imatrix_make},
                                       {"imatrix merge", imatrix_merge},
                                       {"imatrix convert", imatrix_convert},
                                       {"report", report}};
    fixture *test = *state;
    write_inputs(test);
    const char *inputs = run_ok(test, "find in -type f | sort | xargs cksum").out;
    for (const command *chosen = COMMANDS; chosen < COMMANDS + COUNT_OF(COMMANDS); chosen++) {
        start_afresh(test);
        if (run_here(chosen, false) != 0)
            fail_msg("%s: %s", chosen->name, trial->error);
        const json_t *expected = hashes_in(test, "out", true);
        int calls = trial->calls, stride = calls / (SPREAD_POINTS + 1) + 1;
        assert_true(json_object_size(expected) > 0);
        for (int point = 1; point <= calls; point++)
            for (fault kind = KILL; kind <= FULL_DISK; kind++)
                if (trial->all_points || point % stride == 0 || point > calls - LAST_POINTS)
                    try_point(test, chosen, kind, point, expected);
        if (trial->all_points)
            print_message("%s: %d points\n", chosen->name, calls);
    }
    assert_string_equal(run_ok(test, "find in -type f | sort | xargs cksum").out, inputs);
}

/* They share the conversion, and then the cache's work folder or one that is named. */
static void runs_at_once_give_what_each_gives_alone(void **state) {
    fixture *test = *state;
    tiny_checkpoint_write(test, tiny_checkpoint_case(test, "llama"), "model", 1);
    run_ok(
        test,
        "seq 200 > a.txt; fit() { snug fit model --types q4_0,q8_0,f16 --effort fast --calibration a.txt --tokens 256 "
        "--row-length 64 --held-out a.txt --held-out-tokens 128 -t 1 \"$@\"; }\n"
        "for bits in 10 12; do fit --bpw $bits -o a$bits.gguf & fit --bpw $bits -o b$bits.gguf --work w & done; wait\n"
        "set -e; rm -r snug; for bits in 10 12; do fit --bpw $bits -o c$bits.gguf; cmp {a,c}$bits.gguf; "
        "cmp {b,c}$bits.gguf; done");
}

int main(int count, char **words) {
    const struct CMUnitTest tests[] = {TEST(outputs_are_whole_or_absent_and_a_second_run_succeeds),
                                       TEST(runs_at_once_give_what_each_gives_alone)};
    void *shared = mmap(NULL, sizeof *trial, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (shared == MAP_FAILED)
        return 2;
    trial = shared;
    trial->all_points = count > 1 && strcmp(words[1], "all") == 0;
    return cmocka_run_group_tests(tests, NULL, NULL);
}
