#include "quantize/rounding_strip.h"

#include <math.h>

static const float SMALLEST_HALF = 0x1p-24F;

/* Rounds a subnormal unit mostly upwards, so that the largest multiple does not clip. */
static float storable_unit(const encoder *type, float unit) {
    float size = MIN(MAX(fabsf(unit), SMALLEST_HALF) + SMALLEST_HALF / 4, largest_unit(type));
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

static void choose_units(strip_rounding *job) {
    const level_grid *grid = &job->type->grid;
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
            float scale = job->book ? typical_size(fourth_powers[row], grid->span) / job->book->book.typical
                                    : covering_scale(grid, least[row], greatest[row]);
            widest[row] = fabsf(scale) > fabsf(widest[row]) ? scale : widest[row];
            lowest[row] = MIN(lowest[row], least[row]);
        }
    }
    float multiple = grid->lowest_multiple < 0 ? grid->lowest_multiple : grid->highest_multiple;
    for (int row = 0; row < STRIP_ROWS; row++) {
        job->units.scale[row] = storable_unit(job->type, job->type->headroom * widest[row] / multiple);
        job->units.offset[row] = -storable_unit(job->type, job->type->headroom * fabsf(lowest[row] / multiple));
    }
}

void round_strip(strip_rounding *job) {
    level_grid grid = job->type->grid;
    grid.book = job->book ? &job->book->book : NULL;
    const feedback *columns = job->over_columns;
    const block_metric *metrics = columns->metrics[grid.book                    ? GROUPS
                                                   : grid.span == BLOCK_COLUMNS ? SPANS_OF_32
                                                                                : SPANS_OF_16];
    if (grid.scales == SCALE_MULTIPLE)
        choose_units(job);
    for (int64_t first = 0; first < job->width; first += BLOCK_COLUMNS) {
        int64_t place = job->first + first;
        rounded_strip *block = &job->blocks[first / BLOCK_COLUMNS];
        if (columns->passed)
            job->kernels->feed(job->targets + first,
                               (strided){columns->passed + job->first * columns->stride + place, columns->stride, 1},
                               job->errors[0], STRIP_ROWS, first);
        job->kernels->round_block(&grid, &metrics[place / BLOCK_COLUMNS], &job->units, job->targets + first, block);
        for (int j = 0; j < BLOCK_COLUMNS; j++)
            strip_subtract(job->errors[first + j], job->shifted[first + j], block->values[j]);
    }
}

/* Puts one rounded block of 32 at `column` within its ggml block. */
static void gather_block(const strip_rounding *job, const rounded_strip *from, int row, int column, rounded_block *to) {
    const level_grid *grid = &job->type->grid;
    for (int j = 0; j < BLOCK_COLUMNS; j++)
        to->levels[column + j] = (int8_t)from->levels[j][row];
    bool multiples = grid->scales == SCALE_MULTIPLE;
    to->scale = multiples ? job->units.scale[row] : from->scales[0][row];
    to->offset = multiples ? job->units.offset[row] : from->offsets[0][row];
    for (int span = 0; multiples && span < BLOCK_COLUMNS / grid->span; span++) {
        to->scales[column / grid->span + span] = multiple_of(to->scale, from->scales[span][row]);
        to->offsets[column / grid->span + span] = multiple_of(to->offset, from->offsets[span][row]);
    }
}

void pack_strip_row(const strip_rounding *job, int row, uint8_t *row_bytes) {
    int64_t length = ggml_blck_size(job->type->type);
    size_t size = ggml_type_size(job->type->type);
    rounded_block block;
    for (int64_t first = 0; first < job->width; first += BLOCK_COLUMNS) {
        int64_t column = job->over_columns->order[job->first + first];
        gather_block(job, &job->blocks[first / BLOCK_COLUMNS], row, (int)(column % length), &block);
        if ((first + BLOCK_COLUMNS) % length)
            continue;
        if (job->book)
            book_find_entries(job->book, &block);
        uint8_t *bytes = row_bytes + column / length * size;
        memset(bytes, 0, size);
        job->type->pack(&block, bytes);
    }
}
