/* The context from inside: errors, cancellation, progress. A function that can fail takes a context, and returns false
 * or NULL after fail() has recorded why. */
#pragma once

#include "base/c_locale.h"
#include "snug.h"

#include <limits.h>
#include <stdatomic.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define PRINTF_LIKE(position) __attribute__((format(printf, position, (position) + 1)))

typedef enum { CPU_SCALAR, CPU_AVX2, CPU_AVX512, CPU_NEON, CPU_LEVEL_COUNT } cpu_level;

typedef enum {
    ERROR_NONE = SNUG_NO_FAILURE,
    ERROR_ORDINARY = SNUG_BAD_INPUT,
    ERROR_NOT_FINITE = SNUG_NOT_FINITE,
    ERROR_OUT_OF_MEMORY = SNUG_OUT_OF_MEMORY,
    ERROR_CANCELLED = SNUG_CANCELLED,
    ERROR_OVERFLOW /* a replay met what would overflow in llama.cpp's CPU kernels; in public, SNUG_NOT_FINITE */
} error_kind;

struct snug_context {
    snug_settings settings;
    int threads;
    cpu_level cpu;
    uint64_t memory;
    atomic_bool cancelled;
    atomic_bool failed;
    char error[1024];
    error_kind error_kind;
    size_t cause_start; /* in `error` */
    char error_place[PATH_MAX];
    struct team *team; /* while a command is shared between ranks */
    struct noted_file *files;

    /* The rest serves device/device.h. */
    char device_name[256];
    bool device_is_chosen;
    struct device *device; /* NULL on the CPU */
    void (*close_device)(struct device *self);
    atomic_uint_least64_t device_keys;
};

/* The first cause stands, whichever thread gives it: what went wrong, where, and what to do. */
#define fail_as(context, kind, ...) (context_record_error_as(context, kind, __VA_ARGS__), false)
#define fail_null_as(context, kind, ...) (context_record_error_as(context, kind, __VA_ARGS__), NULL)
#define fail(context, ...) fail_as(context, ERROR_ORDINARY, __VA_ARGS__)
#define fail_null(context, ...) fail_null_as(context, ERROR_ORDINARY, __VA_ARGS__)
#define fail_out_of_memory(context) fail_as(context, ERROR_OUT_OF_MEMORY, "out of memory")
#define fail_null_out_of_memory(context) fail_null_as(context, ERROR_OUT_OF_MEMORY, "out of memory")
#define context_record_error(context, ...) context_record_error_as(context, ERROR_ORDINARY, __VA_ARGS__)
void context_record_error_as(snug_context *context, error_kind kind, const char *format, ...) PRINTF_LIKE(3);
/* Puts "PLACE: " before the recorded cause, which keeps its kind and now lies in PLACE. Always false. */
bool fail_within(snug_context *context, const char *format, ...) PRINTF_LIKE(2);
/* The same for a cause whose message names its place already. */
bool fail_blaming(snug_context *context, const char *place);
/* Code that acts on an error asks these two, and never reads the message. */
error_kind context_error_kind(const snug_context *context);
/* The message without the places that fail_within has put before it. */
const char *context_error_cause(const snug_context *context);
/* Whether exactly this place was the last one given to fail_within or fail_blaming. */
bool context_error_lies_in(const snug_context *context, const char *place);
/* Each public function that takes a context starts with this. */
#define BEGIN_COMMAND(context)                                                                                         \
    USE_C_LOCALE;                                                                                                      \
    if (!context_begin(context))                                                                                       \
    return NULL
/* Fails if the wrong llama.cpp is loaded. */
bool context_begin(snug_context *context);
void context_forget_error(snug_context *context);
void context_close_device(snug_context *context);

/* False once the user has cancelled. Any thread may ask. */
bool context_running(snug_context *context);
/* Reports progress, and is false once the user has cancelled or another rank has failed. Inside parallel work, only the
 * caller's thread is heard. */
bool context_progress(snug_context *context, const char *phase, double fraction);
/* A line for the user, now, beside the progress. */
void context_note(snug_context *context, const char *format, ...) PRINTF_LIKE(2);
