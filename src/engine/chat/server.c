#include "engine/chat/server.h"

#include "base/limited_json.h"
#include "base/result.h"
#include "engine/server_program.h"
#include "os/host.h"
#include "os/process.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* A template is a stranger's program, so it gets only so much time for each chat, and so much memory. The time is
 * the processor's, so that a busy machine changes nothing. */
enum { TEMPLATE_SECONDS = 10, BOOT_SECONDS = 120, MOST_SLOWDOWN = 60, TICK_MICROSECONDS = 3000, LOG_BYTES = 2048 };
static const uint64_t TEMPLATE_BYTES = 1 << 30;

static snug_context *context_of(const template_server *server) {
    return tokenizer_context(server->words);
}

static const char *random_word(pool *memory) {
    uint64_t bits[2];
    return host_random(&bits[0]) && host_random(&bits[1])
               ? pool_format(memory, "%016" PRIx64 "%016" PRIx64, bits[0], bits[1])
               : fail_null(memory->context, "the system gives no random numbers");
}

/* The socket's name and the key go by the environment, which other users
 * cannot read. The rest keeps GPUs and libraries' threads asleep. */
static bool spawn(template_server *server, pool *memory, const output_file *model) {
    const char *name = random_word(memory), *key = random_word(memory), *libraries = getenv("LD_LIBRARY_PATH");
    if (!name || !key)
        return false;
    const char *socket_name = pool_format(memory, "snug-%s.sock", name);
    const char *address = socket_name ? private_socket_address(memory, socket_name) : NULL;
    if (!address)
        return false;
    const char *program = engine_server_program(memory);
    const char *words[] = {program,
                           "-m",
                           model->partial_path,
                           "--jinja",
                           "--no-prefill-assistant",
                           "--no-warmup",
                           "--no-webui",
                           "--offline",
                           "-dev",
                           "none",
                           "-fit",
                           "off",
                           "-c",
                           pool_format(memory, "%d", server->sayings.texts.count ? TEMPLATE_MODEL_CONTEXT : 256),
                           "-ub",
                           "32",
                           "--cache-ram",
                           "0",
                           "-np",
                           "1",
                           "-t",
                           "1",
                           "--threads-http",
                           "1",
                           "-lv",
                           "1",
                           "--no-log-prefix",
                           "--no-log-timestamps",
                           NULL};
    const char *variables[] = {pool_format(memory, "LLAMA_ARG_HOST=%s", address),
                               pool_format(memory, "LLAMA_API_KEY=%s", key),
                               pool_format(memory, "LD_LIBRARY_PATH=%s", libraries ? libraries : ""),
                               "HOME=/nonexistent",
                               "CUDA_VISIBLE_DEVICES=",
                               "HIP_VISIBLE_DEVICES=",
                               "GGML_DISABLE_VULKAN=1",
                               "OMP_NUM_THREADS=1",
                               "OPENBLAS_NUM_THREADS=1",
                               NULL};
    if (memory->failed || !(server->client = http_open_socket(memory->context, address, key)))
        return false;
    server->log = memory_file_open("llama-server-log");
    child_process child = {words, variables, server->log, model->descriptor, .memory = TEMPLATE_BYTES};
    server->process = server->log < 0 ? -1 : process_start(&child);
    return server->process > 0 || fail(memory->context, "cannot start %s: %s", program, strerror(errno));
}

/* On one line. Only errors are logged. */
static void read_log(const template_server *server, char *out, size_t size) {
    ssize_t length = pread(server->log, out, size - 1, 0);
    out[MAX(length, 0)] = '\0';
    for (char *at = out; *at; at++)
        *at = *at == '\n' ? ' ' : *at;
    text_make_printable(out);
}

static bool fail_broken(template_server *server) {
    server->template_failed = true;
    return fail(context_of(server), "llama-server cannot use the model's chat template: %s", server->breakdown);
}

/* No answer came: the server has ended, or is still at work. Notes why, unless the user has cancelled. */
static bool note_breakdown(template_server *server) {
    char log[LOG_BYTES];
    context_forget_error(context_of(server));
    if (!context_running(context_of(server)))
        return false;
    int status = process_stop(server->process);
    server->process = 0;
    read_log(server, log, sizeof log);
    /* The first error gives the reason. The log may be lost as the server ends. */
    const char *cause = strstr(log, "error: "), *next = cause ? strstr(cause, "common_chat") : NULL;
    if (status == PROCESS_KILLED)
        snprintf(server->breakdown, sizeof server->breakdown, "it crashes, or takes over %d seconds or 1 GiB",
                 TEMPLATE_SECONDS);
    else if (status == PROCESS_CANNOT_RUN && !*log)
        snprintf(server->breakdown, sizeof server->breakdown, "install it beside libllama");
    else
        snprintf(server->breakdown, sizeof server->breakdown, "%.*s",
                 next ? (int)(next - cause) : (int)sizeof server->breakdown - 1,
                 cause  ? cause
                 : *log ? log
                        : "it ends as it starts");
    return true;
}

