/* The vector twins of ../integer.c. */
#include "kernel/integer.h"

#include "kernel/simd/vector.h"

#define ALWAYS_INLINE static inline __attribute__((always_inline))

/* A tile's sums fill half of the registers. */
enum { TILE_ROWS = LANES == 16 ? 8 : 4, TILE_VECTORS = LANES == 4 ? 4 : 2, TILE_COLUMNS = TILE_VECTORS * LANES };

typedef uint32_t words __attribute__((vector_size(sizeof(floats))));
typedef uint8_t word_bytes __attribute__((vector_size(sizeof(floats))));

static inline ints load_ints(const int32_t *values) {
    ints loaded;
    memcpy(&loaded, values, sizeof loaded);
    return loaded;
}

ALWAYS_INLINE void transpose(floats square[LANES]) {
#pragma GCC unroll 4
    for (int round = 1; round < LANES; round *= 2) {
        floats next[LANES];
#pragma GCC unroll 8
        for (int i = 0; i < LANES / 2; i++)
            lanes_zip(square[i], square[i + LANES / 2], &next[2 * i], &next[2 * i + 1]);
#pragma GCC unroll 16
        for (int i = 0; i < LANES; i++)
            square[i] = next[i];
    }
}

/* out[place] gets that place of the vectors from `first` on. */
static void gather_rows(const block_packing *job, int first, floats *out) {
    for (int place = 0; place < job->form.block; place += LANES) {
        floats square[LANES];
        const float *values = job->values + place;
        if (first + LANES <= job->vectors && place + LANES <= job->depth) {
#pragma GCC unroll 16
            for (int i = 0; i < LANES; i++)
                square[i] = lanes_load(values + (first + i) * job->stride);
            transpose(square);
#pragma GCC unroll 16
            for (int i = 0; i < LANES; i++)
                out[place + i] = square[i];
            continue;
        }
        for (int i = 0; i < LANES; i++)
            for (int lane = 0; lane < LANES; lane++)
                out[place + i][lane] = first + lane < job->vectors && place + i < job->depth
                                           ? values[(first + lane) * job->stride + i]
                                           : 0;
    }
}

static void gather_columns(const block_packing *job, int first, floats *out) {
    int depth = first < job->vectors ? job->depth : 0;
    for (int place = 0; place < depth; place++) {
        const float *values = job->values + place * job->stride + first;
        /* The next panels lie beside this one. */
        __builtin_prefetch(values + 2 * PANEL_VECTORS, 0, 2);
        out[place] = lanes_load_up_to(values, job->vectors - first, 0) * (job->factors ? job->factors[place] : 1);
    }
    for (int place = depth; place < job->form.block; place++)
        out[place] = (floats){0};
}

static floats reach_for_short_sums(const floats *values, integer_form form, floats largest) {
    floats unit = lanes_select(largest > 1e-30F, 1 / largest, (floats){0}), squares[4] = {{0}};
    for (int place = 0; place < form.block; place += 4) {
#pragma GCC unroll 4
        for (int i = 0; i < 4; i++)
            squares[i] = lanes_fma(values[place + i] * unit, values[place + i] * unit, squares[i]);
    }
    floats length = lanes_sqrt(lanes_max(squares[0] + squares[1], squares[2] + squares[3]));
    return largest * lanes_max(1 + (floats){0}, length * ((float)form.levels / LONGEST_HALF));
}

static floats choose_scales(const floats *values, integer_form form, floats *inverse) {
    floats tops[4] = {{0}}, poisons[4] = {{0}};
    for (int place = 0; place < form.block; place += 4) {
#pragma GCC unroll 4
        for (int i = 0; i < 4; i++) {
            tops[i] = lanes_max(tops[i], lanes_abs(values[place + i]));
            poisons[i] = lanes_fma(values[place + i], (floats){0}, poisons[i]);
        }
    }
    floats largest = lanes_max(lanes_max(tops[0], tops[1]), lanes_max(tops[2], tops[3]));
    if (form.short_sums)
        largest = reach_for_short_sums(values, form, largest);
    floats scales = largest / (float)form.levels;
    *inverse = lanes_select(largest > 1e-30F, (float)form.levels / largest, (floats){0});
    return (form.half_scale ? lanes_round_to_half(scales) : scales) + poisons[0] + poisons[1] + poisons[2] + poisons[3];
}

