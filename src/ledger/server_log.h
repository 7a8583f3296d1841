/* What a llama-server log says of its last boot. */
#pragma once

#include "engine/buffer_log.h"

typedef enum { ROLE_MODEL, ROLE_DRAFT, ROLE_PROJECTOR, ROLE_COUNT } log_role;

typedef struct {
    buffer_list buffers[ROLE_COUNT];
    snug_serving serving; /* the settings that it shows, and what is free on each GPU */
    int gpu_count;
    char devices[MAX_GPUS * DEVICE_NAME_SIZE], cache_type_k[16], cache_type_v[16], flash_attention[16], gpu_layers[24];
    char load_mode[16];
} server_log;

/* `label` names the log in an error. `serving` points into `log`, which must not move. */
bool server_log_parse(snug_context *context, const char *label, const char *bytes, uint64_t size, server_log *log);
/* Takes from the log each setting that `given` leaves open. No log states -ts: see ledger_follow_split. */
void server_log_fill(const server_log *log, snug_serving *given);
