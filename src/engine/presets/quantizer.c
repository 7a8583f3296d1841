/* No call returns a preset's types, but a dry run logs them. It reads only the model's header. */
#include "engine/quantizer.h"

#include "engine/backend.h"
#include "engine/screening.h"

#include <stdio.h>
#include <string.h>

typedef struct {
    const model_file *model;
    struct llama_model_quantize_params parameters;
    uint32_t status;
    quantized_tensor *tensors;
    size_t count;
    bool is_garbled;
    char refusal[256];
} dry_run;

/* "[   3/ 272] blk.0.attn_k.weight     - [   576,    192,      1,      1], type =   bf16, " */
static void hear_tensor(dry_run *self, const char *start, const char *end) {
    char name[GGML_MAX_NAME];
    while (end > start && end[-1] == ' ')
        end--;
    snprintf(name, sizeof name, "%.*s", (int)(end - start), start);
    const model_tensor *source = model_find_tensor(self->model, name);
    if (source && self->count < self->model->tensor_count)
        self->tensors[self->count++] = (quantized_tensor){source, source->type.id};
    else
        self->is_garbled = true;
}

/* "size =     0.21 MiB ->     0.07 MiB (q5_0)", for a tensor whose type changes. */
static void hear_type(dry_run *self, const char *name) {
    size_t length = strcspn(name, ")");
    for (int type = 0; type < GGML_TYPE_COUNT; type++) {
        const char *known = ggml_type_name(type);
        if (self->count && known && strlen(known) == length && strncmp(known, name, length) == 0) {
            self->tensors[self->count - 1].type = type;
            return;
        }
    }
    self->is_garbled = true;
}

static void hear(void *user, const char *message) {
    static const char REFUSAL[] = "failed to quantize: ";
    dry_run *self = user;
    const char *name = strstr(message, "] "), *shape = name ? strstr(name, " - [") : NULL;
    const char *type = strchr(message, '('), *refusal = strstr(message, REFUSAL);
    if (*message == '[' && shape)
        hear_tensor(self, name + 2, shape);
    else if (strncmp(message, "size =", 6) == 0 && type)
        hear_type(self, type + 1);
    else if (refusal)
        snprintf(self->refusal, sizeof self->refusal, "%.*s", (int)strcspn(refusal + strlen(REFUSAL), "\n"),
                 refusal + strlen(REFUSAL));
}

static void run_dry(void *user) {
    dry_run *self = user;
    self->status = llama_model_quantize(self->model->paths[0], "", &self->parameters);
}

const quantized_tensor *engine_preset_types(pool *memory, const model_file *model, uint32_t file_type) {
    static const char WHAT[] = "llama.cpp cannot quantize the model";
    /* The types depend on whether there is a matrix, but not on what it holds. */
    static const struct llama_model_imatrix_data NO_ENTRIES[] = {{0}};
    snug_context *context = memory->context;
    dry_run self = {model, llama_model_quantize_default_params(),
                    .tensors = POOL_ARRAY(memory, quantized_tensor, model->tensor_count)};
    self.parameters.ftype = (enum llama_ftype)file_type;
    self.parameters.nthread = 1;
    self.parameters.dry_run = self.parameters.allow_requantize = true;
    self.parameters.imatrix = NO_ENTRIES;
    if (!self.tensors || !screen_model(context, model->paths[0]))
        return NULL;
    engine_listen(hear, &self);
    bool ok = engine_try(context, WHAT, run_dry, &self);
    engine_listen(NULL, NULL);
    ok = ok && (self.status == 0 || fail(context, "%s: %s", WHAT, self.refusal)) &&
         ((!self.is_garbled && self.count == model->tensor_count) ||
          fail(context, "the log of llama.cpp's quantizer does not give each tensor's type"));
    return ok ? self.tensors : NULL;
}

bool engine_needs_importance(int type) {
    return ggml_quantize_requires_imatrix(type);
}

typedef struct {
    int type;
    const float *values, *importance;
    int64_t rows, columns;
    void *bytes;
} row_job;

static void quantize(void *user) {
    const row_job *job = user;
    ggml_quantize_chunk(job->type, job->values, job->bytes, 0, job->rows, job->columns, job->importance);
}

bool engine_quantize_rows(snug_context *context, int type, const float *values, int64_t rows, int64_t columns,
                          const float *importance, void *bytes) {
    return engine_try(context, "llama.cpp cannot quantize a tensor", quantize,
                      &(row_job){type, values, importance, rows, columns, bytes});
}