ALWAYS_INLINE void store_numbers(const block_packing *job, int first, const floats *values, floats inverse, int size) {
    const int per_word = 4 / size, count = job->form.block / per_word;
    panel_block *left = job->left, *right = job->right;
    const uint32_t offset = left_offset(job->form);
    words sums[2] = {{0}};
    for (int index = 0; index < count; index++) {
        words word = {0};
#pragma GCC unroll 4
        for (int i = 0; i < per_word; i++) {
            words number = (words)lanes_round_to_ints(values[index * per_word + i] * inverse);
            sums[i / 2] += number;
            word |= (number & (size == 1 ? 0xffU : 0xffffU)) << 8 * size * i;
        }
        words shifted = size == 1 ? (words)((word_bytes)word + (uint8_t)offset) : word;
        if (left)
            memcpy(&left->words[index][first], &shifted, sizeof shifted);
        if (right)
            memcpy(&right->words[index][first], &word, sizeof word);
    }
    words undoing =
        job->form.short_sums ? (sums[0] * -offset & 0xffffU) | sums[1] * -offset << 16 : (sums[0] + sums[1]) * -offset;
    if (right)
        memcpy(&right->offsets[first], &undoing, sizeof undoing);
}

static void pack(const block_packing *job) {
    for (int first = 0; first < PANEL_VECTORS; first += LANES) {
        floats values[LONGEST_INTEGER_BLOCK], inverse;
        (job->across ? gather_columns : gather_rows)(job, first, values);
        floats scales = choose_scales(values, job->form, &inverse);
        if (job->left)
            lanes_store(job->left->scales + first, scales);
        if (job->right)
            lanes_store(job->right->scales + first, scales);
        if (job->form.size == 1)
            store_numbers(job, first, values, inverse, 1);
        else
            store_numbers(job, first, values, inverse, 2);
    }
}

typedef ints dot_step(ints sums, ints left, ints right);
typedef floats tile_totals[TILE_ROWS][TILE_VECTORS];

typedef struct {
    const panel_block *left, *right[TILE_VECTORS];
    int64_t row, lanes[TILE_VECTORS]; /* within those panels */
} tile_blocks;

ALWAYS_INLINE void add_block(tile_blocks at, int64_t word_count, dot_step *step, tile_totals totals) {
    ints sums[TILE_ROWS][TILE_VECTORS];
#pragma GCC unroll 32
    for (int i = 0; i < TILE_ROWS * TILE_VECTORS; i++)
        sums[i / TILE_VECTORS][i % TILE_VECTORS] =
            load_ints(at.right[i % TILE_VECTORS]->offsets + at.lanes[i % TILE_VECTORS]);
    int64_t word = 0;
    do {
        ints right[TILE_VECTORS];
#pragma GCC unroll 4
        for (int v = 0; v < TILE_VECTORS; v++)
            right[v] = load_ints(at.right[v]->words[word] + at.lanes[v]);
#pragma GCC unroll 8
        for (int r = 0; r < TILE_ROWS; r++) {
            ints left = at.left->words[word][at.row + r] + (ints){0};
#pragma GCC unroll 4
            for (int v = 0; v < TILE_VECTORS; v++)
                sums[r][v] = step(sums[r][v], left, right[v]);
        }
    } while (++word < word_count);
#pragma GCC unroll 32
    for (int i = 0; i < TILE_ROWS * TILE_VECTORS; i++) {
        int r = i / TILE_VECTORS, v = i % TILE_VECTORS;
        ints sum =
            step == lanes_add_short_sums ? lanes_add_pairs((ints){0}, sums[r][v], 0x10001 + (ints){0}) : sums[r][v];
        totals[r][v] = lanes_fma(__builtin_convertvector(sum, floats) * at.left->scales[at.row + r],
                                 lanes_load(at.right[v]->scales + at.lanes[v]), totals[r][v]);
    }
}

