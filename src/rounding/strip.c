#include "rounding/strip.h"

#include <math.h>

static const float SMALLEST_HALF = 0x1p-24F, UNIT_SPREAD = 0.12F;

/* Rounds a subnormal unit mostly upwards, so that the largest multiple does not clip. */
static float storable_unit(const block_encoder *encoder, float unit) {
    float size = MIN(MAX(fabsf(unit), SMALLEST_HALF) + SMALLEST_HALF / 4, largest_unit(encoder));
    return unit == 0 ? 0 : copysignf(ggml_fp16_to_fp32(ggml_fp32_to_fp16(size)), unit);
}

static int multiple_of(float unit, float value) {
    return unit == 0 ? 0 : (int)lrintf(value / unit);
}

/* The scale at which the levels just cover a span, with the sign that needs least. */
static float covering_scale(const level_grid *grid, float least, float greatest) {
    if (grid->has_offset)
        return (greatest - MIN(least, 0)) / grid->highest;
    float upright = MAX(least / grid->lowest, greatest / grid->highest);
    float mirrored = MAX(greatest / -grid->lowest, least / -grid->highest);
    return mirrored < upright ? -mirrored : upright;
}

/* The units at which the largest multiples would just cover the super-block. */
static block_units covering_units(const strip_rounding *job) {
    const level_grid *grid = &job->grid;
    strip widest = {0}, lowest = {0};
    for (int first = 0; first < SUPER_BLOCK_COLUMNS; first += grid->span) {
        strip least, greatest, fourth_powers = {0};
        for (int row = 0; row < STRIP_ROWS; row++)
            least[row] = greatest[row] = job->targets[first][row];
        for (int j = first; j < first + grid->span; j++)
            for (int row = 0; row < STRIP_ROWS; row++) {
                least[row] = MIN(least[row], job->targets[j][row]);
                greatest[row] = MAX(greatest[row], job->targets[j][row]);
                float square = job->targets[j][row] * job->targets[j][row];
                fourth_powers[row] += square * square;
            }
        for (int row = 0; row < STRIP_ROWS; row++) {
            float scale = grid->book ? typical_size(fourth_powers[row], grid->span) / grid->book->typical
                                     : covering_scale(grid, least[row], greatest[row]);
            widest[row] = fabsf(scale) > fabsf(widest[row]) ? scale : widest[row];
            lowest[row] = MIN(lowest[row], least[row]);
        }
    }
    float multiple = grid->lowest_multiple < 0 ? grid->lowest_multiple : grid->highest_multiple;
    block_units units;
    for (int row = 0; row < STRIP_ROWS; row++) {
        units.scale[row] = widest[row] / multiple;
        units.offset[row] = fabsf(lowest[row] / multiple);
    }
    return units;
}

static block_units widened_units(const block_encoder *encoder, const block_units *covering, float headroom) {
    block_units units;
    for (int row = 0; row < STRIP_ROWS; row++) {
        units.scale[row] = storable_unit(encoder, headroom * covering->scale[row]);
        units.offset[row] = -storable_unit(encoder, headroom * covering->offset[row]);
    }
    return units;
}

static void round_blocks(strip_rounding *job, const block_units *units) {
    const feedback *columns = job->over_columns;
    metric_kind kind = job->grid.span == BLOCK_COLUMNS ? SPANS_OF_32 : SPANS_OF_16;
    const block_metric *metrics = columns->metrics[job->grid.book ? GROUPS : kind];
    for (int64_t first = 0; first < job->width; first += BLOCK_COLUMNS) {
        int64_t place = job->first + first, index = first / BLOCK_COLUMNS;
        strip targets[BLOCK_COLUMNS];
        memcpy(targets, job->targets + first, sizeof targets);
        if (columns->passed)
            job->kernels->feed(targets,
                               (strided){columns->passed + job->first * columns->stride + place, columns->stride, 1},
                               job->errors[0], STRIP_ROWS, first);
        job->blocks[index].units = *units;
        job->kernels->round_block(&job->grid, &metrics[place / BLOCK_COLUMNS], targets, &job->blocks[index],
                                  &job->outcomes[index]);
        for (int j = 0; j < BLOCK_COLUMNS; j++)
            strip_subtract(job->errors[first + j], job->shifted[first + j], job->outcomes[index].values[j]);
    }
}

/* Rounds the super-block under each of several units, and gives each row its best. */
static block_units search_units(strip_rounding *job, const block_units *covering) {
    block_units best = widened_units(job->encoder, covering, job->encoder->headroom);
    strip least;
    for (int turn = 0; job->unit_tries > 1 && turn < job->unit_tries; turn++) {
        float spread = UNIT_SPREAD * ((float)turn / (float)(job->unit_tries - 1) - 0.5F);
        block_units units = widened_units(job->encoder, covering, job->encoder->headroom * (1 + spread));
        round_blocks(job, &units);
        for (int row = 0; row < STRIP_ROWS; row++) {
            float cost = 0;
            for (int index = 0; index < PANEL_BLOCKS; index++)
                cost += job->outcomes[index].cost[row];
            if (turn > 0 && !(cost < least[row]))
                continue;
            least[row] = cost;
            best.scale[row] = units.scale[row];
            best.offset[row] = units.offset[row];
        }
    }
    return best;
}

void round_strip(strip_rounding *job) {
    block_units units = {0};
    if (job->grid.scales == SCALE_MULTIPLE) {
        block_units covering = covering_units(job);
        units = search_units(job, &covering);
    }
    round_blocks(job, &units);
}

/* Puts one rounded block of 32 at `column` within its type's block. */
static void gather_block(const level_grid *grid, const stored_block *from, int row, int column, rounded_block *to) {
#pragma GCC unroll 32
    for (int j = 0; j < BLOCK_COLUMNS; j++)
        to->levels[column + j] = from->levels[j][row];
    bool multiples = grid->scales == SCALE_MULTIPLE;
    to->scale = multiples ? from->units.scale[row] : from->scales[0][row];
    to->offset = multiples ? from->units.offset[row] : from->offsets[0][row];
    for (int span = 0; multiples && span < BLOCK_COLUMNS / grid->span; span++) {
        to->scales[column / grid->span + span] = multiple_of(to->scale, from->scales[span][row]);
        to->offsets[column / grid->span + span] = multiple_of(to->offset, from->offsets[span][row]);
    }
}

void pack_strip_row(const tensor_type *type, const block_encoder *encoder, const indexed_book *book,
                    const stored_block *blocks, const int64_t *order, int64_t width, int row, uint8_t *row_bytes) {
    rounded_block block;
    for (int64_t first = 0; first < width; first += BLOCK_COLUMNS) {
        int64_t column = order[first];
        gather_block(&encoder->grid, &blocks[first / BLOCK_COLUMNS], row, (int)(column % type->block), &block);
        if ((first + BLOCK_COLUMNS) % type->block)
            continue;
        if (book)
            book_find_entries(book, &block);
        uint8_t *bytes = row_bytes + type->row_header_bytes + column / type->block * type->block_bytes;
        memset(bytes, 0, type->block_bytes);
        encoder->pack(&block, bytes);
    }
}
