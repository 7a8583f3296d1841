/* Each type's search and its polishing on one block, and then `feed`. Code books are made up, in the size and shape of
 * ggml's. */
#include "twins.h"

#include "base/random.h"
#include "types/table.h"

#include <stdio.h>

enum { FEED_DEPTH = 96 };

static const type_entry *entry_of_case(int which) {
    size_t count = 0;
    const int *types = rounding_types_with_ik(&count);
    return type_entry_of((size_t)which / 2 < count ? types[which / 2] : -1);
}

/* NULL for the case of `feed`, which takes the place of the interleaved types. */
static const block_encoder *encoder_of_case(int which) {
    return entry_of_case(which)->layout.row_group > 1 ? NULL : entry_of_case(which)->encoder;
}

static bool polishes(int which) {
    return which % 2;
}

static bool describe(int which, twin_case *out) {
    const block_encoder *encoder = encoder_of_case(which);
    *out = (twin_case){"feed", .trials = 4, .tolerance = 2e-5, .floor = 1, .strays = encoder ? 0.04 : 0};
    const type_entry *entry = entry_of_case(which);
    if (encoder)
        snprintf(out->name, sizeof out->name, "%s, %s", polishes(which) ? "polish_block" : "round_block",
                 entry->format ? entry->layout.spelling : ggml_type_name(entry->id));
    return encoder || !polishes(which);
}

static void make_book(const block_encoder *encoder, uint64_t *seed, code_book *book) {
    bool shifted = is_shifted_book(encoder->grid.levels);
    *book = (code_book){.group = encoder->book_group,
                        .digits = encoder->book_group == 4 ? 8 : 3,
                        .typical = encoder->grid.highest * 0.55F};
    book->halves = book->group == 4 ? 64 : 81;
    for (int digit = 0; digit < book->digits; digit++)
        book->levels[digit] =
            shifted ? 8 * (float)(digit - 1)
                    : rintf(encoder->grid.highest * (float)(2 * digit + 1) / (float)(2 * book->digits - 1));
    for (int half = 0; half < book->halves; half++)
        for (int j = book->group / 2 - 1, rest = half; j >= 0; j--, rest /= book->digits)
            book->half_levels[half][j] = book->levels[rest % book->digits];
    for (int pair = 0, count = 0, pairs = book->halves * book->halves; pair < pairs; pair++) {
        if (random_below(seed, pairs - pair) < (uint64_t)(encoder->book_entries - count))
            book->tails[count++] = pair % book->halves;
        book->ends[pair / book->halves] = count;
    }
}

/* A small tree, whose cuts have nothing to do with its leaves: so the result depends on just which are scanned. */
static void make_ik_book(const ik_scheme *scheme, uint64_t *seed, twin_rounding *made) {
    bool has_pairs = scheme->codes == CODES_PAIRS;
    made->tree = (code_tree){1 + scheme->shift, TWIN_TREE_DEPTH, made->cuts, made->leaves, 0.2F};
    made->book = (code_book){.group = MAX(scheme->group, 4),
                             .typical = 45,
                             .pairs = has_pairs ? scheme->levels : NULL,
                             .tree = has_pairs ? NULL : &made->tree};
    for (size_t i = 0; i < COUNT_OF(made->cuts); i++)
        made->cuts[i] = (float)(20 * random_normal(seed));
    for (size_t i = 0; i < COUNT_OF(made->leaves); i++)
        made->leaves[i] = (int8_t)((int)random_below(seed, 127) - 63);
}

static void make_curvature(uint64_t *seed, twin_rounding *made) {
    made->metric.coupled = true;
    made->step = (polish_step){made->curvature[0], BLOCK_COLUMNS, 1.1F, {0}};
    for (int j = 0; j < BLOCK_COLUMNS; j++) {
        made->metric.order[j] = j ^ 3;
        made->curvature[j][j] = made->metric.pivots[j] = (float)(0.5 + random_uniform(seed));
        for (int i = 0; i < j; i++) {
            made->metric.feedback[j][i] = (float)(0.3 * (random_uniform(seed) - 0.5));
            made->curvature[i][j] = made->curvature[j][i] = made->metric.feedback[j][i] / 4;
        }
    }
    int span = made->grid.span;
    for (int j = 0; j < BLOCK_COLUMNS; j++)
        for (int i = 0; i < span; i++)
            made->step.span_totals[j / span] += made->curvature[j][j / span * span + i];
}

