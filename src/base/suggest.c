/* "Did you mean": the nearest word by edit distance, with a swap of neighbours as one edit. */
#include "base/context.h"

#include <ctype.h>
#include <string.h>

enum { LONGEST = 63 };

static size_t edit_distance(const char *a, size_t a_length, const char *b, size_t b_length) {
    uint8_t cost[LONGEST + 1][LONGEST + 1] = {{0}};
    for (size_t i = 0; i <= a_length; i++) {
        for (size_t j = 0; j <= b_length; j++) {
            size_t best = i + j;
            if (i && j) {
                best = cost[i - 1][j - 1] + (tolower((unsigned char)a[i - 1]) != tolower((unsigned char)b[j - 1]));
                best = MIN(best, MIN(cost[i - 1][j], cost[i][j - 1]) + 1U);
            }
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                best = MIN(best, cost[i - 2][j - 2] + 1U);
            cost[i][j] = (uint8_t)best;
        }
    }
    return cost[a_length][b_length];
}

const char *snug_nearest_word(const char *word, snug_strings candidates) {
    size_t length = strnlen(word, LONGEST), best = 2 + length / 4;
    const char *nearest = NULL;
    for (size_t i = 0; i < candidates.count; i++) {
        size_t distance = edit_distance(word, length, candidates.items[i], strnlen(candidates.items[i], LONGEST));
        if (distance < best) {
            best = distance;
            nearest = candidates.items[i];
        }
    }
    return nearest;
}
