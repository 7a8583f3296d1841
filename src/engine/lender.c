#include "engine/lender.h"

#include "base/parallel.h"
#include "base/size.h"

#include <stdlib.h>

static const model_tensor *weight_behind(lender *self, const struct ggml_tensor *source) {
    const struct ggml_tensor *root = source && source->view_src ? source->view_src : source;
    if (!root || !root->buffer || ggml_backend_buffer_get_usage(root->buffer) != GGML_BACKEND_BUFFER_USAGE_WEIGHTS)
        return NULL;
    const model_tensor *weight = model_find_tensor(self->model, root->name);
    if (weight && ggml_nelements(root) <= model_tensor_weights(weight))
        return weight;
    self->failed = true;
    return fail_null(self->context, "llama.cpp uses a weight %s that the file lacks, or has too few rows of",
                     root->name);
}

/* Like BLAS, it leaves stacks of experts alone. */
static void expand_matrix(lender *self, struct ggml_tensor *matrix, const model_tensor *weight) {
    if (matrix->type == GGML_TYPE_F32 || !tensor_type_is_decodable(matrix->type) || matrix->view_offs ||
        !ggml_is_contiguous(matrix) || ggml_nelements(matrix) % weight->shape[0])
        return;
    self->expanded = malloc(ggml_nelements(matrix) * sizeof(float));
    self->stored = *matrix;
    if (!(self->expanded || fail_out_of_memory(self->context)) ||
        !model_read_rows(self->context, weight, 0, ggml_nelements(matrix) / weight->shape[0], self->expanded)) {
        self->failed = true;
        return;
    }
    matrix->type = GGML_TYPE_F32;
    matrix->data = self->expanded;
    for (int axis = 0; axis < GGML_MAX_DIMS; axis++)
        matrix->nb[axis] = axis ? matrix->nb[axis - 1] * matrix->ne[axis - 1] : sizeof(float);
}

enum { RECODED_AT_ONCE = 64 };

typedef struct {
    snug_context *context;
    const model_tensor *weight;
    int64_t rows;
    char *blocks;
} recoding;

static bool recode_rows(void *user, int64_t index, int worker) {
    (void)worker;
    const recoding *job = user;
    pool memory = {.context = job->context};
    int64_t columns = job->weight->shape[0], first = index * RECODED_AT_ONCE;
    int64_t count = MIN(RECODED_AT_ONCE, job->rows - first);
    float *values = POOL_ARRAY(&memory, float, count *columns);
    bool ok = values && model_read_rows(job->context, job->weight, first, count, values);
    if (ok)
        ggml_quantize_chunk(STAND_IN_TYPE, values, job->blocks + first * ggml_row_size(STAND_IN_TYPE, columns), 0,
                            count, columns, NULL);
    pool_free(&memory);
    return ok;
}

/* libllama has no kernels for ik_llama.cpp's types. After a failure it reads the stand-in's zeros. */
static void recode_matrix(lender *self, struct ggml_tensor *matrix, const model_tensor *weight) {
    const struct ggml_tensor *root = matrix->view_src ? matrix->view_src : matrix;
    recoding job = {self->context, weight, ggml_nelements(root) / weight->shape[0], malloc(ggml_nbytes(root))};
    self->expanded = job.blocks;
    self->stored = *matrix;
    if ((job.blocks || fail_out_of_memory(self->context)) &&
        parallel_for(self->context, divide_up(job.rows, RECODED_AT_ONCE), recode_rows, &job))
        matrix->data = job.blocks + matrix->view_offs;
    else
        self->failed = true;
}

static void restore_matrix(lender *self, struct ggml_tensor *matrix) {
    *matrix = self->stored;
    free(self->expanded);
    self->expanded = NULL;
}

/* Asked before a node is computed; if the answer is yes, told again after. */
bool lend_weights(struct ggml_tensor *node, bool asking, void *user) {
    lender *self = user;
    if (self->expanded)
        restore_matrix(self, node->src[0]);
    bool reads_weights = false;
    for (int i = 0; i < GGML_MAX_SRC; i++) {
        const model_tensor *weight = weight_behind(self, node->src[i]);
        if (weight && asking && weight->type.standard)
            node->src[i]->data = (void *)(weight->data + node->src[i]->view_offs);
        else if (weight && !asking)
            file_release_pages(weight->data, weight->bytes);
        reads_weights |= weight != NULL;
    }
    const model_tensor *matrix = asking ? weight_behind(self, node->src[0]) : NULL;
    if (matrix && self->as_floats && node->op == GGML_OP_MUL_MAT)
        expand_matrix(self, node->src[0], matrix);
    if (matrix && !matrix->type.standard && !self->expanded && !node->view_src)
        recode_matrix(self, node->src[0], matrix);
    return asking ? reads_weights : context_running(self->context);
}
