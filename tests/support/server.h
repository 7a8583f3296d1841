/* A real llama-server on a free loopback port. One that a failed test leaves behind ends with the test program. */
#pragma once

#include "support.h"

#include <sys/types.h>

typedef struct {
    pid_t process;
    int port;
    const char *url;      /* "http://127.0.0.1:PORT" */
    const char *log_path; /* all that it has printed */
} test_server;

/* `format` gives its arguments as typed in a shell, such as "-m tiny.gguf -c 512". It runs on one thread, and has
 * loaded the model on return. */
test_server server_start(fixture *test, const char *format, ...) PRINTF_LIKE(2);
/* Ends it, and its log is then complete. Harmless a second time. */
void server_stop(test_server *server);

/* A socket that listens on a free loopback port, for a mock. */
int loopback_listen(int *port);
