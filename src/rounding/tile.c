#include "rounding/tile.h"

#include "base/parallel.h"
#include "base/size.h"
#include "kernel/dense.h"
#include "rounding/far.h"
#include "rounding/packing.h"
#include "rounding/strip.h"

typedef struct {
    float from_rows[TILE_COLUMNS][TILE_ROWS], from_columns[TILE_COLUMNS][TILE_ROWS];
    strip weights[TILE_COLUMNS];
    strip_rounding strip;
    polish_space polish;
} workspace;

/* A band is a row of tiles, and a panel a column of them. */
typedef struct {
    const matrix_rounding *job;
    int64_t bands, panels;
    matrix_packer packer;
    block_units *row_units; /* [strip]; only where rows have a header */
    workspace *workspaces;
    far_sums far;
    quick_matrix curvature;     /* only where there is polishing */
    float *shifted_errors;      /* X: [band, or worker where rows pass nothing on][column][TILE_ROWS] */
    quick_matrix *quick_errors; /* the same, by rows, for each band or worker */
    float *errors;              /* E: [column][over_rows->stride]; only where rows pass it on */
    stored_block *blocks;       /* [worker][strip][block of columns] */
    int64_t wave;               /* band + panel of the tiles that are ready */
} tiling;

/* How much search an effort buys. */
typedef struct {
    float tries; /* times the type's own number */
    int more_refits;
    int unit_tries; /* for a super-block */
    int polishes;
} search_plan;

/* From a step below EFFORT_FAST to a step above EFFORT_MAX. */
static const search_plan PLANS[] = {{0.25F, 0, 1, 0}, {0.5F, 0, 1, 0}, {1, 0, 1, 2}, {1.5F, 1, 4, 6}, {3, 1, 12, 12}};
static const float HEAVY_ROWS = 4, LIGHT_ROWS = 0.25F, MOST_EAGERNESS = 1.12F;
/* A polish's time for each weight grows with the length of its row, and its gain does not. */
enum { WIDE_ROW = 2048 };

bool rounding_may_polish(int64_t columns, rounding_effort effort) {
    return effort == EFFORT_MAX || columns <= 2 * WIDE_ROW;
}

static int polishes_for(search_plan plan, int64_t columns, rounding_effort effort) {
    if (!rounding_may_polish(columns, effort))
        return 0;
    return effort < EFFORT_MAX && columns > WIDE_ROW ? plan.polishes / 2 : plan.polishes;
}

int rounding_usual_polishes(int64_t columns, rounding_effort effort) {
    return polishes_for(PLANS[effort - EFFORT_FAST + 1], columns, effort);
}

/* The rows' weights under G have a mean of 1: a heavy band gets a step more than the job's effort, and a light one a
 * step less. So the first band has the most. */
static search_plan plan_of(const matrix_rounding *job, int64_t band) {
    int64_t first = band * TILE_ROWS, count = MIN(TILE_ROWS, job->rows - first);
    float mean = job->row_weights ? 0 : 1;
    for (int64_t i = 0; job->row_weights && i < count; i++)
        mean += job->row_weights[first + i] / (float)count;
    search_plan plan = PLANS[job->effort - EFFORT_FAST + 1 + (mean > HEAVY_ROWS) - (mean < LIGHT_ROWS)];
    if (job->effort < EFFORT_MAX)
        plan.polishes = MAX(polishes_for(plan, job->columns, job->effort) - job->encoder->spared_polishes, 0);
    return plan;
}

/* Early polishes of many also take moves that lose a little, which leads out of shallow minima. */
static float polish_eagerness(search_plan plan, int turn) {
    return plan.polishes > 2 ? 1 + (MOST_EAGERNESS - 1) * (1 - (float)turn / (float)(plan.polishes - 1)) : 1;
}

static level_grid grid_of(const tiling *all, search_plan plan) {
    level_grid grid = all->job->encoder->grid;
    grid.book = all->packer.book;
    grid.tries = (int)round_up((int)((float)grid.tries * plan.tries), 4);
    grid.refits += plan.more_refits;
    return grid;
}

