#include "panel/phrases.h"

#include <stdlib.h>

/* A phrase stands in this many rows, and between this many different pairs of tokens. The second rule keeps out the
 * inside of a passage that is merely repeated, such as a system prompt, which could otherwise be read link by link. */
enum { FEWEST_USES = 3, MOST_EXAMINED_TOKENS = 1 << 20 };

typedef struct {
    uint64_t hash;
    uint32_t surroundings, row;
} occurrence;

typedef struct {
    uint64_t hash;
    int64_t rows;
} phrase;

#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

static int by_hash(const void *left, const void *right) {
    return COMPARE(((const occurrence *)left)->hash, ((const occurrence *)right)->hash);
}

static int by_hash_and_row(const void *left, const void *right) {
    const occurrence *a = left, *b = right;
    return a->hash != b->hash ? COMPARE(a->hash, b->hash) : COMPARE(a->row, b->row);
}

static int by_falling_use(const void *left, const void *right) {
    const phrase *a = left, *b = right;
    return a->rows != b->rows ? COMPARE(b->rows, a->rows) : COMPARE(a->hash, b->hash);
}

/* Sorted. Of a large panel, evenly spaced rows. */
static occurrence *list_occurrences(pool *memory, const panel *rows, int length, size_t *count) {
    occurrence *all = POOL_ARRAY(memory, occurrence, rows->tokens);
    *count = 0;
    for (size_t i = 0; all && i < rows->count; i += 1 + rows->tokens / MOST_EXAMINED_TOKENS) {
        const int32_t *tokens = rows->rows[i].tokens;
        for (int64_t at = 1; at + length < rows->rows[i].length; at++)
            all[(*count)++] = (occurrence){ngram_hash(tokens + at, length),
                                           (uint32_t)ngram_hash(tokens + at - 1, length + 2), (uint32_t)i};
    }
    if (all)
        qsort(all, *count, sizeof *all, by_hash_and_row);
    return all;
}

static bool has_varied_surroundings(const occurrence *uses, size_t count) {
    uint32_t met[FEWEST_USES];
    int kinds = 0;
    for (size_t i = 0; i < count && kinds < FEWEST_USES; i++) {
        bool is_new = true;
        for (int k = 0; k < kinds; k++)
            is_new = is_new && met[k] != uses[i].surroundings;
        if (is_new)
            met[kinds++] = uses[i].surroundings;
    }
    return kinds == FEWEST_USES;
}

static bool choose(pool *memory, const panel *rows, const panel *common, int length, uint64_t *hashes, int *count) {
    size_t own_count = 0, common_count = 0, found = 0;
    const occurrence *own = list_occurrences(memory, rows, length, &own_count);
    const occurrence *everyday = list_occurrences(memory, common, length, &common_count);
    phrase *phrases = POOL_ARRAY(memory, phrase, own_count / FEWEST_USES);
    if (!own || !everyday || !phrases)
        return false;
    for (size_t first = 0, end = 0; first < own_count; first = end) {
        int64_t used_in = 0;
        for (; end < own_count && own[end].hash == own[first].hash; end++)
            used_in += end == first || own[end].row != own[end - 1].row;
        if (used_in >= FEWEST_USES && has_varied_surroundings(own + first, end - first) &&
            !bsearch(own + first, everyday, common_count, sizeof *everyday, by_hash))
            phrases[found++] = (phrase){own[first].hash, used_in};
    }
    qsort(phrases, found, sizeof *phrases, by_falling_use);
    for (; *count < (int)MIN(found, MAX_PHRASES); ++*count)
        hashes[*count] = phrases[*count].hash;
    return true;
}

/* The built-in text stands for what every corpus has: everyday wording, the chat template, JSON schemas. */
bool phrases_find(snug_context *context, const panel *rows, int length, uint64_t hashes[MAX_PHRASES], int *count) {
    *count = 0;
    if (!rows->model_path)
        return true;
    pool memory = {.context = context};
    model_file model;
    panel common = {0};
    panel_request request = {.built_in = BUILT_IN_CALIBRATION, .row_length = MAX_ROW_LENGTH};
    bool ok = model_open(context, rows->model_path, MODEL_HEADER_ONLY, &model) &&
              panel_make(context, &model, &request, &common) && choose(&memory, rows, &common, length, hashes, count);
    panel_free(&common);
    model_close(&model);
    pool_free(&memory);
    return ok;
}
