/* Each form of whole numbers, packed along and across, with every kind of remainder. */
#include "twins.h"

#include "base/random.h"
#include "kernel/integer.h"
#include "os/host.h"

#include <stdio.h>

enum { TRIALS = 12, DEEPEST = 112, MOST_COLUMNS = 2 * PANEL_VECTORS, PANEL_BYTES = 9 << 10 };

static const struct {
    const char *name;
    integer_form left, right;
    bool across;
} CASES[] = {
    {"bytes", {48, 1, 127, false, false}, {48, 1, 127, false, false}, false},
    {"bytes, across", {64, 1, 127, false, false}, {64, 1, 127, false, false}, true},
    {"short sums", {128, 1, SHORT_SUM_LEVELS, false, true}, {128, 1, SHORT_SUM_LEVELS, false, true}, false},
    {"short sums, across", {48, 1, SHORT_SUM_LEVELS, false, true}, {48, 1, SHORT_SUM_LEVELS, false, true}, true},
    {"pairs", {32, 2, 127, true, false}, {32, 2, 32767, false, false}, false},
    {"pairs, across", {256, 2, 127, false, false}, {256, 2, 32767, false, false}, true}};

static bool describe(int which, twin_case *out) {
    if (which >= (int)COUNT_OF(CASES))
        return false;
    *out = (twin_case){.trials = TRIALS, .tolerance = 1e-6, .floor = 1};
    snprintf(out->name, sizeof out->name, "%s", CASES[which].name);
    return true;
}

static void prepare(int which, int trial, twin_data *data) {
    uint64_t seed = 100 * which + trial;
    data->length = DEEPEST - 9 * trial;
    for (int i = 0; i < TWIN_ARRAYS; i++)
        for (int j = 0; j < TWIN_LONGEST + TWIN_GUARD; j++)
            data->arrays[i][j] = (float)(4 * (random_uniform(&seed) - 0.5) * random_uniform(&seed));
}

/* `job` is for the first block. */
static void pack_panel(const integer_kernels *kernels, block_packing job, bool is_left, char *panel) {
    for (int left = job.depth; left > 0; left -= job.form.block, panel += panel_block_bytes(job.form)) {
        job.depth = MIN(left, job.form.block);
        *(is_left ? &job.left : &job.right) = (void *)panel;
        kernels->pack(&job);
        job.values += job.depth * (job.across ? job.stride : 1);
        job.factors += job.depth;
    }
}

static void run(int which, cpu_level level, twin_data *data) {
    const integer_kernels *kernels = KERNELS(integer_kernels, level);
    _Alignas(64) char panels[3][PANEL_BYTES];
    int depth = (int)data->length, rows = PANEL_VECTORS - (DEEPEST - depth) % 13;
    int columns = MOST_COLUMNS - (DEEPEST - depth) % 25;
    bool across = CASES[which].across;
    block_packing job = {
        CASES[which].left,         data->arrays[1], across ? MOST_COLUMNS : DEEPEST, across, rows, depth,
        .factors = data->arrays[3]};
    pack_panel(kernels, job, true, panels[0]);
    job.form = CASES[which].right;
    for (int i = 0; i < 2; i++) {
        job.values = data->arrays[2] + i * PANEL_VECTORS * (across ? 1 : DEEPEST);
        job.vectors = MAX(MIN(PANEL_VECTORS, columns - i * PANEL_VECTORS), 0);
        pack_panel(kernels, job, false, panels[1 + i]);
    }
    bool dots = host_has_dot_products(level) && (job.form.size == 1 || depth % 2);
    /* Without dot products only the packing has a twin. */
    (job.form.size == 1 && !job.form.short_sums && !dots ? &integer_kernels_scalar : kernels)
        ->multiply(&(panel_product){job.form, (void *)panels[0], (void *)panels[1], PANEL_BYTES, rows, columns, depth,
                                    data->arrays[0], MOST_COLUMNS + 3, depth % 4 > 1, dots});
}

static int results(int which, const twin_data *data, double *out) {
    (void)which;
    for (int j = 0; j < TWIN_LONGEST; j++)
        out[j] = data->arrays[0][j];
    return TWIN_LONGEST;
}

const twin_family INTEGER_TWINS = {describe, prepare, run, results};