static stored_block *blocks_of(const tiling *all, int worker) {
    return all->blocks + worker * (TILE_ROWS / STRIP_ROWS) * (all->job->columns / BLOCK_COLUMNS);
}

typedef struct {
    int64_t first_row, first_column, rows, columns; /* rows are padded to whole strips */
    float *shifted_errors, *errors;                 /* of its band and of its panel */
    const quick_matrix *quick_errors;
} tile;

/* What all earlier tiles pass on to this one. */
static bool gather_feedback(const tiling *all, tile at, workspace *space) {
    const matrix_rounding *job = all->job;
    const feedback *columns = job->over_columns, *rows = job->over_rows;
    int64_t settled = far_settled(&all->far, at.first_column);
    if (settled && !far_feedback(&all->far, at.quick_errors - all->quick_errors, at.shifted_errors,
                                 (extent){at.first_column, at.columns}, space->from_columns[0]))
        return false;
    if (!columns->passed || !at.first_column)
        memset(space->from_columns, 0, sizeof space->from_columns);
    else if (!quick_multiply_from(job->context, settled,
                                  (quick_product){&columns->received,
                                                  at.quick_errors,
                                                  {at.first_column, at.columns},
                                                  at.rows,
                                                  at.first_column,
                                                  space->from_columns[0],
                                                  TILE_ROWS}))
        return false;
    if (!rows || !at.first_row) {
        memset(space->from_rows, 0, sizeof space->from_rows);
        return true;
    }
    return dense_product(job->context,
                         (matrix_product){at.columns, at.rows, at.first_row, plain(at.errors, rows->stride),
                                          plain(rows->passed + at.first_row, rows->stride), space->from_rows[0],
                                          .c_stride = TILE_ROWS});
}

/* Weights beyond the type's reach are cut to it, since their errors would swamp all later targets. */
static void load_weights(const matrix_rounding *job, tile at, int64_t first_row, strip *weights) {
    float reach = encoder_reach(job->encoder);
    if (first_row + STRIP_ROWS > job->rows)
        memset(weights, 0, at.columns * sizeof(strip));
    for (int row = 0; row < STRIP_ROWS && first_row + row < job->rows; row++) {
        const float *source = job->weights + job->row_order[first_row + row] * job->columns;
        const int64_t *order = job->over_columns->order + at.first_column;
        for (int64_t first = 0; first < at.columns; first += BLOCK_COLUMNS) {
#pragma GCC unroll 32
            for (int j = 0; j < BLOCK_COLUMNS; j++)
                weights[first + j][row] = source[order[first] + j];
        }
    }
    for (int64_t j = 0; j < at.columns; j++) {
#pragma omp simd
        for (int row = 0; row < STRIP_ROWS; row++) {
            float raised = MAX(weights[j][row], -reach);
            weights[j][row] = MIN(raised, reach);
        }
    }
}

static void aim_strip(const matrix_rounding *job, tile at, int64_t within, workspace *space) {
    strip_rounding *strip_job = &space->strip;
    load_weights(job, at, at.first_row + within, space->weights);
    for (int64_t j = 0; j < at.columns; j++)
        strip_add(strip_job->shifted[j], space->weights[j], space->from_rows[j] + within);
    const feedback *rows = job->over_rows;
    for (int64_t j = 0; rows && j < at.columns; j += BLOCK_COLUMNS)
        strip_job->kernels->feed(
            strip_job->shifted + j, (strided){at.errors + j * rows->stride + at.first_row, 1, rows->stride},
            rows->passed + at.first_row * rows->stride + at.first_row + within, rows->stride, within);
    for (int64_t j = 0; j < at.columns; j++)
        strip_add(strip_job->targets[j], strip_job->shifted[j], space->from_columns[j] + within);
}

static void add_row_costs(const matrix_rounding *job, tile at, int64_t first_row, const block_outcome *outcomes) {
    for (int row = 0; row < STRIP_ROWS && first_row + row < job->rows; row++)
        for (int64_t j = 0; j < at.columns / BLOCK_COLUMNS; j++)
            job->row_costs[first_row + row] += outcomes[j].cost[row];
}

