#include "types/encoders/book.h"

/* The levels of all entries, one after another. */
static void decode_entries(int type, const block_encoder *encoder, int8_t *levels) {
    int group = encoder->book_group;
    rounded_block block = {.scale = 1};
    for (size_t span = 0; span < COUNT_OF(block.scales); span++)
        block.scales[span] = 1;
    memset(block.levels, 1, sizeof block.levels);
    for (int first = 0; first < encoder->book_entries * group; first += SUPER_BLOCK_COLUMNS) {
        _Alignas(float) uint8_t bytes[SUPER_BLOCK_COLUMNS] = {0};
        float values[SUPER_BLOCK_COLUMNS];
        for (int i = 0; i < SUPER_BLOCK_COLUMNS / group; i++)
            block.entries[i] = first / group + i;
        encoder->pack(&block, bytes);
        tensor_type_decode(type, bytes, values, SUPER_BLOCK_COLUMNS);
        for (int j = 0; j < SUPER_BLOCK_COLUMNS; j++)
            levels[first + j] = (int8_t)(values[j] - (float)is_shifted_book(encoder->grid.levels));
    }
}

static void list_digits(const block_encoder *encoder, const int8_t *levels, indexed_book *index) {
    code_book *book = &index->book;
    bool used[256] = {0};
    float fourth_powers = 0;
    int count = encoder->book_entries * encoder->book_group;
    for (int i = 0; i < count; i++) {
        used[levels[i] + 128] = true;
        fourth_powers += (float)(levels[i] * levels[i] * levels[i] * levels[i]);
    }
    book->typical = typical_size(fourth_powers, count);
    for (int level = -126; level < 127 && book->digits < MOST_DIGITS; level++) {
        if (!used[level + 128])
            continue;
        index->digits[128 + level] = book->digits;
        if (is_shifted_book(encoder->grid.levels))
            index->digits[128 + level - 1] = index->digits[128 + level + 1] = book->digits;
        else
            index->digits[128 - level] = book->digits;
        book->levels[book->digits++] = (float)level;
    }
}

static int half_number(const indexed_book *index, const int8_t *levels) {
    int number = 0;
    for (int j = 0; j < index->book.group / 2; j++)
        number = number * index->book.digits + index->digits[levels[j] + 128];
    return number;
}

const indexed_book *book_read(pool *memory, int type, const block_encoder *encoder) {
    int group = encoder->book_group;
    indexed_book *index = POOL_ARRAY(memory, indexed_book, 1);
    int8_t *levels = POOL_ARRAY(memory, int8_t, (encoder->book_entries * group));
    if (memory->failed)
        return NULL;
    code_book *book = &index->book;
    book->group = group;
    book->halves = group == 4 ? 8 * 8 : 3 * 3 * 3 * 3;
    decode_entries(type, encoder, levels);
    list_digits(encoder, levels, index);
    if (book->digits != (group == 4 ? 8 : 3))
        return fail_null(memory->context, "this ggml's %s is not the type that snug knows", tensor_type_spelling(type));
    for (int half = 0; half < book->halves; half++)
        for (int j = group / 2 - 1, rest = half; j >= 0; j--, rest /= book->digits)
            book->half_levels[half][j] = book->levels[rest % book->digits];
    for (int entry = 0; entry < encoder->book_entries; entry++) {
        const int8_t *head = levels + entry * group;
        index->entries[half_number(index, head)][half_number(index, head + group / 2)] = entry + 1;
    }
    for (int head = 0, count = 0; head < book->halves; head++) {
        for (int tail = 0; tail < book->halves; tail++)
            if (index->entries[head][tail])
                book->tails[count++] = tail;
        book->ends[head] = count;
    }
    return index;
}

void book_find_entries(const indexed_book *index, rounded_block *block) {
    int group = index->book.group;
    for (int i = 0; i < SUPER_BLOCK_COLUMNS / group; i++) {
        const int8_t *head = block->levels + i * group;
        int entry = index->entries[half_number(index, head)][half_number(index, head + group / 2)];
        block->entries[i] = MAX(entry - 1, 0);
    }
}
