/* Marks slack that AddressSanitizer would take for valid memory, such as that left by alignment. */
#pragma once

#ifdef SNUG_POISON_SLACK
#include <sanitizer/asan_interface.h>
#define POISON(start, size) __asan_poison_memory_region(start, size)
#define UNPOISON(start, size) __asan_unpoison_memory_region(start, size)
#else
#define POISON(start, size) ((void)(start), (void)(size))
#define UNPOISON(start, size) POISON(start, size)
#endif