static tile tile_at(const tiling *all, int64_t band, int64_t panel, int worker) {
    const matrix_rounding *job = all->job;
    tile at = {.first_row = band * TILE_ROWS, .first_column = panel * TILE_COLUMNS};
    at.rows = MIN(TILE_ROWS, round_up(job->rows, STRIP_ROWS) - at.first_row);
    at.columns = MIN(TILE_COLUMNS, job->columns - at.first_column);
    at.shifted_errors = all->shifted_errors + (job->over_rows ? band : worker) * job->columns * TILE_ROWS;
    at.quick_errors = &all->quick_errors[job->over_rows ? band : worker];
    at.errors = job->over_rows ? all->errors + at.first_column * job->over_rows->stride : NULL;
    return at;
}

/* The tile's blocks are those that this worker keeps. */
static void pack_tile(const tiling *all, tile at, int worker) {
    const matrix_rounding *job = all->job;
    for (int row = 0; job->bytes && row < MIN(TILE_ROWS, job->rows - at.first_row); row++)
        pack_strip_row(&all->packer,
                       blocks_of(all, worker) + (row / STRIP_ROWS * job->columns + at.first_column) / BLOCK_COLUMNS,
                       job->over_columns->order + at.first_column, at.columns, row % STRIP_ROWS,
                       job->row_order[at.first_row + row]);
}

static void choose_row_units(const tiling *all, int64_t first_row, workspace *space) {
    const matrix_rounding *job = all->job;
    block_units *units = &all->row_units[first_row / STRIP_ROWS];
    for (tile at = {.columns = TILE_COLUMNS}; at.first_column < job->columns; at.first_column += TILE_COLUMNS) {
        load_weights(job, at, first_row, space->weights);
        widen_row_units(&space->strip.grid, (const strip *)space->weights, units);
    }
    settle_row_units(job->encoder, job->type.row_header_bytes == sizeof(float), units);
}

static bool round_tile(const tiling *all, int64_t band, int64_t panel, int worker) {
    const matrix_rounding *job = all->job;
    tile at = tile_at(all, band, panel, worker);

    workspace *space = &all->workspaces[worker];
    space->strip.kernels = KERNELS(round_kernels, job->context->cpu);
    space->strip.encoder = job->encoder;
    space->strip.grid = grid_of(all, plan_of(job, band));
    space->strip.unit_tries = plan_of(job, band).unit_tries;
    space->strip.over_columns = job->over_columns;
    space->strip.first = at.first_column;
    space->strip.width = at.columns;
    if (!gather_feedback(all, at, space))
        return false;
    for (int64_t within = 0; within < at.rows; within += STRIP_ROWS) {
        if (all->row_units && panel == 0)
            choose_row_units(all, at.first_row + within, space);
        space->strip.row_units = all->row_units ? &all->row_units[(at.first_row + within) / STRIP_ROWS] : NULL;
        aim_strip(job, at, within, space);
        space->strip.blocks =
            blocks_of(all, worker) + (within / STRIP_ROWS * job->columns + at.first_column) / BLOCK_COLUMNS;
        round_strip(&space->strip);
        for (int64_t j = 0; j < at.columns; j++)
            memcpy(at.shifted_errors + (at.first_column + j) * TILE_ROWS + within, space->strip.errors[j],
                   sizeof(strip));
        for (int64_t j = 0; job->over_rows && j < at.columns; j++)
            strip_subtract(at.errors + j * job->over_rows->stride + at.first_row + within, space->weights[j],
                           space->strip.outcomes[j / BLOCK_COLUMNS].values[j % BLOCK_COLUMNS]);
        if (job->row_costs)
            add_row_costs(job, at, at.first_row + within, space->strip.outcomes);
    }
    quick_refresh(job->context, at.quick_errors, (extent){0, at.rows}, (extent){at.first_column, at.columns});
    return true;
}

