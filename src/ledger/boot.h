/* Booting llama-server on a loopback port for one request, to see what it really takes. */
#pragma once

#include "ledger/server_log.h"

typedef struct {
    double seconds;
    uint64_t resident_bytes;
} memory_sample;

enum { BOOT_MAX_SAMPLES = 128 };

typedef struct {
    server_log log;
    memory_sample samples[BOOT_MAX_SAMPLES]; /* evenly spread over the whole run */
    size_t sample_count;
    double boot_seconds;
    uint64_t booted_bytes, settled_bytes, peak_bytes; /* resident: once loaded, after the request, and at most */
} boot_record;

/* `program` NULL: the llama-server beside the linked libllama, or else on the PATH. */
bool boot_server(snug_context *context, const char *program, snug_strings arguments, int64_t prompt_tokens,
                 boot_record *record);
