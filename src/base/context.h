/* The context from inside: errors, cancellation, progress. A function that can fail takes a context, and returns false
 * or NULL after fail() has recorded why. */
#pragma once

#include "base/c_locale.h"
#include "snug.h"

#include <stdatomic.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define PRINTF_LIKE(position) __attribute__((format(printf, position, (position) + 1)))

typedef enum { CPU_SCALAR, CPU_AVX2, CPU_AVX512, CPU_NEON, CPU_LEVEL_COUNT } cpu_level;

struct snug_context {
    snug_settings settings;
    int threads;
    cpu_level cpu;
    uint64_t memory;
    atomic_bool cancelled;
    atomic_bool failed;
    char error[1024];
    struct team *team; /* while a command is shared between ranks */
    struct noted_file *files;

    /* The rest serves graph/device.h. */
    char device_name[256];
    bool device_is_chosen;
    struct device *device; /* NULL on the CPU */
    void (*close_device)(struct device *self);
    atomic_uint_least64_t device_keys;
};

/* The first cause stands, whichever thread gives it: what went wrong, where, and what to do. */
#define fail(context, ...) (context_record_error(context, __VA_ARGS__), false)
#define fail_null(context, ...) (context_record_error(context, __VA_ARGS__), NULL)
void context_record_error(snug_context *context, const char *format, ...) PRINTF_LIKE(2);
/* Puts "PLACE: " before the recorded cause. Always false. */
bool fail_within(snug_context *context, const char *format, ...) PRINTF_LIKE(2);
/* Each public function that takes a context starts with this. */
#define BEGIN_COMMAND(context)                                                                                         \
    USE_C_LOCALE;                                                                                                      \
    context_begin(context)
void context_begin(snug_context *context);
void context_forget_error(snug_context *context);
void context_close_device(snug_context *context);

/* False once the user has cancelled. Any thread may ask. */
bool context_running(snug_context *context);
/* Reports progress, and is false once the user has cancelled or another rank has failed. Inside parallel work, only the
 * caller's thread is heard. */
bool context_progress(snug_context *context, const char *phase, double fraction);
/* A line for the user, now, beside the progress. */
void context_note(snug_context *context, const char *format, ...) PRINTF_LIKE(2);
