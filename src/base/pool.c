#include "base/pool.h"

#include "base/poison.h"
#include "base/size.h"
#include "os/host.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { ALIGNMENT = 64 };

struct pool_block {
    pool_block *next;
};

void *pool_alloc(pool *memory, uint64_t count, uint64_t size) {
    uint64_t bytes = 0;
    pool_block *block = NULL;
    if (size_multiply(count, size, &bytes) && bytes < (UINT64_C(1) << 46) && bytes < SIZE_MAX / 2)
        block = calloc(1, sizeof *block + ALIGNMENT + bytes);
    if (!block) {
        memory->failed = true;
        return fail_null_as(memory->context, ERROR_OUT_OF_MEMORY, "out of memory asking for %.3g bytes",
                            (double)count * (double)size);
    }
    /* A large page is resident whole, which a cap does not allow for. */
    if (memory->context && !memory->context->settings.memory)
        host_prefer_large_pages(block, bytes);
    block->next = memory->blocks;
    memory->blocks = block;
    char *start = (char *)(block + 1);
    size_t skipped = -(uintptr_t)start % ALIGNMENT;
    POISON(start, skipped);
    POISON(start + skipped + bytes, ALIGNMENT - skipped);
    return start + skipped;
}

void *pool_grow(pool *memory, void *array, uint64_t count, uint64_t size) {
    if (count & (count - 1))
        return array;
    void *grown = pool_alloc(memory, count ? 2 * count : 1, size);
    if (grown && count)
        memcpy(grown, array, count * size);
    return grown;
}

void *pool_copy(pool *memory, const void *bytes, uint64_t size) {
    void *copy = pool_alloc(memory, size, 1);
    if (copy && size)
        memcpy(copy, bytes, size);
    return copy;
}

char *pool_string(pool *memory, const char *bytes, uint64_t length) {
    char *copy = pool_alloc(memory, length + 1, 1);
    if (copy && length)
        memcpy(copy, bytes, length);
    return copy;
}

char *pool_format(pool *memory, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    char *string = pool_alloc(memory, length < 0 ? UINT64_MAX : (uint64_t)length + 1, 1);
    if (!string)
        return NULL;
    va_start(arguments, format);
    vsnprintf(string, (size_t)length + 1, format, arguments);
    va_end(arguments);
    return string;
}

void pool_free(pool *memory) {
    pool_block *block = memory->blocks;
    *memory = (pool){.context = memory->context};
    while (block) {
        pool_block *next = block->next;
        free(block);
        block = next;
    }
}
