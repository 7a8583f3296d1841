#include "engine/mask.h"

#include <math.h>

static float entry(mask_rule rule, int64_t query, int64_t first_key, int64_t key) {
    if (key < first_key || key > query)
        return -INFINITY;
    return rule.has_distances ? (float)(key - query) : 0;
}

void mask_write_table(mask_rule rule, int64_t queries, int64_t keys, float *table) {
    for (int64_t query = 0; query < queries; query++)
        for (int64_t key = 0, first = mask_first_key(rule, query); key < keys; key++)
            *table++ = entry(rule, query, first, key);
}

bool mask_recognise(const float *table, int64_t queries, int64_t keys, mask_rule *out) {
    if (queries < 2 || keys < queries)
        return false;
    int64_t window = 1;
    while (window < queries && table[window * keys] != -INFINITY)
        window++;
    *out = (mask_rule){.has_distances = table[keys] == -1};
    if (window < queries) {
        out->window = (int32_t)window;
        out->is_chunked = table[window * keys + window - 1] == -INFINITY;
    }
    for (int64_t query = 0; query < queries; query++)
        for (int64_t key = 0, first = mask_first_key(*out, query); key < keys; key++)
            if (*table++ != entry(*out, query, first, key))
                return false;
    return true;
}
