#include "panel/fingerprint_passages.h"

#include "panel/phrases.h"

#include <stdlib.h>
#include <string.h>

enum { STRIDE = 16, FEWEST_RECURRENCES = 3, FEWEST_IF_COMMON = 8 };

typedef struct {
    uint64_t hash;
    size_t row;
} sample;

static int by_hash(const void *first, const void *second) {
    const sample *a = first, *b = second;
    return (a->hash > b->hash) - (a->hash < b->hash);
}

/* Sorted by hash. */
static bool list_samples(pool *memory, const panel *rows, int gram, sample **samples, size_t *count) {
    for (size_t i = 0; i < rows->count; i++) {
        for (int64_t at = 0; at + gram <= rows->rows[i].length; at++) {
            uint64_t hash = ngram_hash(rows->rows[i].tokens + at, gram);
            if (hash % STRIDE != 0)
                continue;
            if (!(*samples = pool_grow(memory, *samples, *count, sizeof **samples)))
                return false;
            (*samples)[(*count)++] = (sample){hash, i};
        }
    }
    if (*samples)
        qsort(*samples, *count, sizeof **samples, by_hash);
    return true;
}

static size_t end_of_run(const sample *samples, size_t count, size_t first) {
    size_t end = first;
    while (end < count && samples[end].hash == samples[first].hash)
        end++;
    return end;
}

/* Further entries for a frequent n-gram. Their sums with its hash are no multiples of the stride, so they stand for no
 * other n-gram. */
enum { RECURS_MARK = 1, COMMON_MARK };

bool passages_insert(snug_context *context, uint8_t *bits, uint64_t bytes, int gram, const panel *calibration) {
    pool memory = {.context = context};
    sample *samples = NULL;
    size_t count = 0;
    bool ok = list_samples(&memory, calibration, gram, &samples, &count);
    for (size_t first = 0, end = 0; ok && first < count; first = end) {
        end = end_of_run(samples, count, first);
        filter_insert(bits, bytes, samples[first].hash);
        if (end - first >= FEWEST_RECURRENCES)
            filter_insert(bits, bytes, samples[first].hash + RECURS_MARK);
        if (end - first >= FEWEST_IF_COMMON)
            filter_insert(bits, bytes, samples[first].hash + COMMON_MARK);
    }
    pool_free(&memory);
    return ok;
}

static bool spans_documents(const panel *rows, const sample *uses, size_t count) {
    for (size_t i = 1; i < count; i++)
        if (strcmp(rows->labels[uses[i].row].document, rows->labels[uses->row].document) != 0)
            return true;
    return false;
}

passage_tally *passages_tally(pool *memory, const filter *sketch, int gram, bool knows_recurring, const panel *rows) {
    pool scratch = {.context = memory->context};
    passage_tally *tallies = POOL_ARRAY(memory, passage_tally, rows->count);
    sample *samples = NULL;
    size_t count = 0;
    bool ok = tallies && list_samples(&scratch, rows, gram, &samples, &count);
    for (size_t first = 0, end = 0; ok && first < count; first = end) {
        end = end_of_run(samples, count, first);
        bool found = filter_holds(sketch, samples[first].hash);
        bool recurs = found && knows_recurring && filter_holds(sketch, samples[first].hash + RECURS_MARK);
        bool is_boilerplate = recurs && (filter_holds(sketch, samples[first].hash + COMMON_MARK) ||
                                         spans_documents(rows, samples + first, end - first));
        for (size_t i = first; i < end; i++) {
            passage_tally *tally = &tallies[samples[i].row];
            tally->tested++;
            tally->found += found;
            tally->recurring += recurs;
            tally->has_boilerplate |= is_boilerplate;
        }
    }
    pool_free(&scratch);
    return ok ? tallies : NULL;
}
