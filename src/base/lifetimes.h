/* Places in one stretch of memory for things that are not all alive at the same time. */
#pragma once

#include <stdint.h>

/* One that dies before its birth gets no place. */
typedef struct {
    int birth, death;
    uint64_t bytes, *offset;
} lifetime;

/* Sets the offsets, and gives the bytes that all take. It reorders `lives`. `alive` is room for `count` pointers. */
uint64_t lifetimes_place(lifetime *lives, int count, const lifetime **alive);
