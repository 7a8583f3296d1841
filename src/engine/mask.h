/* A causal mask as a rule, in place of libllama's table with an entry for each query and key. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef struct {
    int32_t window;     /* a query sees at most this many keys, its own among them. 0: no limit */
    bool is_chunked;    /* the windows lie end to end, and do not slide */
    bool has_distances; /* a visible entry is key − query, for ALiBi, and not 0 */
} mask_rule;

static inline int64_t mask_first_key(mask_rule rule, int64_t query) {
    if (rule.window == 0 || query < rule.window)
        return 0;
    return rule.is_chunked ? query - query % rule.window : query - rule.window + 1;
}

/* Fills table[queries × keys] as libllama does. */
void mask_write_table(mask_rule rule, int64_t queries, int64_t keys, float *table);
/* False if no rule gives exactly this table. */
bool mask_recognise(const float *table, int64_t queries, int64_t keys, mask_rule *out);
