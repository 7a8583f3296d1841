#include "rounding/strip.h"

#include <math.h>

static const float SMALLEST_HALF = 0x1p-24F, SMALLEST_FLOAT_UNIT = 0x1p-50F, UNIT_SPREAD = 0.12F;

/* Rounds a subnormal unit mostly upwards, so that the largest multiple does not clip. */
static float storable_unit(const block_encoder *encoder, float unit) {
    float size = MIN(MAX(fabsf(unit), SMALLEST_HALF) + SMALLEST_HALF / 4, largest_unit(encoder));
    return unit == 0 ? 0 : copysignf(ggml_fp16_to_fp32(ggml_fp32_to_fp16(size)), unit);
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
static block_units covering_units(const level_grid *grid, const strip *targets) {
    strip widest = {0}, lowest = {0};
    for (int first = 0; first < SUPER_BLOCK_COLUMNS; first += grid->span) {
        strip least, greatest, fourth_powers = {0};
        for (int row = 0; row < STRIP_ROWS; row++)
            least[row] = greatest[row] = targets[first][row];
        for (int j = first; j < first + grid->span; j++)
            for (int row = 0; row < STRIP_ROWS; row++) {
                least[row] = MIN(least[row], targets[j][row]);
                greatest[row] = MAX(greatest[row], targets[j][row]);
                float square = targets[j][row] * targets[j][row];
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

void widen_row_units(const level_grid *grid, const strip *weights, block_units *covering) {
    block_units here = covering_units(grid, weights);
    for (int row = 0; row < STRIP_ROWS; row++)
        if (fabsf(here.scale[row]) > fabsf(covering->scale[row]))
            covering->scale[row] = here.scale[row];
}

void settle_row_units(const block_encoder *encoder, bool are_floats, block_units *units) {
    for (int row = 0; row < STRIP_ROWS; row++) {
        float unit = encoder->headroom * units->scale[row];
        float as_float = copysignf(MIN(MAX(fabsf(unit), SMALLEST_FLOAT_UNIT), LARGEST_HALF), unit);
        units->scale[row] = are_floats && unit != 0 ? as_float : storable_unit(encoder, unit);
    }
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
    if (job->row_units) {
        units = *job->row_units;
    } else if (job->grid.scales == SCALE_MULTIPLE) {
        block_units covering = covering_units(&job->grid, (const strip *)job->targets);
        units = search_units(job, &covering);
    }
    round_blocks(job, &units);
}
