#include "types/ik/books.h"

#include <pthread.h>
#include <string.h>

enum { MOST_BOOKS = 5, MOST_CODES = 1 << 16, SLOT_BITS = 17 };
static const float SEARCH_RADIUS = 0.2F;

/* An entry's number is its code, with the shift bit above it. */
struct ik_book {
    const ik_scheme *scheme;
    code_book search;
    code_tree tree;
    float cuts[MOST_CODES / LEAF_ENTRIES];
    int8_t leaves[MOST_CODES * LONGEST_GROUP];
    uint32_t slots[1 << SLOT_BITS]; /* a hash table from levels to their entry's number, plus one */
};

typedef struct {
    int8_t levels[LONGEST_GROUP];
} entry;

static entry entry_of(const ik_scheme *scheme, uint32_t number) {
    entry made = {0};
    if (scheme->codes == CODES_PAIRS)
        memcpy(made.levels, scheme->levels + 2 * number, 2);
    else
        ik_trellis_levels(scheme, 0, (int)number, made.levels);
    return made;
}

static uint32_t first_slot(entry of) {
    uint64_t key;
    memcpy(&key, &of, sizeof key);
    return key * 0x9E3779B97F4A7C15 >> (64 - SLOT_BITS);
}

static uint32_t next_slot(uint32_t slot) {
    return (slot + 1) % (1 << SLOT_BITS);
}

int ik_book_code(const ik_book *book, int shift_bit, const int8_t *levels) {
    entry wanted = {0};
    memcpy(wanted.levels, levels, book->scheme->group);
    for (uint32_t slot = first_slot(wanted); book->slots[slot]; slot = next_slot(slot)) {
        uint32_t number = book->slots[slot] - 1, code = number - (shift_bit << book->scheme->code_bits);
        entry found = entry_of(book->scheme, number);
        if (code >> book->scheme->code_bits == 0 && memcmp(&found, &wanted, sizeof found) == 0)
            return (int)code;
    }
    return 0;
}

/* A stable counting sort. */
static void sort_by_level(entry *entries, int count, int place, entry *spare) {
    int starts[257] = {0};
    for (int i = 0; i < count; i++)
        starts[entries[i].levels[place] + 129]++;
    for (int level = 1; level < 256; level++)
        starts[level] += starts[level - 1];
    for (int i = 0; i < count; i++)
        spare[starts[entries[i].levels[place] + 128]++] = entries[i];
    memcpy(entries, spare, count * sizeof *entries);
}

static void grow_tree(ik_book *book, entry *entries, int count, entry *spare) {
    int group = book->scheme->group;
    code_tree *tree = &book->tree;
    *tree = (code_tree){
        .roots = book->scheme->shift ? 2 : 1, .cuts = book->cuts, .levels = book->leaves, .radius = SEARCH_RADIUS};
    for (int nodes = tree->roots; count / nodes > LEAF_ENTRIES; nodes *= 2, tree->depth++)
        for (int node = 0, size = count / nodes, place = tree->depth % group; node < nodes; node++) {
            const entry *middle = entries + node * size + size / 2;
            sort_by_level(entries + node * size, size, place, spare);
            book->cuts[nodes + node] = (float)(middle[-1].levels[place] + middle->levels[place]) / 2;
        }
    for (int i = 0; i < count; i++)
        for (int j = 0; j < group; j++)
            book->leaves[(i / LEAF_ENTRIES * group + j) * LEAF_ENTRIES + i % LEAF_ENTRIES] = entries[i].levels[j];
}

static bool make_book(snug_context *context, const ik_scheme *scheme, ik_book *book) {
    pool memory = {.context = context};
    int count = (1 + scheme->shift) << scheme->code_bits;
    entry *entries = POOL_ARRAY(&memory, entry, 2 * count);
    if (!entries)
        return false;
    double fourth_powers = 0;
    for (int number = 0; number < count; number++) {
        entries[number] = entry_of(scheme, number);
        uint32_t slot = first_slot(entries[number]);
        while (book->slots[slot])
            slot = next_slot(slot);
        book->slots[slot] = number + 1;
        for (const int8_t *level = entries[number].levels; level < entries[number].levels + scheme->group; level++)
            fourth_powers += *level * *level * *level * *level;
    }
    book->scheme = scheme;
    book->search.typical = typical_size((float)fourth_powers, count * scheme->group);
    book->search.group = MAX(scheme->group, LONGEST_GROUP / 2);
    if (scheme->codes == CODES_PAIRS) {
        book->search.pairs = scheme->levels;
    } else {
        grow_tree(book, entries, count, entries + count);
        book->search.tree = &book->tree;
    }
    pool_free(&memory);
    return true;
}

const ik_book *ik_book_of(snug_context *context, const ik_scheme *scheme) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static ik_book books[MOST_BOOKS];
    pthread_mutex_lock(&lock);
    ik_book *book = books;
    while (book->scheme && book->scheme != scheme)
        book++;
    bool ok = book->scheme || make_book(context, scheme, book);
    pthread_mutex_unlock(&lock);
    return ok ? book : NULL;
}

const code_book *ik_book_for_search(const ik_book *book) {
    return &book->search;
}
