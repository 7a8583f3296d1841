/* snug bench URL against a real llama-server. */
#include "os/host.h"
#include "speed/server_watch.h"
#include "support/server.h"
#include "support/tiny_model.h"

#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* A random model would write broken UTF-8, to which the server answers 500. */
static test_server start(fixture *test, const char *flags) {
    tiny_model_write(test, "m.gguf", (tiny_model_options){.width = 64});
    return server_start(test, "-m m.gguf -dev none -c 1024 --grammar 'root ::= [a-z ]+' %s", flags);
}

static json_t *bench(fixture *test, const test_server *server) {
    return printed_json(
        test, run_ok(test, "snug bench %s -n 16 --rounds 2 --prompt-tokens 200 --depth 300 --json", server->url));
}

static void assert_every_arm(const json_t *result, const char *load) {
    const json_t *arms = json_object_get(result, "arms");
    assert_int_equal(json_array_size(arms), 4);
    for (size_t i = 0; i < json_array_size(arms); i++)
        assert_string_equal(snug_result_string(json_array_get(arms, i), "load"), load);
}

static void a_quiet_server_gives_plain_rates(void **state) {
    fixture *test = *state;
    test_server server = start(test, "--metrics --api-key sesame-123");
    outcome ran = run_ok(test, "LLAMA_API_KEY=sesame-123 snug bench %s/v1/ --rounds 2 --prompt-tokens 300 -n 32 --json",
                         server.url);
    json_t *result = printed_json(test, ran);
    assert_null(strstr(ran.out, "sesame"));
    assert_every_arm(result, "quiet");
    assert_int_equal(json_array_size(result_get(result, "server.watched")), 2);
    assert_string_equal(snug_result_string(result, "arms.0.clock"), "server");
    assert_near(snug_result_number(result, "arms.0.generated_tokens"), 32, 0);
    assert_near(snug_result_number(result, "arms.1.streams"), 4, 0);
    assert_near(snug_result_number(result, "arms.2.prompt_tokens"), 290, 10);
    assert_near(snug_result_number(result, "arms.3.prompt_tokens"), 1024 - 32 - 24, 24);
    assert_near(snug_result_number(result, "arms.3.rounds.1.cached_tokens"), 0, 0);
    /* The server's log has the same request. */
    double logged = strtod(
        run_ok(test, "grep -a 'prompt eval time' %s | tail -n 1 | grep -o '[0-9.]* tokens per second'", server.log_path)
            .out,
        NULL);
    assert_near(snug_result_number(result, "arms.3.rounds.1.prefill_rate"), logged, 0.01);

    ran = run_ok(test, "KEY=sesame-123 snug bench 127.0.0.1:%d --key-variable KEY --rounds 1 -n 4 --depth 99",
                 server.port);
    assert_contains(ran.out, "decode at depth");
    assert_null(strstr(ran.out, "floor"));
    /* llama-server prints this address. A proxy would see the key; this one would never answer. */
    int proxy_port = 0, proxy = loopback_listen(&proxy_port);
    assert_refused(run(test,
                       "http_proxy=http://127.0.0.1:%d no_proxy= NO_PROXY= LLAMA_API_KEY=barley-456 timeout 20 snug "
                       "bench http://0.0.0.0:%d",
                       proxy_port, server.port),
                   "the API key was refused");
    close(proxy);
    assert_refused(run(test, "LLAMA_API_KEY= snug bench %s", server.url), "it wants an API key");
    ran = run(test, "LLAMA_API_KEY=barley-456 snug bench %s", server.url);
    assert_refused(ran, "the API key was refused");
    assert_null(strstr(ran.err, "barley"));
    assert_refused(run(test, "LLAMA_API_KEY=sesame-123 snug bench %s --depth 5000", server.url), "a slot holds 1024");
    server_stop(&server);
}

typedef struct {
    const char *url;
    atomic_bool stopping;
} neighbour;

static bool complete(const char *url, int tokens) {
    snug_context context = {0};
    http_client *client = http_open(&context, url, NULL);
    json_t *body = json_pack("{s:s, s:i, s:b}", "prompt", "hello", "n_predict", tokens, "ignore_eos", true);
    json_t *reply = http_json(client, &(http_request){.path = "/completion", .body = body});
    bool ok = reply;
    json_decref(reply);
    json_decref(body);
    http_close(client);
    return ok;
}

static void *keep_asking(void *user) {
    neighbour *other = user;
    while (!atomic_load(&other->stopping) && complete(other->url, 400))
        continue;
    return NULL;
}

/* One request that comes and goes between two looks is seen too. */
static void check_brief_visit(fixture *test, const test_server *server, bool has_slots) {
    server_watch watch = {http_open(test->context, server->url, NULL), .own_seed = 7, has_slots, !has_slots};
    for (int visits = 1; visits >= 0; visits--) {
        load_state load = LOAD_UNKNOWN;
        assert_ok(test, watch_begin(&watch) && (!visits || complete(server->url, 2)) && watch_end(&watch, 0, &load));
        assert_int_equal(load, visits ? LOAD_FLOOR : LOAD_QUIET);
    }
    http_close(watch.client);
}