/* Gives how long to wait by the clock. */
static double allow(const template_server *server, int seconds) {
    return process_allow_seconds(server->process, seconds) ? MOST_SLOWDOWN * seconds : seconds;
}

static bool await_health(template_server *server) {
    snug_context *context = context_of(server);
    double deadline = host_seconds() + BOOT_SECONDS;
    for (bool listens = false; context_running(context); usleep(TICK_MICROSECONDS)) {
        http_reply reply;
        bool answers = http_send(server->client, &(http_request){"/health", .total_seconds = TEMPLATE_SECONDS}, &reply);
        text_free(&reply.body);
        context_forget_error(context);
        if (answers && reply.status == 200)
            return true;
        /* Its libraries are loaded, and it now tries the template. */
        if (answers && !listens)
            deadline = host_seconds() + allow(server, TEMPLATE_SECONDS);
        listens |= answers;
        if (process_has_ended(server->process) || host_seconds() > deadline)
            break;
    }
    note_breakdown(server);
    return false;
}

/* False with a breakdown, or else with an error. */
static bool boot(template_server *server, bool with_templates) {
    pool memory = {.context = context_of(server)};
    output_file model;
    template_server_stop(server);
    bool ok = output_open_scratch(memory.context, NULL, &model) &&
              template_model_write(server->words, with_templates, server->sayings, &model) &&
              spawn(server, &memory, &model) && await_health(server);
    output_close(&model);
    pool_free(&memory);
    return ok;
}

/* If the server does not start, the template is to blame only if it starts without it. */
static bool start(template_server *server) {
    if (boot(server, true))
        return true;
    template_server plain = {.words = server->words};
    if (server->breakdown[0] && boot(&plain, false)) {
        fail_broken(server);
    } else {
        context_record_error(context_of(server), "chats are laid out by llama-server, which does not start: %s",
                             plain.breakdown);
        server->breakdown[0] = '\0';
    }
    template_server_stop(&plain);
    return false;
}

static bool ask(template_server *server, const char *path, const json_t *request, int seconds, http_reply *reply) {
    return http_send(server->client, &(http_request){path, request, .total_seconds = allow(server, seconds)}, reply);
}

/* The server quotes the template's source before the reason. */
static bool fail_refused(template_server *server, const json_t *answer) {
    const char *said = json_string_value(json_object_get(json_object_get(answer, "error"), "message"));
    const char *reason = said ? said : "no reason is given";
    for (const char *later; (later = strstr(reason, "\nError: "));)
        reason = later + strlen("\nError: ");
    text printable = {0};
    text_add_printable(&printable, reason, 0);
    context_record_error(context_of(server), "the model's chat template refuses this chat: %.300s",
                         printable.bytes ? printable.bytes : "");
    text_free(&printable);
    server->template_failed = true;
    return false;
}

bool template_server_apply(template_server *server, const json_t *request, text *out) {
    server->template_failed = false;
    if (server->breakdown[0])
        return fail_broken(server);
    if (server->process <= 0 && !start(server))
        return false;
    http_reply reply;
    bool answered = ask(server, "/apply-template", request, TEMPLATE_SECONDS, &reply);
    json_t *answer = answered ? limited_json_load(reply.body.bytes, reply.body.length, JSON_ALLOW_NUL, NULL) : NULL;
    const json_t *prompt = json_object_get(answer, "prompt");
    bool ok = answered ? json_is_string(prompt) || fail_refused(server, answer)
                       : note_breakdown(server) && fail_broken(server);
    if (ok)
        text_add(out, json_string_value(prompt), json_string_length(prompt));
    json_decref(answer);
    text_free(&reply.body);
    return ok && (!out->failed || fail_out_of_memory(context_of(server)));
}

json_t *template_server_say(template_server *server, json_t *request, size_t saying) {
    snug_context *context = context_of(server);
    if (server->process <= 0 && !start(server))
        return NULL;
    json_t *forcing = json_pack("{s:i, s:i, s:[[i, i]]}", "max_tokens", 1, "temperature", 0, "logit_bias",
                                server->sayings.tokens[saying], 100);
    if (json_object_update_new(request, forcing) != 0)
        return fail_null_out_of_memory(context);
    http_reply reply;
    bool answered = ask(server, "/v1/chat/completions", request, BOOT_SECONDS, &reply);
    json_t *answer = answered ? limited_json_load(reply.body.bytes, reply.body.length, 0, NULL) : NULL;
    json_t *message = json_incref(result_get(answer, "choices.0.message"));
    /* A call that breaks its grammar ends some versions of the server. Others say so, with the status 500. */
    bool ok = message || !answered || reply.status != 400 || fail_refused(server, answer);
    if (!answered) {
        context_forget_error(context);
        template_server_stop(server);
    }
    json_decref(answer);
    text_free(&reply.body);
    return result_finish(message ? message : json_null(), ok && context_running(context));
}

void template_server_stop(template_server *server) {
    if (server->process > 0)
        process_stop(server->process);
    if (server->log > 0)
        close(server->log);
    http_close(server->client);
    *server = (template_server){.words = server->words, .sayings = server->sayings};
}
