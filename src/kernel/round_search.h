/* The scale search of round_block.
 *
 * With T = I + feedback, a span with targets t, levels l, scale s and offset o costs Σ pivots · (tT - s lT - o 1T)².
 * Each try rounds the span column by column at its own s and o. Its cost is then a quadratic in s and o, whose minimum
 * suggests a later try. Four tries run side by side, which hides the latency of the chain from column to column. */
#pragma once

#include "kernel/round_books.h"
#include "kernel/round_levels.h"

static inline floats storable(const level_grid *grid, floats value, floats unit) {
    if (grid->scales == SCALE_HALF)
        return lanes_round_to_half(bounded(value, -LARGEST_HALF, LARGEST_HALF));
    if (grid->scales == SCALE_POWER_OF_TWO)
        return (floats)(((ints)bounded(value, 0x1p-90F, 0x1p40F) + 0x400000) & 0x7f800000);
    floats exact = value * inverse_or_zero(unit);
    if (grid->multiples == IQ4_MULTIPLES)
        return unit * nearest_iq4(bounded(exact, grid->lowest_multiple, grid->highest_multiple));
    floats multiple = grid->multiples == ODD_MULTIPLES ? 2 * lanes_round((exact - 1) * 0.5F) + 1 : lanes_round(exact);
    return unit * bounded(multiple, grid->lowest_multiple, grid->highest_multiple);
}

/* The nearest that the type can store. The offset makes up for the rounding of the scale at the level `pivot`. */
static inline attempt storable_with(const level_grid *grid, floats scale_unit, floats offset_unit, floats scale,
                                    floats offset, floats pivot) {
    attempt made = {.scale = storable(grid, scale, scale_unit)};
    if (grid->has_offset)
        made.offset = storable(grid, lanes_fma(scale - made.scale, pivot, offset), offset_unit);
    return made;
}

static inline attempt storable_attempt(const span_search *search, floats scale, floats offset, floats pivot) {
    return storable_with(search->grid, search->scale_unit, search->offset_unit, scale, offset, pivot);
}

/* Products under the curvature of a span's errors, its levels, and all ones. */
typedef struct {
    floats error_level, level_level, error_one, level_one;
    float one_one;
} level_sums;

/* The scale and offset that would suit the levels best, with their cost. */
static inline attempt fit_to_levels(const level_grid *grid, floats scale_unit, floats offset_unit, const attempt *now,
                                    const level_sums *sums) {
    floats mean_level = sums->level_one / sums->one_one;
    floats step = (sums->error_level - mean_level * sums->error_one) *
                  inverse_or_zero(sums->level_level - mean_level * sums->level_one);
    floats shift = sums->error_one / sums->one_one - step * mean_level;
    attempt fitted = storable_with(grid, scale_unit, offset_unit, now->scale + step, now->offset + shift, mean_level);
    fitted.shift = now->shift;
    step = fitted.scale - now->scale;
    shift = fitted.offset - now->offset;
    fitted.cost = now->cost + step * (step * sums->level_level - 2 * sums->error_level) +
                  shift * (shift * sums->one_one + 2 * (step * sums->level_one - sums->error_one));
    return fitted;
}

static void round_tries(span_search *search, const attempt *tries) {
    if (search->grid->book)
        round_tries_to_book(search, tries);
    else if (search->grid->levels == LEVELS_UNIFORM)
        round_tries_to(LEVELS_UNIFORM, search, tries);
    else if (search->grid->levels == LEVELS_IQ4)
        round_tries_to(LEVELS_IQ4, search, tries);
    else if (search->grid->levels == LEVELS_FP4)
        round_tries_to(LEVELS_FP4, search, tries);
    else
        round_tries_to(LEVELS_ON_CURVE, search, tries);
    if (search->grid->has_even_quads)
        make_quads_even(search, tries);
}

static inline void keep_if(ints better, attempt *kept, attempt other) {
    kept->scale = lanes_select(better, other.scale, kept->scale);
    kept->offset = lanes_select(better, other.offset, kept->offset);
    kept->shift = lanes_select(better, other.shift, kept->shift);
    kept->cost = lanes_select(better, other.cost, kept->cost);
}

