#include "ledger/boot.h"

#include "base/file.h"
#include "base/http.h"
#include "engine/server_program.h"
#include "os/host.h"
#include "os/process.h"

#include <arpa/inet.h>
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { TICK_MICROSECONDS = 20000, SILENT_SECONDS = 600 };

typedef struct {
    pool memory;
    const char *program;
    int port, log; /* the log is a file in memory */
    pid_t process;
    double started;
    atomic_bool stopping;
    boot_record *record;
} running_server;

static bool choose_port(running_server *server) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    int probe = tcp_socket_open();
    if (probe < 0)
        return fail(server->memory.context, "cannot open a socket: %s", strerror(errno));
    bool ok = (bind(probe, (struct sockaddr *)&address, size) == 0 &&
               getsockname(probe, (struct sockaddr *)&address, &size) == 0) ||
              fail(server->memory.context, "cannot find a free loopback port: %s", strerror(errno));
    close(probe);
    server->port = ntohs(address.sin_port);
    return ok;
}

static const char **command_words(running_server *server, snug_strings arguments) {
    pool *memory = &server->memory;
    const char *own[] = {"--host", "127.0.0.1", "--port", pool_format(memory, "%d", server->port),
                         "-lv",    "4",         "-t",     pool_format(memory, "%d", memory->context->threads)};
    const char **words = POOL_ARRAY(memory, const char *, arguments.count + COUNT_OF(own) + 2);
    if (words) {
        words[0] = server->program;
        memcpy((void *)(words + 1), (const void *)arguments.items, arguments.count * sizeof *words);
        memcpy((void *)(words + 1 + arguments.count), (const void *)own, sizeof own);
    }
    return words;
}

/* llama-server also reads flags from the environment, and the ledger knows nothing of those. */
static const char **plain_environment(pool *memory) {
    size_t count = 0, kept = 0;
    while (environ[count])
        count++;
    const char **variables = POOL_ARRAY(memory, const char *, count + 1);
    for (size_t i = 0; variables && i < count; i++)
        if (strncmp(environ[i], "LLAMA_", 6) != 0)
            variables[kept++] = environ[i];
    return variables;
}

static bool spawn(running_server *server, snug_strings arguments) {
    const char **words = command_words(server, arguments), **variables = plain_environment(&server->memory);
    if (server->memory.failed)
        return false;
    server->started = host_seconds();
    server->log = memory_file_open("llama-server-log");
    server->process = server->log < 0 ? -1 : process_start(&(child_process){words, variables, .log = server->log});
    return server->process > 0 || fail(server->memory.context, "cannot start %s: %s", server->program, strerror(errno));
}

/* A full record keeps every second sample, and goes on at half the rate. */
static void *sample_memory(void *user) {
    running_server *server = user;
    boot_record *record = server->record;
    for (uint64_t tick = 1, interval = 1; !atomic_load(&server->stopping); tick++) {
        usleep(TICK_MICROSECONDS);
        if (tick % interval)
            continue;
        if (record->sample_count == BOOT_MAX_SAMPLES) {
            for (record->sample_count = 0; record->sample_count < BOOT_MAX_SAMPLES / 2; record->sample_count++)
                record->samples[record->sample_count] = record->samples[2 * record->sample_count];
            interval *= 2;
        }
        record->samples[record->sample_count++] =
            (memory_sample){host_seconds() - server->started, process_resident_memory(server->process)};
    }
    return NULL;
}

static bool map_log(running_server *server, mapped_file *file) {
    return file_map(server->memory.context, descriptor_path(server->log).text, file);
}

static bool explain_exit(running_server *server, const siginfo_t *end) {
    snug_context *context = server->memory.context;
    if (end->si_code == CLD_EXITED && end->si_status == PROCESS_CANNOT_RUN)
        return fail(context, "cannot run %s; name llama-server with --server", server->program);
    mapped_file file;
    if (!map_log(server, &file))
        return false;
    log_reader reader = {.next = (const char *)file.bytes,
                         .end = file.size ? (const char *)file.bytes + file.size : NULL};
    while (log_next_line(&reader) && !strstr(reader.line, " E ") && !strstr(reader.line, "error"))
        continue;
    file_unmap(&file);
    return fail(context, "%s stopped before it was ready (%s %d): %s", server->program,
                end->si_code == CLD_EXITED ? "status" : "signal", end->si_status, reader.line);
}

