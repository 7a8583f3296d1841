#include "panel/vocabulary_sweep.h"

#include "base/random.h"
#include "base/size.h"
#include "engine/tokenizer.h"
#include "panel/panel.h"

#include <string.h>

enum { SWEEP_SEED = 1 };

/* In id order a row would hold tokens of one age and script, which is no nearer to real text, and less varied. */
static int32_t *shuffled_ids(pool *memory, int64_t count) {
    int32_t *ids = POOL_ARRAY(memory, int32_t, count);
    uint64_t state = SWEEP_SEED;
    for (int64_t i = 0; ids && i < count; i++) {
        uint64_t other = random_below(&state, i + 1);
        ids[i] = ids[other];
        ids[other] = (int32_t)i;
    }
    return ids;
}

bool vocabulary_sweep_append(pool *memory, const model_file *model, int64_t row_length, token_row **rows,
                             size_t *count) {
    int64_t length = row_length ? row_length : PANEL_DEFAULT_ROW_LENGTH;
    if (length < 2 || length > MAX_ROW_LENGTH)
        return fail(memory->context, "a vocabulary sweep needs rows of 2 to %d tokens", MAX_ROW_LENGTH);
    tokenizer *words = tokenizer_open(memory->context, model);
    if (!words)
        return false;
    int64_t vocabulary = tokenizer_size(words);
    int32_t bos = tokenizer_bos(words);
    tokenizer_close(words);

    int64_t start = bos != NO_TOKEN, added = divide_up(vocabulary, length - start), next = 0;
    const int32_t *ids = shuffled_ids(memory, vocabulary);
    int32_t *tokens = POOL_ARRAY(memory, int32_t, added *length);
    token_row *all = POOL_ARRAY(memory, token_row, *count + added);
    if (!ids || !tokens || !all)
        return false;
    if (*count)
        memcpy(all, *rows, *count * sizeof *all);
    for (int64_t row = 0; row < added; row++, tokens += length) {
        tokens[0] = bos;
        for (int64_t i = start; i < length; i++)
            tokens[i] = ids[next++ % vocabulary];
        all[(*count)++] = (token_row){tokens, length};
    }
    *rows = all;
    return true;
}
