/* Questions about an open GGUF: its keys, its tensors and their values. */
#include "format/model_file.h"

#include "base/parallel.h"
#include "base/size.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

const model_entry *model_find_entry(const model_file *model, const char *key) {
    for (size_t i = 0; i < model->entry_count; i++)
        if (strcmp(model->entries[i].key, key) == 0)
            return &model->entries[i];
    return NULL;
}

const model_entry *model_architecture_entry(const model_file *model, const char *suffix) {
    const model_entry *architecture = model_find_entry(model, "general.architecture");
    if (!architecture || architecture->type != GGUF_TYPE_STRING || !architecture->count)
        return NULL;
    const uint8_t *cursor = architecture->elements;
    uint64_t length = 0;
    const char *name = model_next_string(&cursor, &length);
    char key[256];
    snprintf(key, sizeof key, "%.*s.%s", (int)MIN(length, 128), name, suffix);
    return model_find_entry(model, key);
}

static int compare_to_name(const void *name, const void *tensor) {
    return strcmp(name, (*(const model_tensor *const *)tensor)->name);
}

const model_tensor *model_find_tensor(const model_file *model, const char *name) {
    const model_tensor **found =
        bsearch(name, model->by_name, model->tensor_count, sizeof(const model_tensor *), compare_to_name);
    return found ? *found : NULL;
}

double model_entry_number(const model_entry *entry, uint64_t index, double absent) {
    if (!entry || entry->type == GGUF_TYPE_STRING || index >= entry->count)
        return absent;
    union {
        uint64_t u64;
        int64_t i64;
        int32_t i32;
        int16_t i16;
        int8_t i8;
        float f32;
        double f64;
    } value = {0};
    uint64_t size = entry->element_bytes / entry->count;
    memcpy(&value, entry->elements + index * size, size);
    switch (entry->type) {
    case GGUF_TYPE_INT8:
        return value.i8;
    case GGUF_TYPE_INT16:
        return value.i16;
    case GGUF_TYPE_INT32:
        return value.i32;
    case GGUF_TYPE_INT64:
        return (double)value.i64;
    case GGUF_TYPE_FLOAT32:
        return value.f32;
    case GGUF_TYPE_FLOAT64:
        return value.f64;
    default:
        return (double)value.u64;
    }
}

int64_t model_integer(const model_file *model, const char *key, int64_t absent) {
    double value = model_entry_number(model_find_entry(model, key), 0, NAN);
    return fabs(value) < 0x1p62 ? (int64_t)value : absent;
}

const char *model_next_string(const uint8_t **cursor, uint64_t *length) {
    memcpy(length, *cursor, sizeof *length);
    const char *string = (const char *)*cursor + sizeof *length;
    *cursor += sizeof *length + *length;
    return string;
}

const char *model_string(const model_file *model, const char *key, pool *memory) {
    const model_entry *entry = model_find_entry(model, key);
    if (!entry || entry->type != GGUF_TYPE_STRING || entry->is_array)
        return NULL;
    const uint8_t *cursor = entry->elements;
    uint64_t length = 0;
    const char *string = model_next_string(&cursor, &length);
    return pool_string(memory, string, length);
}

tensor_type commonest_type(const model_tensor *tensors, size_t count) {
    uint64_t weights[TENSOR_TYPE_ID_LIMIT] = {0};
    int commonest = GGML_TYPE_F32;
    for (size_t i = 0; i < count; i++) {
        int id = tensors[i].type.id;
        weights[id] += model_tensor_weights(&tensors[i]);
        commonest = weights[id] > weights[commonest] ? id : commonest;
    }
    return tensor_type_of(commonest);
}

int64_t model_tensor_rows(const model_tensor *tensor) {
    return tensor->shape[1] * tensor->shape[2] * tensor->shape[3];
}

int64_t model_tensor_weights(const model_tensor *tensor) {
    return tensor->shape[0] * model_tensor_rows(tensor);
}

uint64_t model_tensor_bytes_as(const model_tensor *tensor, const tensor_type *type) {
    return tensor_type_row_bytes(type, tensor->shape[0]) * model_tensor_rows(tensor);
}

uint64_t model_parameters(const model_file *model) {
    uint64_t total = 0;
    for (size_t i = 0; i < model->tensor_count; i++)
        total += model_tensor_weights(&model->tensors[i]);
    return total;
}

uint64_t model_largest_tensor_bytes(const model_file *model) {
    uint64_t largest = 0;
    for (size_t i = 0; i < model->tensor_count; i++)
        largest = MAX(largest, model->tensors[i].bytes);
    return largest;
}

tensor_role model_tensor_role(const char *name) {
    tensor_role role = {.layer = -1};
    size_t digits = strncmp(name, "blk.", 4) == 0 ? strspn(name + 4, "0123456789") : 0;
    if (digits > 0 && digits < 7 && name[4 + digits] == '.') {
        role.layer = (int)strtol(name + 4, NULL, 10);
        name += 5 + digits;
    }
    const char *dot = strrchr(name, '.');
    size_t length = dot && strcmp(dot, ".weight") == 0 ? (size_t)(dot - name) : strlen(name);
    snprintf(role.kind, sizeof role.kind, "%.*s", (int)length, name);
    return role;
}

enum { ROWS_PER_TASK = 128 };

typedef struct {
    snug_context *context;
    const model_tensor *tensor;
    int64_t first, count;
    float *values;
} row_read;

static bool read_some_rows(void *user, int64_t index, int worker) {
    (void)worker;
    const row_read *job = user;
    const model_tensor *tensor = job->tensor;
    int64_t start = index * ROWS_PER_TASK, end = MIN(start + ROWS_PER_TASK, job->count), columns = tensor->shape[0];
    for (int64_t row = start; row < end; row++)
        tensor_type_decode_row(&tensor->type, tensor->data, job->first + row, job->values + row * columns, columns);
    return tensor_type_all_finite(GGML_TYPE_F32, job->values + start * columns, (end - start) * columns) ||
           fail_as(job->context, ERROR_NOT_FINITE, "tensor %s holds a NaN or an infinity; the model is damaged",
                   tensor->name);
}

bool model_read_rows(snug_context *context, const model_tensor *tensor, int64_t first, int64_t count, float *values) {
    if (!tensor_type_is_decodable(tensor->type.id))
        return fail(context, "tensor %s is of type %s, which holds no weights", tensor->name, tensor->type.name);
    if (!tensor_type_fits(&tensor->type, tensor->shape))
        return fail(context, "tensor %s is of type %s, which needs its rows in groups of %d; the model is damaged",
                    tensor->name, tensor->type.name, tensor->type.row_group);
    row_read job = {context, tensor, first, count, values};
    return parallel_for(context, divide_up(count, ROWS_PER_TASK), read_some_rows, &job);
}