/* Fills in the try's cost, and fits a scale and offset to its levels. */
SPECIALISED attempt judge_try(bool has_offset, const span_search *search, int slot, attempt *tried) {
    floats cost = {0}, error_level = {0}, level_level = {0}, error_one = {0}, level_one = {0};
    for (int j = 0; j < search->grid->span; j++) {
        floats level = search->fed_levels[j][slot], one = lanes_all(search->ones[j]);
        floats error = lanes_fma(-tried->scale, level, search->aims[j]);
        if (has_offset)
            error = lanes_fma(-tried->offset, one, error);
        float pivot = search->metric->pivots[search->first + j];
        floats weighted_error = error * pivot, weighted_level = level * pivot;
        cost = lanes_fma(weighted_error, error, cost);
        error_level = lanes_fma(weighted_error, level, error_level);
        level_level = lanes_fma(weighted_level, level, level_level);
        if (has_offset) {
            error_one = lanes_fma(weighted_error, one, error_one);
            level_one = lanes_fma(weighted_level, one, level_one);
        }
    }
    tried->cost = cost;
    return fit_to_levels(search->grid, search->scale_unit, search->offset_unit, tried,
                         &(level_sums){error_level, level_level, error_one, level_one, search->ones_weight});
}

static void run_tries(span_search *search, attempt *tries) {
    round_tries(search, tries);
    ints better[SLOTS];
    for (int k = 0; k < SLOTS; k++) {
        attempt fitted =
            search->grid->has_offset ? judge_try(true, search, k, &tries[k]) : judge_try(false, search, k, &tries[k]);
        /* A tree's search is too dear to repeat, so its levels take their best scale at once. */
        if (search->grid->book && search->grid->book->tree)
            keep_if((fitted.cost < tries[k].cost) & (fitted.cost >= 0.0F), &tries[k], fitted);
        better[k] = tries[k].cost < search->best.cost;
        keep_if(better[k], &search->best, tries[k]);
        ints differs = (fitted.scale != tries[k].scale) | (fitted.offset != tries[k].offset);
        keep_if(differs & (fitted.cost < search->suggested[k].cost), &search->suggested[k], fitted);
    }
    for (int j = 0; j < search->grid->span; j++) {
        floats kept = search->best_levels[j];
        UNROLLED
        for (int k = 0; k < SLOTS; k++)
            kept = lanes_select(better[k], search->levels[j][k], kept);
        search->best_levels[j] = kept;
    }
}

/* Where the sign of the scale and the shift each change all levels, the four ways take turns. */
static attempt planned_variant(const span_search *search, int index, float width) {
    const level_grid *grid = search->grid;
    bool mirror = grid->lowest_multiple < 0 && index % 2;
    float shift = index / 2 % 2 ? grid->shift : 0;
    floats low = mirror ? -search->greatest : search->least, high = mirror ? -search->least : search->greatest;
    floats scale = grid->book ? search->typical * (width / grid->book->typical)
                              : lanes_max(low / (grid->lowest + shift), high / (grid->highest + shift)) * width;
    attempt made = storable_attempt(search, mirror ? -scale : scale, lanes_all(0), lanes_all(0));
    made.shift = lanes_all(shift);
    return made;
}

/* Scales run evenly from narrowest to widest. Offsets spread over one step, by the golden ratio. */
static attempt planned_try(const span_search *search, int index) {
    const level_grid *grid = search->grid;
    float width = grid->narrowest + (grid->widest - grid->narrowest) * (float)index / (float)(grid->tries - 1);
    if (grid->book || grid->curve)
        return planned_variant(search, index, width);
    if (grid->has_offset) {
        float turns = 0.618034F * (float)index, shift = turns - rintf(turns);
        floats least = grid->scales == SCALE_MULTIPLE ? lanes_min(search->least, lanes_all(0)) : search->least;
        floats scale = (search->greatest - least) * (width / grid->highest);
        floats offset = (search->greatest + least) * 0.5F + scale * (shift - grid->highest / 2);
        return storable_attempt(search, scale, offset, lanes_all(grid->highest / 2));
    }
    floats upright = lanes_max(search->least / grid->lowest, search->greatest / grid->highest);
    floats mirrored = lanes_max(search->greatest / -grid->lowest, search->least / -grid->highest);
    /* Mirroring changes all of IQ4's levels, so both ways deserve tries; of even levels it changes only the end. */
    ints mirror = grid->levels == LEVELS_IQ4 ? (ints){0} - index % 2 : mirrored < upright;
    return storable_attempt(search, lanes_select(mirror, -mirrored, upright) * width, lanes_all(0), lanes_all(0));
}

