/* Rounding a span group by group, for the types that take their levels from a code book.
 *
 * In a small book, every entry is tried. Under the diagonal of the group's curvature, an entry's cost is that of its
 * head plus that of its tail, and there are few different halves: so an entry takes one load and one minimum. */
#pragma once

#include "kernel/round_tree.h"

/* A tail's number travels in the lowest bits of its cost. */
enum { TAIL_BITS = 127 };

/* The cost of every half that could stand at `first`. */
static inline void cost_halves(const code_book *book, const group_aim *aim, int first, floats halves[][SLOTS]) {
    enum { MOST_QUARTERS = 9 };
    int length = book->group / 4, count = length == 1 ? book->digits : book->digits * book->digits;
    floats quarters[2][MOST_QUARTERS][SLOTS];
    for (int which = 0; which < 2; which++)
        for (int quarter = 0; quarter < count; quarter++) {
            const float *levels = book->half_levels[quarter] + length;
            int at = first + which * length;
            UNROLLED
            for (int k = 0; k < SLOTS; k++) {
                floats miss = aim->wanted[at][k] - levels[0], cost = miss * miss * aim->weights[at][k];
                if (length == 2) {
                    miss = aim->wanted[at + 1][k] - levels[1];
                    cost = lanes_fma(miss * aim->weights[at + 1][k], miss, cost);
                }
                quarters[which][quarter][k] = cost;
            }
        }
    for (int high = 0, half = 0; high < count; high++)
        for (int low = 0; low < count; low++, half++) {
            UNROLLED
            for (int k = 0; k < SLOTS; k++) {
                /* The small addend keeps a cost of zero from becoming a subnormal number, which is slow. */
                floats cost = quarters[0][high][k] + (quarters[1][low][k] + 1e-30F);
                halves[half][k] = first ? (floats)(((ints)cost & ~TAIL_BITS) | half) : cost;
            }
        }
}

static void nearest_entries(const code_book *book, const group_aim *aim, group_choice *choice) {
    floats heads[MOST_HALVES][SLOTS], tails[MOST_HALVES][SLOTS], least[SLOTS], best_halves[SLOTS] = {{0}};
    int half_length = book->group / 2, entry = 0;
    cost_halves(book, aim, 0, heads);
    cost_halves(book, aim, half_length, tails);
    for (int k = 0; k < SLOTS; k++)
        least[k] = lanes_all(INFINITY);
    for (int head = 0; head < book->halves; head++) {
        int end = book->ends[head];
        if (entry == end)
            continue;
        floats tail[SLOTS];
        UNROLLED
        for (int k = 0; k < SLOTS; k++)
            tail[k] = tails[book->tails[entry]][k];
        for (entry++; entry < end; entry++) {
            const floats *costs = tails[book->tails[entry]];
            UNROLLED
            for (int k = 0; k < SLOTS; k++)
                tail[k] = lanes_min(tail[k], costs[k]);
        }
        UNROLLED
        for (int k = 0; k < SLOTS; k++) {
            floats cost = heads[head][k] + tail[k], halves = (floats)(((ints)tail[k] & TAIL_BITS) | head << 8);
            best_halves[k] = lanes_select(cost < least[k], halves, best_halves[k]);
            least[k] = lanes_min(cost, least[k]);
        }
    }
    for (int k = 0; k < SLOTS; k++) {
        float levels[LONGEST_GROUP][LANES];
        for (int lane = 0; lane < LANES; lane++) {
            int32_t halves = ((ints)best_halves[k])[lane];
            for (int j = 0; j < half_length; j++) {
                levels[j][lane] = book->half_levels[halves >> 8][j];
                levels[half_length + j][lane] = book->half_levels[halves & TAIL_BITS][j];
            }
        }
        for (int j = 0; j < book->group; j++)
            choice->levels[j][k] = lanes_load(levels[j]);
        choice->cost[k] = least[k];
    }
}

