/* polish_block: coordinate descent on a block that is rounded already, with all other weights fixed.
 *
 * Changing the block's errors by c changes the cost by 2 c · gradient + c H cᵀ. */
#pragma once

#include "kernel/round_search.h"

typedef struct {
    const level_grid *grid;
    const polish_step *step;
    floats gradient[BLOCK_COLUMNS], changes[BLOCK_COLUMNS], levels[BLOCK_COLUMNS];
    floats scales[BLOCK_SPANS], offsets[BLOCK_SPANS], shifts[BLOCK_SPANS];
} descent;

static inline const float *curvature_row(const descent *block, int column) {
    return block->step->curvature + column * block->step->stride;
}

/* `count` is a multiple of 4. */
static inline floats weighted_sum(const float *weights, const floats *values, int count) {
    floats sums[4] = {{0}};
    for (int i = 0; i < count; i += 4) {
        UNROLLED
        for (int k = 0; k < 4; k++)
            sums[k] = lanes_fma(lanes_all(weights[i + k]), values[i + k], sums[k]);
    }
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

static inline floats slope_at(const descent *block, int column) {
    return block->gradient[column] + weighted_sum(curvature_row(block, column), block->changes, BLOCK_COLUMNS);
}

SPECIALISED void move_levels(level_kind kind, descent *block) {
    const level_grid *grid = block->grid;
    floats lowest = lanes_all(grid->lowest), highest = lanes_all(grid->highest);
    for (int first = 0; first < BLOCK_COLUMNS; first += grid->span) {
        floats scale = block->scales[first / grid->span], reach = inverse_or_zero(scale) * block->step->eagerness;
        for (int j = first; j < first + grid->span; j++) {
            floats move = slope_at(block, j) * (reach * (1 / curvature_row(block, j)[j]));
            floats level = nearest_level(kind, grid->curve, block->levels[j] + bounded(move, -1e4F, 1e4F),
                                         block->shifts[first / grid->span], lowest, highest);
            block->changes[j] = lanes_fma(block->levels[j] - level, scale, block->changes[j]);
            block->levels[j] = level;
        }
    }
}

/* Takes the `count` levels from `first` where they lower the cost. */
static void offer_levels(descent *block, int first, int count, const floats *levels) {
    floats changes[LONGEST_GROUP], loss = {0};
    for (int j = 0; j < count; j++)
        changes[j] = (block->levels[first + j] - levels[j]) * block->scales[first / block->grid->span];
    for (int j = 0; j < count; j++)
        loss += changes[j] * (2 * block->step->eagerness * slope_at(block, first + j) +
                              weighted_sum(curvature_row(block, first + j) + first, changes, count));
    for (int j = 0; j < count; j++) {
        block->changes[first + j] += lanes_select(loss < 0.0F, changes[j], lanes_all(0));
        block->levels[first + j] = lanes_select(loss < 0.0F, levels[j], block->levels[first + j]);
    }
}

/* A quad moves as one, so that it stays even. */
static void move_quads(descent *block) {
    floats scale = block->scales[0], reach = inverse_or_zero(scale);
    for (int quad = 0; quad < BLOCK_COLUMNS / QUAD; quad++) {
        floats slopes[QUAD], wanted[QUAD], levels[QUAD], changes[QUAD], loss = {0};
        float weights[QUAD];
        int columns[QUAD];
        for (int j = 0; j < QUAD; j++) {
            columns[j] = quad_column(quad, j);
            slopes[j] = slope_at(block, columns[j]) * block->step->eagerness;
            weights[j] = curvature_row(block, columns[j])[columns[j]];
            wanted[j] = block->levels[columns[j]] + bounded(slopes[j] * reach / weights[j], -1e4F, 1e4F);
        }
        nearest_even_quad(block->grid, wanted, weights, block->shifts[0], levels);
        for (int j = 0; j < QUAD; j++)
            changes[j] = (block->levels[columns[j]] - levels[j]) * scale;
        for (int j = 0; j < QUAD; j++) {
            floats pull = 2 * slopes[j];
            for (int i = 0; i < QUAD; i++)
                pull += curvature_row(block, columns[j])[columns[i]] * changes[i];
            loss += changes[j] * pull;
        }
        for (int j = 0; j < QUAD; j++) {
            block->changes[columns[j]] += lanes_select(loss < 0.0F, changes[j], lanes_all(0));
            block->levels[columns[j]] = lanes_select(loss < 0.0F, levels[j], block->levels[columns[j]]);
        }
    }
}

/* Each eight of the block takes one slot of the book's search. The shifts of IQ1 types stay as they are. */
static void move_entries(descent *block) {
    const code_book *book = block->grid->book;
    level_kind kind = block->grid->levels;
    group_aim eights;
    floats levels[SLOTS][LONGEST_GROUP], shifts[SLOTS] = {{0}}, roots[SLOTS];
    ints signs[SLOTS][LONGEST_GROUP] = {{{0}}};
    for (int k = 0; k < SLOTS; k++) {
        int first = k * LONGEST_GROUP;
        floats reach = inverse_or_zero(block->scales[first / block->grid->span]) * block->step->eagerness;
        roots[k] = block->shifts[first / block->grid->span];
        if (is_shifted_book(kind))
            shifts[k] = block->levels[first] - 8 * lanes_round(block->levels[first] / 8);
        for (int j = 0; j < LONGEST_GROUP; j++) {
            eights.weights[j][k] = curvature_row(block, first + j)[first + j];
            floats move = slope_at(block, first + j) * reach / eights.weights[j][k];
            eights.wanted[j][k] = block->levels[first + j] - shifts[k] + bounded(move, -1e4F, 1e4F);
        }
        choose_signs(kind, book, &eights, 0, k, signs[k]);
    }
    for (int open = 0; open < LONGEST_GROUP; open += book->group) {
        group_aim aim;
        group_choice choice;
        for (int j = 0; j < book->group; j++)
            for (int k = 0; k < SLOTS; k++) {
                aim.weights[j][k] = eights.weights[open + j][k];
                aim.wanted[j][k] = (floats)((ints)eights.wanted[open + j][k] ^ signs[k][open + j]);
            }
        nearest_in_book(book, &aim, roots, &choice);
        for (int j = 0; j < book->group; j++)
            for (int k = 0; k < SLOTS; k++)
                levels[k][open + j] = (floats)((ints)choice.levels[j][k] ^ signs[k][open + j]) + shifts[k];
    }
    int together = kind == BOOK_WITH_EVEN_SIGNS ? LONGEST_GROUP : book->group;
    for (int first = 0; first < BLOCK_COLUMNS; first += together)
        offer_levels(block, first, together, levels[first / LONGEST_GROUP] + first % LONGEST_GROUP);
}

static void refit_span(descent *block, int span, floats scale_unit, floats offset_unit) {
    const level_grid *grid = block->grid;
    int first = span * grid->span;
    level_sums sums = {0};
    for (int j = first; j < first + grid->span; j++) {
        const float *row = curvature_row(block, j) + first;
        floats slope = slope_at(block, j), curved = weighted_sum(row, block->levels + first, grid->span);
        sums.error_level = lanes_fma(slope, block->levels[j], sums.error_level);
        sums.level_level = lanes_fma(curved, block->levels[j], sums.level_level);
        if (grid->has_offset) {
            sums.error_one += slope;
            sums.level_one += curved;
        }
    }
    sums.one_one = block->step->span_totals[span];
    attempt now = {.scale = block->scales[span], .offset = block->offsets[span]};
    attempt fitted = fit_to_levels(grid, scale_unit, offset_unit, &now, &sums);
    keep_if(fitted.cost < 0.0F, &now, fitted);
    for (int j = first; j < first + grid->span; j++)
        block->changes[j] +=
            lanes_fma(block->scales[span] - now.scale, block->levels[j], block->offsets[span] - now.offset);
    block->scales[span] = now.scale;
    block->offsets[span] = now.offset;
}

static void polish_block(const level_grid *grid, const polish_step *step, stored_block *stored, strip *gradient) {
    descent block;
    block.grid = grid;
    block.step = step;
    for (int row = 0; row < STRIP_ROWS; row += LANES) {
        for (int j = 0; j < BLOCK_COLUMNS; j++) {
            block.gradient[j] = lanes_load(gradient[j] + row);
            block.levels[j] = lanes_load_bytes(stored->levels[j] + row);
            block.changes[j] = lanes_all(0);
        }
        for (int span = 0; span < BLOCK_SPANS; span++) {
            block.scales[span] = lanes_load(stored->scales[span] + row);
            block.offsets[span] = lanes_load(stored->offsets[span] + row);
            block.shifts[span] = lanes_load_bytes(stored->shifts[span] + row);
        }
        if (grid->book)
            move_entries(&block);
        else if (grid->has_even_quads)
            move_quads(&block);
        else if (grid->curve)
            move_levels(LEVELS_ON_CURVE, &block);
        else if (grid->levels == LEVELS_UNIFORM)
            move_levels(LEVELS_UNIFORM, &block);
        else if (grid->levels == LEVELS_IQ4)
            move_levels(LEVELS_IQ4, &block);
        else
            move_levels(LEVELS_FP4, &block);
        for (int span = 0; span < BLOCK_COLUMNS / grid->span; span++) {
            refit_span(&block, span, lanes_load(stored->units.scale + row), lanes_load(stored->units.offset + row));
            lanes_store(stored->scales[span] + row, block.scales[span]);
            lanes_store(stored->offsets[span] + row, block.offsets[span]);
        }
        for (int j = 0; j < BLOCK_COLUMNS; j++) {
            lanes_store(gradient[j] + row, block.changes[j]);
            lanes_store_bytes(stored->levels[j] + row, block.levels[j]);
        }
    }
}
