#include "panel/replies.h"

token_row replies_within(pool *memory, token_row bounds, int64_t first, int64_t end, int64_t to) {
    int32_t *kept = bounds.length ? POOL_ARRAY(memory, int32_t, bounds.length) : NULL;
    int64_t count = 0;
    for (int64_t i = 0; kept && i < bounds.length; i += 2) {
        int64_t start = MAX(bounds.tokens[i], first), stop = MIN(bounds.tokens[i + 1], end);
        if (start < stop) {
            kept[count++] = (int32_t)(start - first + to);
            kept[count++] = (int32_t)(stop - first + to);
        }
    }
    return (token_row){kept, count};
}

int64_t replies_next(token_row bounds, int64_t token) {
    for (int64_t i = 0; i < bounds.length; i += 2)
        if (token < bounds.tokens[i + 1])
            return MAX(token, bounds.tokens[i]);
    return INT64_MAX;
}

int64_t replies_token_count(token_row bounds) {
    int64_t count = 0;
    for (int64_t i = 0; i < bounds.length; i += 2)
        count += bounds.tokens[i + 1] - bounds.tokens[i];
    return count;
}

bool replies_check(snug_context *context, token_row bounds, int64_t row_length) {
    bool ok = bounds.length % 2 == 0;
    for (int64_t i = 0; ok && i < bounds.length; i++)
        ok = bounds.tokens[i] > (i ? bounds.tokens[i - 1] : 0) && bounds.tokens[i] <= row_length;
    return ok || fail(context, "its replies must be pairs of rising positions, from 1 to its length");
}
