#include "edited_model.h"

#include "format/model_file.h"

void scale_weights(fixture *test, const char *path, const char *tensor, int64_t first, int64_t end, float factor) {
    model_file model;
    assert_ok(test, model_open(test->context, path, MODEL_WITH_DATA, &model));
    size_t size = model.parts[0].size;
    uint8_t *bytes = pool_copy(&test->memory, model.parts[0].bytes, size);
    const model_tensor *found = model_find_tensor(&model, tensor);
    assert_true(bytes && found && found->type.id == GGML_TYPE_F32);
    float *weights = (float *)(bytes + (found->data - model.parts[0].bytes));
    for (int64_t i = first; i < MIN(end, (int64_t)model_tensor_weights(found)); i++)
        weights[i] *= factor;
    model_close(&model);
    write_bytes(path, bytes, size);
}
