/* libllama throws through its C interface, and aborts on headers and settings that it should refuse. ggml's GPU back
 * ends have no other way to report a fault. A guard catches both. Private to this folder. */
#pragma once

#include <stdbool.h>

typedef enum { FAULT_NONE, FAULT_ABORT, FAULT_EXCEPTION, FAULT_NO_MEMORY } fault_kind;

typedef struct {
    fault_kind kind;
    char cause[400];
} fault;

/* Runs `step`. On a device ggml may also exit. That cannot be undone, but its status becomes that of an error. */
fault guard_run(void (*step)(void *user), void *user, bool is_on_device);
/* For ggml_set_abort_callback. */
void guard_hear_abort(const char *message);
