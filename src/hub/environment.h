/* The settings of the hub's own client, huggingface_hub, which snug reads and never changes. */
#pragma once

#include "base/pool.h"

/* NULL if the variable is unset or empty. */
const char *hub_setting(const char *name);
/* The variable that forbids the network, or NULL. */
const char *hub_offline_setting(void);
/* That client's cache, or NULL. */
const char *hub_client_cache(pool *memory);

typedef struct {
    const char *secret; /* NULL if the user has none */
    const char *place;  /* a variable or a file, for messages */
} hub_token;

bool hub_token_find(pool *memory, hub_token *token);
/* A small file's text. NULL, with no error, if it cannot be read. */
const char *hub_read_note(pool *memory, const char *path);
