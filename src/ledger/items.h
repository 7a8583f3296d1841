/* What takes memory on a device, in the order in which it is shown. */
#pragma once

#include "engine/buffer_log.h"

/* The first are libllama's kinds of buffer. */
typedef enum {
    ITEM_DRAFT = BUFFER_KINDS,
    ITEM_PROJECTOR,
    ITEM_PROJECTOR_WORK,
    ITEM_SECOND_HEAD,
    ITEM_PROMPT_CACHE,
    ITEM_PROMPT_CACHE_OVERSHOOT,
    ITEM_CHECKPOINTS,
    ITEM_INTEGRATED_GPU,
    ITEM_PROGRAM,
    ITEM_MARGIN,
    ITEM_COUNT
} ledger_item;

typedef struct {
    const char *name; /* of the key NAME_bytes */
    const char *label;
} ledger_item_names;

extern const ledger_item_names LEDGER_ITEMS[ITEM_COUNT];