/* Gives no costs. A pair's two levels travel in the lowest bytes of its cost. */
static void nearest_pairs(const code_book *book, const group_aim *aim, group_choice *choice) {
    for (int j = 0; j < book->group; j += 2) {
        floats least[SLOTS];
        for (int k = 0; k < SLOTS; k++)
            least[k] = lanes_all(INFINITY);
        for (const int8_t *pair = book->pairs; pair < book->pairs + 2 * BOOK_PAIRS; pair += 2) {
            int32_t bytes = (pair[0] + 128) | (pair[1] + 128) << 8;
            UNROLLED
            for (int k = 0; k < SLOTS; k++) {
                floats first = aim->wanted[j][k] - (float)pair[0], second = aim->wanted[j + 1][k] - (float)pair[1];
                floats cost = lanes_fma(first * aim->weights[j][k], first, lanes_all(1e-30F));
                cost = lanes_fma(second * aim->weights[j + 1][k], second, cost);
                least[k] = lanes_min(least[k], (floats)(((ints)cost & ~0xffff) | bytes));
            }
        }
        for (int k = 0; k < SLOTS; k++) {
            choice->levels[j][k] = __builtin_convertvector(((ints)least[k] & 255) - 128, floats);
            choice->levels[j + 1][k] = __builtin_convertvector(((ints)least[k] >> 8 & 255) - 128, floats);
        }
    }
}

static void nearest_in_book(const code_book *book, const group_aim *aim, const floats *shifts, group_choice *choice) {
    if (book->tree)
        nearest_in_tree(book, aim, shifts, choice);
    else if (book->pairs)
        nearest_pairs(book, aim, choice);
    else
        nearest_entries(book, aim, choice);
}

/* Shifts up in the slots whose bit is set in `upwards`, and down in the others. */
static void nearest_shifted(const code_book *book, const group_aim *aim, int upwards, group_choice *choice) {
    group_aim moved = *aim;
    for (int j = 0; j < book->group; j++)
        for (int k = 0; k < SLOTS; k++)
            moved.wanted[j][k] -= upwards >> k & 1 ? 1.0F : -1.0F;
    nearest_entries(book, &moved, choice);
    for (int j = 0; j < book->group; j++)
        for (int k = 0; k < SLOTS; k++)
            choice->levels[j][k] += upwards >> k & 1 ? 1.0F : -1.0F;
}

static void nearest_with_either_shift(const code_book *book, const group_aim *aim, group_choice *choice) {
    group_choice down;
    nearest_shifted(book, aim, (1 << SLOTS) - 1, choice);
    nearest_shifted(book, aim, 0, &down);
    for (int j = 0; j < book->group; j++)
        for (int k = 0; k < SLOTS; k++)
            choice->levels[j][k] =
                lanes_select(down.cost[k] < choice->cost[k], down.levels[j][k], choice->levels[j][k]);
}

/* Where the count of negative weights is odd, turns the sign of the open one for which that costs least. The weights
 * before `open` are rounded already. */
static void make_signs_even(const code_book *book, const group_aim *aim, int open, int slot, ints *signs) {
    floats least = lanes_all(INFINITY), smallest = lanes_all(book->levels[0]);
    ints odd = {0}, cheapest = (ints){0} + open;
    for (int j = 0; j < LONGEST_GROUP; j++)
        odd ^= signs[j];
    for (int j = open; j < LONGEST_GROUP; j++) {
        floats size = lanes_abs(aim->wanted[j][slot]);
        floats cost = aim->weights[j][slot] * size * lanes_max(4 * smallest, size + 2 * smallest);
        cheapest = (ints)lanes_select(cost < least, (floats)((ints){0} + j), (floats)cheapest);
        least = lanes_min(cost, least);
    }
    for (int j = open; j < LONGEST_GROUP; j++)
        signs[j] ^= odd & (cheapest == j);
}

/* `signs` starts as zeros, and stays so for a book without signs. */
static inline void choose_signs(level_kind kind, const code_book *book, const group_aim *aim, int open, int slot,
                                ints *signs) {
    for (int j = 0; j < LONGEST_GROUP && kind <= BOOK_WITH_EVEN_SIGNS; j++)
        signs[j] = (ints)aim->wanted[j][slot] & INT32_MIN;
    if (kind == BOOK_WITH_EVEN_SIGNS)
        make_signs_even(book, aim, open, slot, signs);
}

