#include "graph/expand.h"

#include "base/parallel.h"
#include "base/size.h"
#include "kernel/rows.h"

enum { ROWS_PER_TASK = 32 };

typedef struct {
    snug_context *context;
    const model_tensor *tensor;
    float *decoded; /* a task's worth for each worker */
    uint16_t *narrowed;
} narrowing;

static bool narrow_rows(void *user, int64_t index, int worker) {
    const narrowing *job = user;
    int64_t width = job->tensor->shape[0], first = index * ROWS_PER_TASK;
    int64_t count = MIN(ROWS_PER_TASK, model_tensor_rows(job->tensor) - first);
    float *decoded = job->decoded + worker * width * ROWS_PER_TASK;
    if (!model_read_rows(job->context, job->tensor, first, count, decoded))
        return false;
    KERNELS(row_kernels, job->context->cpu)->to_bf16(job->narrowed + first * width, decoded, count * width);
    return true;
}

const void *expand_tensor(pool *memory, const model_tensor *tensor, bool as_bf16) {
    snug_context *context = memory->context;
    int64_t width = tensor->shape[0], rows = model_tensor_rows(tensor);
    if (!as_bf16) {
        float *values = POOL_ARRAY(memory, float, rows *width);
        return values && model_read_rows(context, tensor, 0, rows, values) ? values : NULL;
    }
    pool scratch = {.context = context};
    narrowing job = {context, tensor, POOL_ARRAY(&scratch, float, parallel_workers(context) * width * ROWS_PER_TASK),
                     POOL_ARRAY(memory, uint16_t, rows *width)};
    bool ok = job.decoded && job.narrowed && parallel_for(context, divide_up(rows, ROWS_PER_TASK), narrow_rows, &job);
    pool_free(&scratch);
    return ok ? job.narrowed : NULL;
}