static void store_part_of_tile(const panel_product *job, int64_t row, int64_t column, tile_totals totals) {
    int64_t rows = MIN(TILE_ROWS, job->rows - row), left = job->columns - column;
    for (int r = 0; r < rows; r++) {
        float *c = job->c + (row + r) * job->c_stride + column;
#pragma GCC unroll 4
        for (int v = 0; v < TILE_VECTORS; v++) {
            if (v * LANES >= left)
                break;
            floats old = job->accumulate ? lanes_load_up_to(c + v * LANES, left - v * LANES, 0) : (floats){0};
            lanes_store_up_to(c + v * LANES, left - v * LANES, totals[r][v] + old);
        }
    }
}

ALWAYS_INLINE void store_tile(const panel_product *job, int64_t row, int64_t column, tile_totals totals) {
    if (row + TILE_ROWS > job->rows || column + TILE_COLUMNS > job->columns) {
        store_part_of_tile(job, row, column, totals);
        return;
    }
    float *corner = job->c + row * job->c_stride + column;
    int64_t stride = job->c_stride;
    bool accumulate = job->accumulate;
#pragma GCC unroll 32
    for (int i = 0; i < TILE_ROWS * TILE_VECTORS; i++) {
        float *c = corner + i / TILE_VECTORS * stride + i % TILE_VECTORS * LANES;
        floats total = totals[i / TILE_VECTORS][i % TILE_VECTORS];
        lanes_store(c, accumulate ? total + lanes_load(c) : total);
    }
}

ALWAYS_INLINE void multiply_tile(const panel_product *job, int64_t row, int64_t column, dot_step *step) {
    const integer_form form = job->form;
    tile_totals totals;
#pragma GCC unroll 32
    for (int i = 0; i < TILE_ROWS * TILE_VECTORS; i++) {
        totals[i / TILE_VECTORS][i % TILE_VECTORS] = (floats){0};
        __builtin_prefetch(job->c + MIN(row + i / TILE_VECTORS, job->rows - 1) * job->c_stride +
                               MIN(column + i % TILE_VECTORS * LANES, job->columns - 1),
                           1, 3);
    }
    for (int64_t done = 0, offset = 0; done < job->depth; done += form.block, offset += panel_block_bytes(form)) {
        tile_blocks at = {(const void *)((const char *)job->left + offset), .row = row};
#pragma GCC unroll 4
        for (int v = 0; v < TILE_VECTORS; v++) {
            uint64_t first = column + v * LANES;
            at.right[v] = (const void *)((const char *)job->right + first / PANEL_VECTORS * job->panel_bytes + offset);
            at.lanes[v] = v * LANES % PANEL_VECTORS;
        }
        add_block(at, (MIN(form.block, job->depth - done) * form.size + 3) / 4, step, totals);
    }
    store_tile(job, row, column, totals);
}

ALWAYS_INLINE void multiply_with(const panel_product *job, dot_step *step) {
    for (int64_t column = 0; column < job->columns; column += TILE_COLUMNS)
        for (int64_t row = 0; row < job->rows; row += TILE_ROWS)
            multiply_tile(job, row, column, step);
}

static void multiply(const panel_product *job) {
    if (job->form.short_sums)
        multiply_with(job, lanes_add_short_sums);
    else if (!job->has_dot_products)
        multiply_with(job, lanes_add_pairs);
    else if (job->form.size == 2)
        multiply_with(job, lanes_dot_pairs);
    else
        multiply_with(job, lanes_dot_bytes);
}

SIMD_TABLE(integer_kernels) = {pack, multiply};
