/* The search of a code book that is too large to try whole: a k-d tree (Friedman, Bentley and Finkel, 1977).
 *
 * Each query first scans its own leaf. It then scans the leaves that lie within a part of that best distance, so it
 * misses the nearest entry now and then, and by little. All lanes' and slots' queries go down the tree together, as one
 * list, which leaves the processor no branch to guess. Here the vector lanes hold the entries of a leaf. */
#pragma once

#include "kernel/round_span.h"

enum { QUERIES = SLOTS * LANES, DEEPEST = 11, MOST_DETOURS = 32, POSITION_BITS = 0xffff };
enum { MOST_VISITS = QUERIES * (1 + DEEPEST + MOST_DETOURS) + 1 };

typedef struct {
    float wanted[LONGEST_GROUP][QUERIES], roots[LONGEST_GROUP][QUERIES]; /* of the weights */
    float rooted[LONGEST_GROUP][QUERIES];                                /* minus their product */
    /* At each depth of a query's own path: the child not taken, and the cost of reaching its cell. */
    int32_t siblings[DEEPEST][QUERIES];
    float sibling_bounds[DEEPEST][QUERIES];
    float radius[QUERIES];
    floats best[QUERIES]; /* costs, with the entry's position in their lowest bits */
    /* The list. A visit is node · QUERIES + query. */
    uint32_t visits[MOST_VISITS];
    float bounds[MOST_VISITS];
} tree_search;

static inline ints lane_numbers(void) {
    static const int32_t NUMBERS[STRIP_ROWS] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    ints numbers;
    memcpy(&numbers, NUMBERS, sizeof numbers);
    return numbers;
}

/* Starts the list with each query's own leaf. */
static void list_own_leaves(const code_book *book, const floats *shifts, tree_search *search) {
    const code_tree *tree = book->tree;
    ints nodes[SLOTS];
    for (int k = 0; k < SLOTS; k++)
        nodes[k] = __builtin_convertvector(shifts[k], ints) + tree->roots;
    for (int depth = 0; depth < tree->depth; depth++) {
        const float *wanted = search->wanted[depth % book->group], *roots = search->roots[depth % book->group];
        UNROLLED
        for (int k = 0; k < SLOTS; k++) {
            floats past = lanes_load(wanted + k * LANES) - lanes_gather(tree->cuts, nodes[k]);
            nodes[k] = 2 * nodes[k] - (past > 0.0F);
            past *= lanes_load(roots + k * LANES);
            ints siblings = (nodes[k] ^ 1) * QUERIES + k * LANES + lane_numbers();
            memcpy(search->siblings[depth] + k * LANES, &siblings, sizeof siblings);
            lanes_store(search->sibling_bounds[depth] + k * LANES, past * past);
        }
    }
    for (int k = 0; k < SLOTS; k++) {
        ints visits = nodes[k] * QUERIES + k * LANES + lane_numbers();
        memcpy(search->visits + k * LANES, &visits, sizeof visits);
    }
}

/* Adds the other leaves within each query's radius, and gives the length of the list. */
static int list_near_leaves(const code_book *book, tree_search *search) {
    const float *cuts = book->tree->cuts;
    int count = QUERIES, detours[QUERIES] = {0};
    for (int depth = 0; depth < book->tree->depth; depth++) {
        const float *wanted = search->wanted[depth % book->group], *roots = search->roots[depth % book->group];
        for (int i = QUERIES, end = count; i < end; i++) {
            uint32_t query = search->visits[i] % QUERIES, node = search->visits[i] / QUERIES;
            float past = wanted[query] - cuts[node], cost = past * roots[query];
            float bound = search->bounds[i] + cost * cost;
            int goes = (bound < search->radius[query]) & (detours[query] < MOST_DETOURS);
            search->visits[i] = (2 * node + (past > 0)) * QUERIES + query;
            search->visits[count] = search->visits[i] ^ QUERIES;
            search->bounds[count] = bound;
            detours[query] += goes;
            count += goes;
        }
        for (int query = 0; query < QUERIES; query++) {
            search->visits[count] = search->siblings[depth][query];
            search->bounds[count] = search->sibling_bounds[depth][query];
            count += search->sibling_bounds[depth][query] < search->radius[query];
        }
    }
    return count;
}

SPECIALISED void scan_leaves_of(int group, const code_tree *tree, int first, int end, tree_search *search) {
    for (int i = first; i < end; i++) {
        uint32_t query = search->visits[i] % QUERIES;
        int position = ((int)(search->visits[i] / QUERIES) - (tree->roots << tree->depth)) * LEAF_ENTRIES;
        const int8_t *leaf = tree->levels + position * group;
        floats best = search->best[query];
        UNROLLED
        for (int entry = 0; entry < LEAF_ENTRIES; entry += LANES) {
            floats cost = lanes_all(1e-30F);
            UNROLLED
            for (int j = 0; j < group; j++) {
                floats miss = lanes_fma(lanes_load_bytes(leaf + j * LEAF_ENTRIES + entry),
                                        lanes_all(search->roots[j][query]), lanes_all(search->rooted[j][query]));
                cost = lanes_fma(miss, miss, cost);
            }
            best = lanes_min(best, (floats)(((ints)cost & ~POSITION_BITS) | (lane_numbers() + (position + entry))));
        }
        search->best[query] = best;
    }
}

static void scan_leaves(const code_book *book, int first, int end, tree_search *search) {
    if (book->group == LONGEST_GROUP)
        scan_leaves_of(LONGEST_GROUP, book->tree, first, end, search);
    else
        scan_leaves_of(LONGEST_GROUP / 2, book->tree, first, end, search);
}

/* Gives no costs. A slot's shift, 0 or 1, picks the root. */
static void nearest_in_tree(const code_book *book, const group_aim *aim, const floats *shifts, group_choice *choice) {
    tree_search search;
    for (int j = 0; j < book->group; j++)
        for (int k = 0; k < SLOTS; k++) {
            floats root = lanes_all(sqrtf(aim->weights[j][k]));
            lanes_store(search.wanted[j] + k * LANES, aim->wanted[j][k]);
            lanes_store(search.roots[j] + k * LANES, root);
            lanes_store(search.rooted[j] + k * LANES, -root * aim->wanted[j][k]);
        }
    for (int query = 0; query < QUERIES; query++)
        search.best[query] = lanes_all(INFINITY);
    list_own_leaves(book, shifts, &search);
    scan_leaves(book, 0, QUERIES, &search);
    for (int query = 0; query < QUERIES; query++)
        search.radius[query] = -book->tree->radius * lanes_largest(-search.best[query]);
    scan_leaves(book, QUERIES, list_near_leaves(book, &search), &search);

    int8_t levels[LONGEST_GROUP][QUERIES];
    for (int query = 0; query < QUERIES; query++) {
        int position = ((ints)lanes_all(lanes_largest(-search.best[query])))[0] & POSITION_BITS;
        position &= (LEAF_ENTRIES * book->tree->roots << book->tree->depth) - 1; /* even from a NaN */
        const int8_t *leaf = book->tree->levels + position / LEAF_ENTRIES * LEAF_ENTRIES * book->group;
        for (int j = 0; j < book->group; j++)
            levels[j][query] = leaf[j * LEAF_ENTRIES + position % LEAF_ENTRIES];
    }
    for (int j = 0; j < book->group; j++)
        for (int k = 0; k < SLOTS; k++)
            choice->levels[j][k] = lanes_load_bytes(levels[j] + k * LANES);
}