/* The best real values, in levels, for the eight places from `first`, of which those before `open` are rounded already.
 * `passed` is the feedback from all that is rounded. */
static void aim_eight(const span_search *search, const floats *inverses, int first, int open, group_aim *aim,
                      floats passed[][SLOTS]) {
    const block_metric *metric = search->metric;
    int group = search->grid->book->group;
    for (int j = 0; j < LONGEST_GROUP; j++) {
        int place = search->first + first + j;
        const float *feedback = metric->feedback[place] + search->first;
        float weight = metric->pivots[place];
        for (int later = place + 1; later % group; later++)
            weight += metric->pivots[later] * metric->feedback[later][place] * metric->feedback[later][place];
        for (int k = 0; k < SLOTS; k++) {
            aim->weights[j][k] = weight;
            if (j < open) {
                aim->wanted[j][k] = search->levels[first + j][k];
                continue;
            }
            floats from_rounded = {0}, from_open = {0};
            for (int i = 0; i < first + open; i++)
                from_rounded = lanes_fma(search->levels[i][k], lanes_all(feedback[i]), from_rounded);
            for (int i = open; i < j; i++)
                from_open = lanes_fma(aim->wanted[i][k], lanes_all(feedback[first + i]), from_open);
            passed[j][k] = from_rounded;
            aim->wanted[j][k] = bounded(search->aims[first + j] * inverses[k] - from_rounded - from_open, -1e4F, 1e4F);
        }
    }
}

static void round_group(span_search *search, const floats *inverses, const floats *shifts, int start) {
    const code_book *book = search->grid->book;
    const uint8_t *order = search->metric->order + search->first + start;
    level_kind kind = search->grid->levels;
    int open = start % LONGEST_GROUP;
    group_aim eight, aim;
    floats passed[LONGEST_GROUP][SLOTS];
    ints signs[SLOTS][LONGEST_GROUP] = {{{0}}};
    aim_eight(search, inverses, start - open, open, &eight, passed);
    for (int k = 0; k < SLOTS; k++) {
        choose_signs(kind, book, &eight, open, k, signs[k]);
        for (int j = 0; j < book->group; j++) {
            aim.weights[order[j] % book->group][k] = eight.weights[open + j][k];
            aim.wanted[order[j] % book->group][k] = (floats)((ints)eight.wanted[open + j][k] ^ signs[k][open + j]);
        }
    }

    group_choice choice;
    if (kind == BOOK_SHIFTED_PER_SPAN)
        nearest_shifted(book, &aim, 0x5, &choice);
    else if (kind == BOOK_SHIFTED_PER_GROUP)
        nearest_with_either_shift(book, &aim, &choice);
    else
        nearest_in_book(book, &aim, shifts, &choice);

    for (int j = 0; j < book->group; j++) {
        const float *feedback = search->metric->feedback[search->first + start + j] + search->first + start;
        for (int k = 0; k < SLOTS; k++) {
            floats level = (floats)((ints)choice.levels[order[j] % book->group][k] ^ signs[k][open + j]);
            floats fed = level + passed[open + j][k];
            for (int i = 0; i < j; i++)
                fed = lanes_fma(search->levels[start + i][k], lanes_all(feedback[i]), fed);
            search->levels[start + j][k] = level;
            search->fed_levels[start + j][k] = fed;
        }
    }
}

static void round_tries_to_book(span_search *search, const attempt *tries) {
    floats inverses[SLOTS], shifts[SLOTS];
    for (int k = 0; k < SLOTS; k++) {
        inverses[k] = inverse_or_zero(tries[k].scale);
        shifts[k] = tries[k].shift;
    }
    for (int start = 0; start < search->grid->span; start += search->grid->book->group)
        round_group(search, inverses, shifts, start);
}
