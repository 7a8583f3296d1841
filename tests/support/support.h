/* What every test uses: a fresh folder, a context, and the command as a user types it. */
#pragma once

#include "base/pool.h"

#include <setjmp.h>
#include <stdarg.h>

/* cmocka has a fail() of its own. */
#undef fail
#include <cmocka.h>
#include <jansson.h>

typedef struct {
    snug_context *context;
    pool memory;
    const char *folder; /* the working directory, and the home of snug's cache */
    json_t *kept;
} fixture;

int fixture_setup(void **state);
int fixture_teardown(void **state);
/* A test that runs in a fresh folder, with its `fixture *` in *state. */
#define TEST(function) cmocka_unit_test_setup_teardown(function, fixture_setup, fixture_teardown)

typedef struct {
    int status;
    const char *out, *err;
} outcome;

/* Runs a shell command with snug and llama.cpp's tools on the PATH. */
outcome run(fixture *test, const char *format, ...) PRINTF_LIKE(2);
/* The same, for a command that must exit 0. */
outcome run_ok(fixture *test, const char *format, ...) PRINTF_LIKE(2);
/* What the command printed, parsed. The fixture owns it. */
json_t *printed_json(fixture *test, outcome ran);
/* Exit status 2, and `cause` within the message. */
void assert_refused(outcome ran, const char *cause);

/* For library calls: shows snug's error when `ok` is false. */
void assert_ok(fixture *test, bool ok);
/* `ok` is false and the error holds `cause`, which is then forgotten. */
void assert_fails(fixture *test, bool ok, const char *cause);
void assert_contains(const char *whole, const char *part);
/* A NaN is never near. */
void assert_near(double value, double expected, double tolerance);
/* The step of rough products on uniform numbers, over that of 8 bits. */
double rough_step(const fixture *test);

/* The resident memory of the largest command that has run so far. */
double children_peak_bytes(void);
/* For tests of memory, where the sanitizer's own would count. */
void skip_under_sanitizer(void);

void write_bytes(const char *path, const void *bytes, size_t size);
void write_string(const char *path, const char *string);
/* A file under ../shared. Without it, the test says so and skips. */
const char *shared_path(fixture *test, const char *name);
