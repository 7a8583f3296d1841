#include "rounding/rounding.h"

#include "base/parallel.h"
#include "base/size.h"
#include "rounding/tile.h"
#include "types/table.h"

#include <inttypes.h>
#include <stdlib.h>

enum { FLOATS_PER_TASK = 1 << 16 };

bool rounding_check_type(snug_context *context, int type) {
    tensor_type known;
    if (!tensor_type_find(type, &known))
        return fail(context, "no type has the number %d", type);
    bool is_float = type == GGML_TYPE_F32 || type == GGML_TYPE_F16 || type == GGML_TYPE_BF16;
    return is_float || type_entry_of(type)->encoder || fail(context, "snug cannot write the type %s", known.name);
}

bool rounding_check(snug_context *context, const rounding_problem *problem, int type) {
    if (!rounding_check_type(context, type))
        return false;
    if (problem->effort < EFFORT_FAST || problem->effort > EFFORT_MAX)
        return fail(context, "no effort has the number %d", problem->effort);
    if (problem->over_columns->size != problem->columns || problem->over_rows->size != problem->rows)
        return fail(context, "its curvature belongs to a matrix of another shape");
    return true;
}

void round_to_floats(const float *weights, int64_t count, int type, void *bytes) {
    if (type == GGML_TYPE_F32) {
        memcpy(bytes, weights, count * sizeof(float));
        return;
    }
    float largest = type == GGML_TYPE_F16 ? LARGEST_HALF : 0x1.fep127F;
    for (int64_t i = 0; i < count; i++) {
        float weight = MIN(MAX(weights[i], -largest), largest);
        uint16_t bits = type == GGML_TYPE_F16 ? ggml_fp32_to_fp16(weight) : ggml_fp32_to_bf16(weight).bits;
        memcpy((uint8_t *)bytes + i * sizeof bits, &bits, sizeof bits);
    }
}

typedef struct {
    const float *weights;
    int64_t count;
    tensor_type type;
    uint8_t *bytes;
} conversion;

static bool convert_part(void *user, int64_t index, int worker) {
    (void)worker;
    const conversion *job = user;
    int64_t first = index * FLOATS_PER_TASK;
    round_to_floats(job->weights + first, MIN(FLOATS_PER_TASK, job->count - first), job->type.id,
                    job->bytes + first * job->type.block_bytes);
    return true;
}

static int by_falling_weight(const void *a, const void *b, void *weights) {
    int64_t i = *(const int64_t *)a, j = *(const int64_t *)b;
    float first = ((const float *)weights)[i], second = ((const float *)weights)[j];
    return first != second ? (first < second) - (first > second) : (i > j) - (i < j);
}

/* Rows that stand alone may go in any order, so like weights share a band, and its effort. */
static bool round_heaviest_first(matrix_rounding job, const float *diagonal) {
    pool memory = {.context = job.context};
    int64_t *order = pool_copy(&memory, job.row_order, job.rows * sizeof *order);
    float *weights = POOL_ARRAY(&memory, float, job.rows);
    bool ok = order && weights;
    if (ok)
        qsort_r(order, job.rows, sizeof *order, by_falling_weight, (void *)diagonal);
    for (int64_t place = 0; ok && place < job.rows; place++)
        weights[place] = diagonal[order[place]];
    job.row_order = order;
    job.row_weights = weights;
    ok = ok && round_tiles(&job);
    pool_free(&memory);
    return ok;
}

bool round_matrix(snug_context *context, const rounding_problem *problem, int type, void *bytes) {
    if (!rounding_check(context, problem, type))
        return false;
    const tensor_type layout = tensor_type_of(type);
    if (problem->columns % layout.block)
        return fail(context, "%s needs rows that are a multiple of %d, and these have %" PRId64 " weights", layout.name,
                    layout.block, problem->columns);
    if (problem->rows % layout.row_group)
        return fail(context, "%s needs rows in groups of %d, and there are %" PRId64, layout.name, layout.row_group,
                    problem->rows);
    if (!type_entry_of(type)->encoder) {
        conversion job = {problem->weights, problem->rows * problem->columns, layout, bytes};
        return parallel_for(context, divide_up(job.count, FLOATS_PER_TASK), convert_part, &job);
    }
    const feedback *rows = problem->over_rows;
    matrix_rounding job = {.context = context,
                           .type = layout,
                           .encoder = type_entry_of(type)->encoder,
                           .weights = problem->weights,
                           .rows = problem->rows,
                           .columns = problem->columns,
                           .row_order = rows->order,
                           .over_columns = problem->over_columns,
                           .over_rows = rows->passed ? rows : NULL,
                           .effort = problem->effort,
                           .bytes = bytes};
    return job.over_rows ? round_tiles(&job) : round_heaviest_first(job, rows->diagonal);
}