static bool await_health(running_server *server, http_client *client) {
    snug_context *context = server->memory.context;
    double last_heard = host_seconds();
    for (off_t logged = 0; context_progress(context, "booting llama-server", 0); usleep(TICK_MICROSECONDS)) {
        siginfo_t end = {0};
        if (waitid(P_PID, server->process, &end, WEXITED | WNOHANG | WNOWAIT) == 0 && end.si_pid)
            return explain_exit(server, &end);
        http_reply reply = {0};
        bool ready =
            http_send(client, &(http_request){.path = "/health", .total_seconds = 5}, &reply) && reply.status == 200;
        text_free(&reply.body);
        context_forget_error(context);
        if (ready)
            return true;
        off_t size = lseek(server->log, 0, SEEK_CUR);
        last_heard = size == logged ? last_heard : host_seconds();
        logged = size;
        if (host_seconds() - last_heard > SILENT_SECONDS)
            return fail(context, "%s is not ready, and has logged nothing for %d seconds", server->program,
                        SILENT_SECONDS);
    }
    return false;
}

/* Pages of a buffer become resident only when used. What the model says does not matter, so a reply of 500, as for
 * broken UTF-8, will do. */
static bool send_prompt(snug_context *context, http_client *client, int64_t tokens) {
    enum { DISTINCT_TOKENS = 200 };
    json_t *prompt = json_array();
    for (int64_t i = 0; i < tokens; i++)
        json_array_append_new(prompt, json_integer(32 + i * 37 % DISTINCT_TOKENS));
    json_t *body = json_pack("{s:o, s:i, s:i}", "prompt", prompt, "n_predict", 2, "temperature", 0);
    http_request request = {.path = "/completion", .body = body};
    http_reply reply = {0};
    bool ok = (body || fail_out_of_memory(context)) && context_progress(context, "sending it a prompt", 0) &&
              http_send(client, &request, &reply) &&
              ((reply.status == 500 && reply.body.bytes && strstr(reply.body.bytes, "parse")) ||
               http_require_success(client, &request, &reply));
    text_free(&reply.body);
    json_decref(body);
    return ok;
}

static bool exercise(running_server *server, int64_t prompt_tokens) {
    snug_context *context = server->memory.context;
    boot_record *record = server->record;
    char address[40];
    snprintf(address, sizeof address, "http://127.0.0.1:%d", server->port);
    http_client *client = http_open(context, address, NULL);
    bool ok = client && await_health(server, client);
    record->boot_seconds = host_seconds() - server->started;
    record->booted_bytes = process_resident_memory(server->process);
    ok = ok && send_prompt(context, client, prompt_tokens);
    record->settled_bytes = process_resident_memory(server->process);
    record->peak_bytes = process_peak_memory(server->process);
    http_close(client);
    return ok;
}

static bool watch(running_server *server, int64_t prompt_tokens) {
    snug_context *context = server->memory.context;
    pthread_t sampler;
    if (pthread_create(&sampler, NULL, sample_memory, server) != 0)
        return fail(context, "cannot start a thread");
    bool ok = exercise(server, prompt_tokens);
    atomic_store(&server->stopping, true);
    pthread_join(sampler, NULL);
    mapped_file file = {0};
    ok = ok && map_log(server, &file) &&
         server_log_parse(context, "its log", (const char *)file.bytes, file.size, &server->record->log);
    file_unmap(&file);
    return ok;
}

bool boot_server(snug_context *context, const char *program, snug_strings arguments, int64_t prompt_tokens,
                 boot_record *record) {
    running_server server = {.memory = {.context = context}, .log = -1, .record = record};
    record->sample_count = 0;
    server.program = program ? program : engine_server_program(&server.memory);
    bool ok = choose_port(&server) && spawn(&server, arguments) && watch(&server, prompt_tokens);
    if (server.process > 0) {
        kill(server.process, SIGKILL);
        while (waitpid(server.process, NULL, 0) < 0 && errno == EINTR)
            continue;
    }
    if (server.log >= 0)
        close(server.log);
    pool_free(&server.memory);
    return ok;
}
