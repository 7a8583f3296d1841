/* Allocations with one owner and one clean-up. Start with `pool memory = {.context = context}`; end with pool_free.
 * One thread uses a pool at a time. */
#pragma once

#include "base/context.h"

typedef struct pool_block pool_block;

typedef struct {
    snug_context *context;
    pool_block *blocks;
    bool failed; /* stays set, so that several allocations share one check */
} pool;

/* Zeroed and aligned to 64 bytes. Pages of a large block cost nothing until touched. */
void *pool_alloc(pool *memory, uint64_t count, uint64_t size);
#define POOL_ARRAY(memory, type, count) ((type *)pool_alloc(memory, count, sizeof(type)))
/* Room for one more element in a growing array, which must have grown only through this. NULL on failure. */
void *pool_grow(pool *memory, void *array, uint64_t count, uint64_t size);
void *pool_copy(pool *memory, const void *bytes, uint64_t size);
/* Adds the terminating zero. */
char *pool_string(pool *memory, const char *bytes, uint64_t length);
char *pool_format(pool *memory, const char *format, ...) PRINTF_LIKE(2);
/* The pool is then empty, and may be used again. */
void pool_free(pool *memory);
