#include "support/support.h"

#include "base/file.h"
#include "base/text.h"
#include "kernel/packed.h"

#include <math.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

/* Found from the program's own place, since the GPU kit takes some tests to other machines. */
static const char *build_folder(fixture *test) {
    char *program = realpath("/proc/self/exe", NULL);
    assert_non_null(program);
    const char *folder = file_parent(&test->memory, file_parent(&test->memory, program));
    free(program);
    return folder;
}

int fixture_setup(void **state) {
    fixture *test = *state = calloc(1, sizeof(fixture));
    if (!test || !(test->context = snug_context_new()))
        return -1;
    test->memory.context = test->context;
    test->kept = json_array();
    char *folder = pool_format(&test->memory, "%s/tests/scratch-XXXXXX", build_folder(test));
    test->folder = folder ? mkdtemp(folder) : NULL;
    return test->folder && chdir(test->folder) == 0 ? setenv("XDG_CACHE_HOME", test->folder, 1) : -1;
}

int fixture_teardown(void **state) {
    fixture *test = *state;
    int status = chdir(build_folder(test));
    folder_remove(test->folder);
    json_decref(test->kept);
    pool_free(&test->memory);
    snug_context_free(test->context);
    free(test);
    return status;
}

static const char *read_printed(fixture *test, const char *name) {
    mapped_file file;
    assert_ok(test, file_map(test->context, pool_format(&test->memory, "%s/%s", test->folder, name), &file));
    const char *printed = pool_string(&test->memory, (const char *)file.bytes, file.size);
    file_unmap(&file);
    return printed;
}

__attribute__((format(printf, 2, 0))) static outcome run_with(fixture *test, const char *format, va_list arguments) {
    char *line = NULL;
    assert_true(vasprintf(&line, format, arguments) >= 0);
    char *script = pool_format(&test->memory, "PATH='%s:%s':$PATH\n{ %s\n} >'%s/.out' 2>'%s/.err' </dev/null",
                               build_folder(test), LLAMA_TOOLS, line, test->folder, test->folder);
    free(line);
    pid_t child = 0;
    int status = 0;
    assert_int_equal(posix_spawnp(&child, "bash", NULL, NULL, (char *[]){"bash", "-c", script, NULL}, environ), 0);
    assert_int_equal(waitpid(child, &status, 0), child);
    return (outcome){WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status), read_printed(test, ".out"),
                     read_printed(test, ".err")};
}

outcome run(fixture *test, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    outcome ran = run_with(test, format, arguments);
    va_end(arguments);
    return ran;
}

outcome run_ok(fixture *test, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    outcome ran = run_with(test, format, arguments);
    va_end(arguments);
    if (ran.status != 0)
        fail_msg("'%s' exited with %d: %s", format, ran.status, ran.err + MAX(strlen(ran.err), 800) - 800);
    return ran;
}

json_t *printed_json(fixture *test, outcome ran) {
    json_error_t error;
    json_t *value = json_loads(ran.out, JSON_REJECT_DUPLICATES, &error);
    if (!value)
        fail_msg("not JSON (%s): %s%s", error.text, ran.out, ran.err);
    json_array_append_new(test->kept, value);
    return value;
}

void assert_contains(const char *whole, const char *part) {
    if (!whole || !strstr(whole, part))
        fail_msg("expected '%s' in: %s", part, whole ? whole : "nothing");
}

void assert_refused(outcome ran, const char *cause) {
    assert_contains(ran.err, cause);
    assert_int_equal(ran.status, SNUG_ERROR);
}

void assert_ok(fixture *test, bool ok) {
    if (!ok)
        fail_msg("%s", snug_error(test->context));
}

void assert_fails(fixture *test, bool ok, const char *cause) {
    assert_false(ok);
    assert_contains(snug_error(test->context), cause);
    context_begin(test->context);
}

void assert_near(double value, double expected, double tolerance) {
    if (!(fabs(value - expected) <= tolerance))
        fail_msg("%.9g is not within %.3g of %.9g", value, tolerance, expected);
}

/* With short sums, the longer of two halves of 64 sets the step. It is about 4.77 times the largest number. */
double rough_step(const fixture *test) {
    return integers_for(test->context, PRECISION_ROUGH).left.short_sums ? INT8_MAX * 4.77 / LONGEST_HALF : 1;
}

double children_peak_bytes(void) {
    struct rusage usage;
    assert_int_equal(getrusage(RUSAGE_CHILDREN, &usage), 0);
    return 1024 * (double)usage.ru_maxrss;
}

void skip_under_sanitizer(void) {
#ifdef __SANITIZE_ADDRESS__
    print_message("skipped: the sanitizer's own memory would count\n");
    skip();
#endif
}

void write_bytes(const char *path, const void *bytes, size_t size) {
    FILE *file = fopen(path, "wb");
    if (!file) {
        fail_msg("cannot write %s", path);
        return;
    }
    size_t written = fwrite(bytes, 1, size, file);
    assert_int_equal(fclose(file), 0);
    assert_int_equal(written, size);
}

void write_string(const char *path, const char *string) {
    write_bytes(path, string, strlen(string));
}

const char *shared_path(fixture *test, const char *name) {
    const char *path = pool_format(&test->memory, "%s/../shared/%s", SOURCE_FOLDER, name);
    if (!file_exists(path)) {
        print_message("skipped: ../shared/%s is not here\n", name);
        skip();
    }
    return path;
}