static void a_second_client_turns_rates_into_floors(void **state) {
    fixture *test = *state;
    for (int has_slots = 0; has_slots <= 1; has_slots++) {
        test_server server = start(test, has_slots ? "-c 2048" : "-c 2048 --no-slots --metrics");
        assert_every_arm(bench(test, &server), "quiet");
        check_brief_visit(test, &server, has_slots);
        static neighbour other; /* outlives a failed test */
        other = (neighbour){.url = server.url};
        pthread_t thread;
        assert_int_equal(pthread_create(&thread, NULL, keep_asking, &other), 0);
        json_t *result = bench(test, &server);
        outcome shown = run(test, "snug bench %s -n 8 --rounds 1 --prompt-tokens 99 --depth 99", server.url);
        atomic_store(&other.stopping, true);
        pthread_join(thread, NULL);
        assert_every_arm(result, "floor");
        assert_string_equal(snug_result_string(result, "server.watched.0"), has_slots ? "/slots" : "/metrics");
        assert_contains(shown.out, " floor\n");
        server_stop(&server);
    }
}

static void it_says_when_it_cannot_tell(void **state) {
    fixture *test = *state;
    test_server server = start(test, "--no-slots -np 1");
    json_t *result = bench(test, &server);
    assert_every_arm(result, "unknown");
    assert_near(snug_result_number(result, "arms.3.prompt_tokens"), 300, 24);
    assert_contains(snug_result_string(result, "notes.0"), "cannot tell");
    assert_contains(snug_result_string(result, "notes.1"), "more streams than slots");
    server_stop(&server);
}

/* One stream of 300 tokens fits the shared cache; four do not. */
static void a_500_keeps_the_finished_arms(void **state) {
    fixture *test = *state;
    test_server server = start(test, "-c 512");
    outcome ran = run(test, "snug bench %s -n 300 --rounds 1", server.url);
    assert_int_equal(ran.status, SNUG_ERROR);
    assert_contains(ran.err, "timing concurrent streams");
    assert_contains(ran.err, "answered 500: Context size has been exceeded");
    assert_contains(ran.out, "\ndecode ");
    assert_null(strstr(ran.out, "prefill"));
    server_stop(&server);
}

typedef struct {
    pid_t process;
    int signal;
} mishap;

static void strike_at_prefill(void *user, const char *phase, double fraction) {
    const mishap *planned = user;
    if (strstr(phase, "prefill") && fraction == 0)
        kill(planned->process, planned->signal);
}

static void a_server_that_dies_or_stalls_keeps_the_finished_arms(void **state) {
    fixture *test = *state;
    static const int SIGNALS[] = {SIGKILL, SIGSTOP};
    for (size_t i = 0; i < COUNT_OF(SIGNALS); i++) {
        test_server server = start(test, "");
        mishap planned = {server.process, SIGNALS[i]};
        assert_ok(test,
                  snug_configure(test->context, &(snug_settings){.progress = strike_at_prefill, .user = &planned}));
        double started = host_seconds();
        json_t *result = snug_bench(
            test->context, &(snug_bench_options){{&server.url, 1}, .rounds = 1, .generate = 4, .stall_seconds = 3});
        kill(server.process, SIGKILL);
        server_stop(&server);
        assert_ok(test, result);
        json_array_append_new(test->kept, result);
        assert_true(host_seconds() - started < 60);
        assert_int_equal(snug_result_status(result), SNUG_ERROR);
        assert_int_equal(json_array_size(json_object_get(result, "arms")), 2);
        assert_contains(snug_result_string(result, "error"), "timing prefill: http://127.0.0.1");
        if (SIGNALS[i] == SIGSTOP)
            assert_contains(snug_result_string(result, "error"), "has sent nothing for 3 seconds");
    }
}

static void a_router_is_asked_about_its_model(void **state) {
    fixture *test = *state;
    run_ok(test, "mkdir models");
    tiny_model_write(test, "models/a+b.gguf", (tiny_model_options){.width = 64});
    test_server server = server_start(test, "--models-dir models -dev none -c 512 --grammar 'root ::= [a-z ]+'");
    json_t *result =
        printed_json(test, run_ok(test, "snug bench %s --model-name a+b --rounds 1 -n 8 --json", server.url));
    assert_every_arm(result, "quiet");
    assert_near(snug_result_number(result, "arms.3.prompt_tokens"), 480, 32);
    server_stop(&server);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_quiet_server_gives_plain_rates),        TEST(a_router_is_asked_about_its_model),
        TEST(a_second_client_turns_rates_into_floors), TEST(it_says_when_it_cannot_tell),
        TEST(a_500_keeps_the_finished_arms),           TEST(a_server_that_dies_or_stalls_keeps_the_finished_arms),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
