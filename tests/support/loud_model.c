#include "loud_model.h"

#include "base/random.h"
#include "format/model_file.h"

#include <math.h>
#include <string.h>

enum { BLOCK = 32 };

/* In `bytes`, a copy of the model's file. */
static float *last_matrix(const model_file *model, uint8_t *bytes, const model_tensor *tensor) {
    assert_int_equal(tensor->type.id, GGML_TYPE_F32);
    float *values = (float *)(bytes + (tensor->data - model->parts[0].bytes));
    return values + (tensor->shape[2] - 1) * tensor->shape[1] * tensor->shape[0];
}

static const model_tensor *projection(fixture *test, const model_file *model, const char *kind) {
    const model_tensor *dense = model_find_tensor(model, pool_format(&test->memory, "blk.0.%s.weight", kind));
    return dense ? dense : model_find_tensor(model, pool_format(&test->memory, "blk.0.%s_exps.weight", kind));
}

void loud_model_write(fixture *test, const char *path, tiny_model_options options, loudness gain) {
    tiny_model_write(test, path, options);
    model_file model;
    assert_ok(test, model_open(test->context, path, MODEL_WITH_DATA, &model));
    size_t size = model.parts[0].size;
    uint8_t *bytes = pool_copy(&test->memory, model.parts[0].bytes, size);
    const model_tensor *narrowing = projection(test, &model, "ffn_down");
    int64_t width = narrowing->shape[1], inner = narrowing->shape[0];
    float *gate = last_matrix(&model, bytes, projection(test, &model, "ffn_gate"));
    float *up = last_matrix(&model, bytes, projection(test, &model, "ffn_up"));
    float *down = last_matrix(&model, bytes, narrowing);
    model_close(&model);

    for (int64_t i = 0; i < BLOCK * width; i++)
        up[i] = gate[i] = i < width ? (float)gain * gate[i] : gate[i % width];
    uint64_t state = options.seed;
    for (int64_t start = 0; start < width * inner; start += BLOCK) {
        float centre = (random_next(&state) & 1 ? 1.F : -1.F) / sqrtf((float)inner);
        for (int64_t i = start; i < start + BLOCK; i++)
            down[i] = start % inner == 0 ? 0 : centre + down[i] / 2;
    }
    write_bytes(path, bytes, size);
}