/* A block to polish is first rounded in a hurry, and then pulled at by about half of a step. */
static void make_gradient(uint64_t *seed, twin_rounding *made) {
    level_grid hurried = made->grid;
    hurried.tries = 4;
    hurried.refits = 0;
    round_kernels_scalar.round_block(&hurried, &made->metric, (const strip *)made->targets, &made->block,
                                     &made->outcome);
    for (int j = 0; j < BLOCK_COLUMNS; j++)
        for (int row = 0; row < STRIP_ROWS; row++)
            made->gradient[j][row] =
                sqrtf(made->outcome.cost[row] / BLOCK_COLUMNS) * (float)(1.5 * random_normal(seed));
}

static void prepare(int which, int trial, twin_data *data) {
    uint64_t seed = random_stream(which, trial);
    const block_encoder *encoder = encoder_of_case(which);
    twin_rounding *made = &data->rounding;
    memset(made, 0, sizeof *made);
    data->length = (int64_t)BLOCK_COLUMNS * STRIP_ROWS;
    for (int j = 0; j < BLOCK_COLUMNS; j++)
        for (int row = 0; row < STRIP_ROWS; row++)
            made->targets[j][row] = row == trial - 1 ? 0 : (float)random_normal(&seed);
    for (int i = 0; !encoder && i < 2 * TWIN_LONGEST; i++)
        data->arrays[i % 2][i / 2] = (float)random_uniform(&seed) - 0.5F;
    if (!encoder)
        return;
    made->grid = encoder->grid;
    if (encoder->book_entries) {
        make_book(encoder, &seed, &made->book);
        made->grid.book = &made->book;
    } else if (is_book(encoder->grid.levels)) {
        make_ik_book(entry_of_case(which)->format->scheme, &seed, made);
        made->grid.book = &made->book;
    }
    for (int row = 0; made->grid.scales == SCALE_MULTIPLE && row < STRIP_ROWS; row++) {
        made->block.units.scale[row] =
            (made->grid.has_offset ? 6 : 3.5F) / made->grid.highest / made->grid.highest_multiple;
        made->block.units.offset[row] = -3.5F / made->grid.highest_multiple;
    }
    make_curvature(&seed, made);
    if (polishes(which))
        make_gradient(&seed, made);
}

static void run(int which, cpu_level level, twin_data *data) {
    const round_kernels *kernels = KERNELS(round_kernels, level);
    twin_rounding *made = &data->rounding;
    if (!encoder_of_case(which))
        kernels->feed(made->gradient, (strided){data->arrays[0], BLOCK_COLUMNS + 1, 1}, data->arrays[1], STRIP_ROWS + 3,
                      FEED_DEPTH);
    else if (polishes(which))
        kernels->polish_block(&made->grid, &made->step, &made->block, made->gradient);
    else
        kernels->round_block(&made->grid, &made->metric, (const strip *)made->targets, &made->block, &made->outcome);
}

/* One result for a row, a weighted sum of all its outputs: after one near tie, the rest of the row goes its own way. */
static int results(int which, const twin_data *data, double *out) {
    const twin_rounding *made = &data->rounding;
    int span = encoder_of_case(which) ? made->grid.span : BLOCK_COLUMNS;
    for (int row = 0; row < STRIP_ROWS; row++) {
        out[row] = made->outcome.cost[row];
        for (int j = 0; j < BLOCK_COLUMNS; j++) {
            double stored = (double)made->block.levels[j][row] * made->block.scales[j / span][row] +
                            made->block.offsets[j / span][row];
            out[row] += (stored + 0.7 * made->outcome.values[j][row] + 0.4 * made->gradient[j][row]) * (1 + j / 32.0);
        }
    }
    return STRIP_ROWS;
}

const twin_family ROUNDING_TWINS = {describe, prepare, run, results};
