/* A capture is: header, head, seals, hidden states. Seal 0 is the SHA-256 of all before the seals, and seal 1 + i that
 * of row i, so a changed byte is found anywhere and an unfinished file tells which rows it has. */
#pragma once

#include "base/hash.h"
#include "measure/walk.h"

#include <string.h>

static const char SCHEMA[] = "snug.reference/1", MANIFEST_KEY[] = MODEL_CAPTURE_KEY;
static const char WEIGHT[] = "capture.head.weight", BIAS[] = "capture.head.bias";
static const char SEALS[] = "capture.sha256", HIDDEN[] = "capture.hidden";
enum { SEAL_BYTES = 64 };

static inline uint64_t row_bytes(const panel *rows, size_t row, int64_t from, int64_t width) {
    return scored_positions(rows->rows[row], from) * width * sizeof(float);
}

/* Counts the leading rows that lie whole in [hidden, end) and match their seals. */
static inline bool count_sealed_rows(snug_context *context, const panel *rows, int64_t from, int64_t width,
                                     const uint8_t *seals, const uint8_t *hidden, const uint8_t *end, size_t *count) {
    for (*count = 0; *count < rows->count; (*count)++) {
        uint64_t size = row_bytes(rows, *count, from, width);
        digest found;
        if (size > (uint64_t)(end - hidden))
            break;
        if (!hash_mapped(context, hidden, size, &found))
            return false;
        if (memcmp(found.hex, seals + (1 + *count) * SEAL_BYTES, SEAL_BYTES) != 0)
            break;
        hidden += size;
    }
    return true;
}