/* From start to finish, where rows stand alone. */
static bool round_band(void *user, int64_t band, int worker) {
    const tiling *all = user;
    const matrix_rounding *job = all->job;
    for (int64_t panel = 0; panel < all->panels; panel++)
        if (!round_tile(all, band, panel, worker))
            return false;
    search_plan plan = plan_of(job, band);
    level_grid grid = grid_of(all, plan);
    tile first = tile_at(all, band, 0, worker);
    rounded_band rounded = {&all->curvature, first.rows, blocks_of(all, worker), first.shifted_errors,
                            first.quick_errors};
    for (int index = 0; all->curvature.floats.values && index < plan.polishes; index++)
        if (!polish_band(job, &grid, &rounded, polish_eagerness(plan, index), &all->workspaces[worker].polish))
            return false;
    for (int64_t panel = 0; panel < all->panels; panel++)
        pack_tile(all, tile_at(all, band, panel, worker), worker);
    return true;
}

static bool round_tile_of_wave(void *user, int64_t index, int worker) {
    const tiling *all = user;
    int64_t band = MIN(all->wave, all->bands - 1) - index, panel = all->wave - band;
    if (!round_tile(all, band, panel, worker))
        return false;
    pack_tile(all, tile_at(all, band, panel, worker), worker);
    return true;
}

/* A tile needs those above it and those to its left, so each anti-diagonal can run at once. */
static bool round_waves(tiling *all) {
    int64_t waves = all->bands + all->panels - 1;
    for (all->wave = 0; all->wave < waves; all->wave++) {
        int64_t ready = MIN(MIN(all->wave + 1, waves - all->wave), MIN(all->bands, all->panels));
        if (!parallel_for(all->job->context, ready, round_tile_of_wave, all))
            return false;
    }
    return true;
}

static bool needs_polish(const matrix_rounding *job) {
    return job->bytes && job->over_columns->passed && !job->over_rows && plan_of(job, 0).polishes > 0;
}

static bool make_room_for_errors(pool *memory, int64_t bands, tiling *all) {
    int64_t columns = all->job->columns;
    all->shifted_errors = POOL_ARRAY(memory, float, bands * columns * TILE_ROWS);
    all->quick_errors = POOL_ARRAY(memory, quick_matrix, bands);
    for (int64_t band = 0; !memory->failed && band < bands; band++)
        quick_start(memory, all->job->over_columns->precision, RIGHT_OPERAND,
                    transposed(all->shifted_errors + band * columns * TILE_ROWS, TILE_ROWS), TILE_ROWS, columns,
                    &all->quick_errors[band]);
    return !memory->failed && far_feedback_open(memory, all->job->over_columns, all->job->rows, bands, &all->far);
}

bool round_tiles(const matrix_rounding *job) {
    pool memory = {.context = job->context};
    int workers = parallel_workers(job->context);
    tiling all = {
        .job = job, .bands = divide_up(job->rows, TILE_ROWS), .panels = divide_up(job->columns, TILE_COLUMNS)};
    all.workspaces = POOL_ARRAY(&memory, workspace, workers);
    all.blocks = POOL_ARRAY(&memory, stored_block, workers * (TILE_ROWS / STRIP_ROWS) * (job->columns / BLOCK_COLUMNS));
    if (job->over_rows)
        all.errors = POOL_ARRAY(&memory, float, job->columns * job->over_rows->stride);
    if (job->type.row_header_bytes)
        all.row_units = POOL_ARRAY(&memory, block_units, divide_up(job->rows, STRIP_ROWS));
    all.packer = (matrix_packer){job->type, job->encoder, .columns = job->columns, .bytes = job->bytes};
    bool ok = !memory.failed && make_room_for_errors(&memory, job->over_rows ? all.bands : workers, &all) &&
              packer_prepare(&memory, &all.packer) &&
              (!needs_polish(job) || restore_curvature(&memory, job->over_columns, &all.curvature)) &&
              (job->over_rows ? round_waves(&all) : parallel_for(job->context, all.bands, round_band, &all));
    far_close(&all.far);
    pool_free(&memory);
    return ok;
}
