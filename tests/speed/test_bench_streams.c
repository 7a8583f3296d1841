/* snug bench URL against a mock, for replies that llama-server does not give. */
#include "base/result.h"
#include "base/text.h"
#include "support/server.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define OPENING "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n"
#define PIECE "data: {\"choices\": [{\"delta\": {\"content\": \"a\"}}]}\r\n\r\n"
#define DONE "data: [DONE]\n\n"
#define USAGE "data: {\"choices\": [], \"usage\": {\"prompt_tokens\": 50, \"completion_tokens\": 5}}\n\n"
/* In a reply, '|' is a pause of 20 ms, and '*' repeats the rest for ever. */
#define WITHOUT_TIMINGS OPENING "|" PIECE "|data: {\"choices\": [{\"delta\": |{\"content\": \"a\"}}]}\n\n|" PIECE

static void send_script(int connection, const char *script) {
    const char *repeated = strchr(script, '*');
    while (script) {
        size_t length = strcspn(script, "|*");
        if (send(connection, script, length, MSG_NOSIGNAL) < 0)
            return;
        if (script[length] == '|')
            usleep(20000);
        script = script[length] ? script + length + 1 : repeated;
    }
}

static bool read_request(int connection, text *request) {
    for (char bytes[4096];;) {
        ssize_t got = read(connection, bytes, sizeof bytes);
        if (got <= 0)
            return false;
        text_add(request, bytes, got);
        const char *body = strstr(request->bytes, "\r\n\r\n"), *size = strstr(request->bytes, "Content-Length:");
        if (body && strlen(body + 4) >= (size ? strtoul(strchr(size, ':') + 1, NULL, 10) : 0))
            return true;
    }
}

/* The first `good` chats get `reply`, and the rest `later`. Each is added to chats.txt. */
static void serve(int listener, const char *reply, int good, const char *later) {
    FILE *chats = fopen("chats.txt", "we");
    for (int connection; chats && (connection = accept(listener, NULL, NULL)) >= 0; close(connection)) {
        text request = {0};
        bool is_chat = read_request(connection, &request) && strstr(request.bytes, "POST /v1/chat/completions");
        if (is_chat && fprintf(chats, "%s\n", strstr(request.bytes, "\r\n\r\n") + 4) > 0)
            fflush(chats);
        send_script(connection, !is_chat ? "HTTP/1.1 404 No\r\nConnection: close\r\n\r\n" : good-- > 0 ? reply : later);
        text_free(&request);
    }
    _exit(0);
}

static outcome bench_mock(fixture *test, const char *reply, int good, const char *later, const char *flags) {
    int port = 0, listener = loopback_listen(&port);
    pid_t mock = fork();
    if (mock == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        serve(listener, reply, good, later);
    }
    close(listener);
    assert_true(mock > 0);
    outcome ran = run(test,
                      "LLAMA_API_KEY=sesame-123 snug bench 'http://me:sesame-pass@127.0.0.1:%d/?key=sesame-query' "
                      "--rounds 1 --streams 2 --json %s",
                      port, flags);
    kill(mock, SIGKILL);
    waitpid(mock, NULL, 0);
    assert_null(strstr(ran.out, "sesame"));
    assert_null(strstr(ran.err, "sesame"));
    return ran;
}

static void timings_are_read_and_the_first_token_is_not_decoded(void **state) {
    fixture *test = *state;
    static const char REPLY[] =
        OPENING PIECE "data: {\"timings\": {\"cache_n\": 10, \"prompt_n\": 30, \"prompt_ms\": 60, "
                      "\"predicted_n\": 11, \"predicted_ms\": 500}}\n\n" DONE;
    json_t *result = printed_json(test, bench_mock(test, REPLY, 99, NULL, ""));
    assert_near(snug_result_number(result, "arms.0.rate"), 20, 1e-9);
    /* The mock serves one stream after the other, and the second's wait counts. */
    assert_true(snug_result_number(result, "arms.1.each_rate") > 10 &&
                snug_result_number(result, "arms.1.each_rate") < 20);
    assert_true(snug_result_number(result, "arms.1.rate") <= 40 + 1e-6);
    assert_near(snug_result_number(result, "arms.2.rate"), 500, 1e-9);
    assert_near(snug_result_number(result, "arms.2.prompt_tokens"), 40, 0);
    /* No two prompts start alike. */
    assert_string_equal(run_ok(test, "grep -o '\"content\":\"[0-9]*' chats.txt | sort -u | wc -l").out, "6\n");
}

static void the_stream_is_the_clock_where_there_are_no_timings(void **state) {
    fixture *test = *state;
    json_t *result = printed_json(test, bench_mock(test, WITHOUT_TIMINGS USAGE DONE, 99, NULL, ""));
    assert_string_equal(snug_result_string(result, "arms.0.clock"), "stream");
    assert_string_equal(snug_result_string(result, "arms.0.load"), "unknown");
    assert_near(snug_result_number(result, "arms.0.generated_tokens"), 5, 0);
    assert_true(snug_result_number(result, "arms.2.rate") <= 50 / 0.02);
    result = printed_json(test, bench_mock(test, WITHOUT_TIMINGS DONE, 99, NULL, ""));
    assert_near(snug_result_number(result, "arms.0.generated_tokens"), 3, 0);
    assert_contains(snug_result_string(result, "notes.2"), "does not count tokens");
}

static void each_failure_is_named_and_keeps_the_finished_arms(void **state) {
    fixture *test = *state;
    static const char *const CASES[][2] = {
        {"HTTP/1.1 500 No\r\n\r\n{\"error\": {\"message\": \"bad sesame-123\"}}", "answered 500: bad ***"},
        {OPENING PIECE "data: {\"error\": {\"code\": 503, \"message\": \"gone\"}}\n\n", "answered 503: gone"},
        {OPENING PIECE "|" PIECE, "closed in the middle of a reply"},
        {"", "Empty reply"},
        {OPENING "<html>", "not a stream of events"},
        {OPENING PIECE DONE, "stopped after one token"},
        {OPENING PIECE PIECE DONE, "came in one piece"},
        {OPENING "*" PIECE, "goes on past max_tokens"},
        {OPENING PIECE "*: ping\n\n|", "no token for 2 seconds"},
    };
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        outcome ran = bench_mock(test, WITHOUT_TIMINGS DONE, 5, CASES[i][0], "--stall 2");
        assert_int_equal(ran.status, SNUG_ERROR);
        assert_contains(ran.err, CASES[i][1]);
        assert_int_equal(json_array_size(result_get(printed_json(test, ran), "arms")), 3);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(timings_are_read_and_the_first_token_is_not_decoded),
        TEST(the_stream_is_the_clock_where_there_are_no_timings),
        TEST(each_failure_is_named_and_keeps_the_finished_arms),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
