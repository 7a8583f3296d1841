#include "server.h"

#include "base/file.h"
#include "base/http.h"
#include "os/host.h"

#include <arpa/inet.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum { BOOT_SECONDS = 300 };

int loopback_listen(int *port) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    int listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    assert_true(listener >= 0 && bind(listener, (struct sockaddr *)&address, size) == 0 && listen(listener, 16) == 0 &&
                getsockname(listener, (struct sockaddr *)&address, &size) == 0);
    *port = ntohs(address.sin_port);
    return listener;
}

static bool is_healthy(fixture *test, const test_server *server) {
    http_client *client = http_open(test->context, server->url, NULL);
    http_reply reply = {0};
    bool healthy = client && http_send(client, &(http_request){.path = "/health", .total_seconds = 10}, &reply) &&
                   reply.status == 200;
    text_free(&reply.body);
    http_close(client);
    context_begin(test->context);
    return healthy;
}

static void await_boot(fixture *test, test_server *server) {
    double deadline = host_seconds() + BOOT_SECONDS;
    while (!is_healthy(test, server)) {
        if (waitpid(server->process, NULL, WNOHANG) != 0 || host_seconds() > deadline)
            fail_msg("llama-server did not start:\n%s", run(test, "tail -n 12 '%s'", server->log_path).out);
        usleep(25000);
    }
}

test_server server_start(fixture *test, const char *format, ...) {
    char *own_arguments = NULL;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&own_arguments, format, arguments);
    va_end(arguments);
    assert_true(length >= 0);

    test_server server = {0};
    close(loopback_listen(&server.port));
    server.url = pool_format(&test->memory, "http://127.0.0.1:%d", server.port);
    server.log_path = pool_format(&test->memory, "%s/server-%d.log", test->folder, server.port);
    const char *script =
        pool_format(&test->memory, "exec '%s/llama-server' -t 1 --host 127.0.0.1 --port %d %s >'%s' 2>&1 </dev/null",
                    LLAMA_TOOLS, server.port, own_arguments, server.log_path);
    free(own_arguments);
    server.process = fork();
    if (server.process == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        execlp("bash", "bash", "-c", script, NULL);
        _exit(127);
    }
    assert_true(server.process > 0);
    await_boot(test, &server);
    return server;
}

void server_stop(test_server *server) {
    if (server->process <= 0)
        return;
    kill(server->process, SIGTERM);
    for (int waited = 0; waitpid(server->process, NULL, WNOHANG) == 0; waited++) {
        if (waited == 500) /* It does not end while it serves a request, or while it is stopped. */
            kill(server->process, SIGKILL);
        usleep(10000);
    }
    server->process = 0;
}
