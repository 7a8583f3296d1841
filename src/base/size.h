/* Checked 64-bit sizes, and sizes as people read them. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

static inline bool size_multiply(uint64_t a, uint64_t b, uint64_t *product) {
    return !__builtin_mul_overflow(a, b, product);
}

static inline int64_t divide_up(int64_t value, int64_t divisor) {
    return value / divisor + (value % divisor != 0);
}

static inline int64_t round_up(int64_t value, int64_t multiple) {
    return divide_up(value, multiple) * multiple;
}

typedef struct {
    char text[32];
} size_label;

/* "90.4 MB". Use it as size_describe(bytes).text within one expression. */
size_label size_describe(uint64_t bytes);
/* "40 minutes", from a count that is only an estimate. */
size_label duration_describe(double seconds);