static void search_span(span_search *search) {
    attempt tries[SLOTS], none = {.cost = lanes_all(INFINITY)};
    search->best = none;
    for (int k = 0; k < SLOTS; k++)
        search->suggested[k] = none;
    for (int index = 0; index < search->grid->tries; index += SLOTS) {
        for (int k = 0; k < SLOTS; k++)
            tries[k] = planned_try(search, index + k);
        run_tries(search, tries);
    }
    for (int round = 0; round < search->grid->refits; round++) {
        for (int k = 0; k < SLOTS; k++) {
            tries[k] = search->best;
            keep_if(search->suggested[k].cost < INFINITY, &tries[k], search->suggested[k]);
            search->suggested[k] = none;
        }
        run_tries(search, tries);
    }
}

/* `errors` holds those of the spans before this one. */
static void aim_span(span_search *search, const strip *targets, int row, const floats *errors) {
    const block_metric *metric = search->metric;
    int first = search->first;
    floats moved[BLOCK_COLUMNS], fourth_powers = {0};
    search->least = lanes_all(INFINITY);
    search->greatest = lanes_all(-INFINITY);
    search->ones_weight = 0;
    for (int j = 0; j < search->grid->span; j++) {
        const float *feedback = metric->feedback[first + j];
        floats target = lanes_load(targets[metric->order[first + j]] + row), passed = {0}, own = {0};
        float one = 1;
        for (int i = 0; metric->coupled && i < first; i++)
            passed = lanes_fma(errors[i], lanes_all(feedback[i]), passed);
        for (int i = 0; metric->coupled && i < j; i++) {
            own = lanes_fma(moved[i], lanes_all(feedback[first + i]), own);
            one += feedback[first + i];
        }
        moved[j] = target;
        search->aims[j] = target + passed + own;
        search->ones[j] = one;
        search->ones_weight += metric->pivots[first + j] * one * one;
        search->least = lanes_min(search->least, target + passed);
        search->greatest = lanes_max(search->greatest, target + passed);
        search->best_levels[j] = lanes_all(search->grid->lowest);
        floats square = (target + passed) * (target + passed);
        fourth_powers = lanes_fma(square, square, fourth_powers);
    }
    for (int lane = 0; search->grid->book && lane < LANES; lane++)
        search->typical[lane] = typical_size(fourth_powers[lane], search->grid->span);
}

static void round_block(const level_grid *grid, const block_metric *metric, const strip *targets, stored_block *block,
                        block_outcome *outcome) {
    span_search search;
    search.grid = grid;
    search.metric = metric;
    for (int row = 0; row < STRIP_ROWS; row += LANES) {
        floats errors[BLOCK_COLUMNS] = {{0}}, cost = {0};
        search.scale_unit = lanes_load(block->units.scale + row);
        search.offset_unit = lanes_load(block->units.offset + row);
        for (search.first = 0; search.first < BLOCK_COLUMNS; search.first += grid->span) {
            aim_span(&search, targets, row, errors);
            search_span(&search);
            for (int j = 0; j < grid->span; j++) {
                int column = metric->order[search.first + j];
                floats value = search.best_levels[j] * search.best.scale + search.best.offset;
                lanes_store_bytes(block->levels[column] + row, search.best_levels[j]);
                lanes_store(outcome->values[column] + row, value);
                errors[search.first + j] = lanes_load(targets[column] + row) - value;
            }
            int span = metric->order[search.first] / grid->span;
            lanes_store(block->scales[span] + row, search.best.scale);
            lanes_store(block->offsets[span] + row, search.best.offset);
            lanes_store_bytes(block->shifts[span] + row, search.best.shift);
            cost += search.best.cost;
        }
        lanes_store(outcome->cost + row, cost);
    }
}
