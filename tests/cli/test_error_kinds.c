/* What snug_error_kind tells a program, alone and as one of a team. */
#include "support/tiny_model.h"

#include <math.h>
#include <poll.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

static snug_failure capture(snug_context *context, const char *model) {
    snug_capture_options options = {model, "m.ref", .rows = {.text = {(const char *[]){"a.txt"}, 1}}};
    snug_result_free(snug_capture(context, &options));
    return snug_error_kind(context);
}

static void write_models(fixture *test) {
    write_string("a.txt", "The ferry left at dawn.");
    tiny_model_write(test, "m.gguf", (tiny_model_options){.width = 32, .layers = 1});
    run_ok(test, "cp m.gguf nan.gguf");
    FILE *file = fopen("nan.gguf", "r+be");
    assert_true(file && fseek(file, -(long)sizeof(float), SEEK_END) == 0 &&
                fwrite(&(float){NAN}, sizeof(float), 1, file) == 1 && fclose(file) == 0);
}

static void each_kind_is_told_apart(void **state) {
    fixture *test = *state;
    snug_context *context = test->context;
    write_models(test);
    assert_int_equal(snug_error_kind(context), SNUG_NO_FAILURE);
    assert_int_equal(capture(context, "absent.gguf"), SNUG_BAD_INPUT);
    assert_int_equal(capture(context, "nan.gguf"), SNUG_NOT_FINITE);
    assert_int_equal(capture(context, "m.gguf"), SNUG_NO_FAILURE);
    assert_true(snug_configure(context, &(snug_settings){.memory = 1 << 20, .force = true}));
    assert_null(snug_sensitivity(context, "m.gguf", NULL));
    assert_int_equal(snug_error_kind(context), SNUG_OUT_OF_MEMORY);
    assert_true(snug_configure(context, &(snug_settings){.force = true}));
    snug_cancel(context);
    assert_int_equal(capture(context, "m.gguf"), SNUG_CANCELLED);
}

static void an_overflow_is_not_finite(void **state) {
    snug_context *context = ((fixture *)*state)->context;
    context_record_error_as(context, ERROR_OVERFLOW, "too large");
    fail_within(context, "row 3");
    assert_int_equal(snug_error_kind(context), SNUG_NOT_FINITE);
}

typedef struct {
    int in, out;
} pipe_ends;

static bool send_bytes(void *user, int to, const void *bytes, size_t size) {
    (void)to;
    return write(((pipe_ends *)user)->out, bytes, size) == (ssize_t)size;
}

static bool receive_bytes(void *user, int from, void *bytes, size_t size) {
    (void)from;
    ssize_t got = 1;
    for (size_t done = 0; done < size && got > 0; done += got)
        got = read(((pipe_ends *)user)->in, (char *)bytes + done, size - done);
    return got > 0;
}

static bool poll_bytes(void *user, int from, bool *has_message) {
    (void)from;
    *has_message = poll(&(struct pollfd){((pipe_ends *)user)->in, POLLIN, 0}, 1, 0) > 0;
    return true;
}

static snug_failure take_part(int rank, pipe_ends ends, bool is_cancelled, const char *model) {
    snug_team team = {rank, 2, .send = send_bytes, .receive = receive_bytes, .poll = poll_bytes, .user = &ends};
    snug_context *context = snug_context_new();
    snug_configure(context, &(snug_settings){.threads = 1, .device = "cpu", .team = &team});
    if (is_cancelled)
        snug_cancel(context);
    snug_failure kind = capture(context, model);
    snug_context_free(context);
    return kind;
}

/* It runs first: a process that has started threads must not fork. */
static void all_ranks_get_the_kind_of_the_one_that_failed(void **state) {
    static const struct {
        int cancelled_rank;
        const char *models[2];
        snug_failure kind;
    } CASES[] = {{0, {"m.gguf", "m.gguf"}, SNUG_CANCELLED},
                 {1, {"m.gguf", "m.gguf"}, SNUG_CANCELLED},
                 {-1, {"m.gguf", "absent.gguf"}, SNUG_BAD_INPUT},
                 {-1, {"nan.gguf", "nan.gguf"}, SNUG_NOT_FINITE}};
    write_models(*state);
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        int towards[2][2], status = 0;
        pid_t ranks[2];
        assert_true(pipe(towards[0]) == 0 && pipe(towards[1]) == 0);
        for (int rank = 0; rank < 2; rank++) {
            if ((ranks[rank] = fork()) != 0)
                continue;
            alarm(120);
            _exit(take_part(rank, (pipe_ends){towards[rank][0], towards[!rank][1]}, rank == CASES[i].cancelled_rank,
                            CASES[i].models[rank]));
        }
        for (int rank = 0; rank < 2; rank++) {
            assert_true(waitpid(ranks[rank], &status, 0) == ranks[rank] && WIFEXITED(status));
            assert_int_equal(WEXITSTATUS(status), CASES[i].kind);
            close(towards[rank][0]);
            close(towards[rank][1]);
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(all_ranks_get_the_kind_of_the_one_that_failed),
                                       TEST(each_kind_is_told_apart), TEST(an_overflow_is_not_finite)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
