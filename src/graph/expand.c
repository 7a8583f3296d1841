#include "graph/expand.h"

#include "base/parallel.h"
#include "base/size.h"
#include "kernel/rows.h"

enum { ROWS_PER_TASK = 32, STRIP_BYTES = 16 << 20 };

typedef struct {
    snug_context *context;
    const model_tensor *tensor;
    int64_t first, count;
    float *decoded; /* a task's worth for each worker */
    uint16_t *narrowed;
} narrowing;

static bool narrow_rows(void *user, int64_t index, int worker) {
    const narrowing *job = user;
    int64_t width = job->tensor->shape[0], first = index * ROWS_PER_TASK;
    int64_t count = MIN(ROWS_PER_TASK, job->count - first);
    float *decoded = job->decoded + worker * width * ROWS_PER_TASK;
    if (!model_read_rows(job->context, job->tensor, job->first + first, count, decoded))
        return false;
    KERNELS(row_kernels, job->context->cpu)->to_bf16(job->narrowed + first * width, decoded, count * width);
    return true;
}

bool expand_rows(snug_context *context, const model_tensor *tensor, int64_t first, int64_t count, bool as_bf16,
                 void *out) {
    if (!as_bf16)
        return model_read_rows(context, tensor, first, count, out);
    pool scratch = {.context = context};
    narrowing job = {context,
                     tensor,
                     first,
                     count,
                     POOL_ARRAY(&scratch, float, parallel_workers(context) * tensor->shape[0] * ROWS_PER_TASK),
                     out};
    bool ok = job.decoded && parallel_for(context, divide_up(count, ROWS_PER_TASK), narrow_rows, &job);
    pool_free(&scratch);
    return ok;
}

const void *expand_tensor(pool *memory, const model_tensor *tensor, bool as_bf16, bool releases_pages) {
    int64_t rows = model_tensor_rows(tensor);
    uint64_t stored_row = tensor->bytes / rows, row = tensor->shape[0] * (as_bf16 ? sizeof(uint16_t) : sizeof(float));
    int64_t step = round_up(divide_up(STRIP_BYTES, (int64_t)stored_row), ROWS_PER_TASK);
    char *values = pool_alloc(memory, rows, row);
    for (int64_t first = 0; values && first < rows; first += step) {
        int64_t count = MIN(step, rows - first);
        if (!expand_rows(memory->context, tensor, first, count, as_bf16, values + first * row))
            return NULL;
        /* From the start, since a page fault maps its neighbours on both sides. */
        if (releases_pages)
            file_release_pages(tensor->data, (first + count) * stored_row);
    }
    return values;
}
