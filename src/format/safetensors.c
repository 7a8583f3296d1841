#include "format/safetensors.h"

#include "base/limited_json.h"
#include "base/size.h"

#include <ggml.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { LENGTH_BYTES = 8 };

static const struct {
    const char *name;
    unsigned bytes;
} TYPES[SAFETENSORS_OTHER] = {
    [SAFETENSORS_F32] = {"F32", 4},         [SAFETENSORS_F16] = {"F16", 2},
    [SAFETENSORS_BF16] = {"BF16", 2},       [SAFETENSORS_F64] = {"F64", 8},
    [SAFETENSORS_I8] = {"I8", 1},           [SAFETENSORS_I16] = {"I16", 2},
    [SAFETENSORS_I32] = {"I32", 4},         [SAFETENSORS_I64] = {"I64", 8},
    [SAFETENSORS_U8] = {"U8", 1},           [SAFETENSORS_U16] = {"U16", 2},
    [SAFETENSORS_U32] = {"U32", 4},         [SAFETENSORS_U64] = {"U64", 8},
    [SAFETENSORS_BOOL] = {"BOOL", 1},       [SAFETENSORS_F8_E4M3] = {"F8_E4M3", 1},
    [SAFETENSORS_F8_E5M2] = {"F8_E5M2", 1}, [SAFETENSORS_F8_E8M0] = {"F8_E8M0", 1},
};

static bool is_count(const json_t *value) {
    return json_is_integer(value) && json_integer_value(value) >= 0;
}

static bool parse_shape(const json_t *shape, safetensors_tensor *tensor) {
    if (!json_is_array(shape) || json_array_size(shape) > SAFETENSORS_MAX_DIMENSIONS)
        return false;
    tensor->dimensions = (int)json_array_size(shape);
    tensor->elements = 1;
    for (int i = 0; i < SAFETENSORS_MAX_DIMENSIONS; i++) {
        const json_t *extent = json_array_get(shape, i);
        tensor->shape[i] = extent ? json_integer_value(extent) : 1;
        if ((extent && !is_count(extent)) || !size_multiply(tensor->elements, tensor->shape[i], &tensor->elements))
            return false;
    }
    return true;
}

static bool parse_tensor(snug_context *context, const json_t *entry, mapped_file data, safetensors_tensor *tensor) {
    const json_t *offsets = json_object_get(entry, "data_offsets");
    const json_t *start = json_array_get(offsets, 0), *end = json_array_get(offsets, 1);
    tensor->type_name = json_string_value(json_object_get(entry, "dtype"));
    if (!tensor->type_name || !parse_shape(json_object_get(entry, "shape"), tensor) || !is_count(start) ||
        !is_count(end) || json_integer_value(start) > json_integer_value(end))
        return fail(context, "tensor %s lacks a valid dtype, shape or data_offsets", tensor->name);
    if ((uint64_t)json_integer_value(end) > data.size)
        return fail(context, "the file is truncated in tensor %s; download it again", tensor->name);
    tensor->data = data.bytes + json_integer_value(start);
    tensor->bytes = json_integer_value(end) - json_integer_value(start);
    while (tensor->type < SAFETENSORS_OTHER && strcmp(TYPES[tensor->type].name, tensor->type_name) != 0)
        tensor->type++;
    uint64_t bytes = 0;
    return tensor->type == SAFETENSORS_OTHER ||
           (size_multiply(tensor->elements, TYPES[tensor->type].bytes, &bytes) && bytes == tensor->bytes) ||
           fail(context, "the shape of tensor %s does not match its %" PRIu64 " bytes", tensor->name, tensor->bytes);
}

static int compare_names(const void *a, const void *b) {
    return strcmp(((const safetensors_tensor *)a)->name, ((const safetensors_tensor *)b)->name);
}

static int compare_places(const void *a, const void *b) {
    const safetensors_tensor *left = a, *right = b;
    if (left->data != right->data)
        return left->data < right->data ? -1 : 1;
    return (left->bytes > right->bytes) - (left->bytes < right->bytes);
}

/* Tensors that shared bytes would let a small file stand for a model of any size. */
static bool sort_tensors(snug_context *context, safetensors_file *file) {
    safetensors_tensor *tensors = file->tensors;
    qsort(tensors, file->tensor_count, sizeof *tensors, compare_places);
    for (size_t i = 1; i < file->tensor_count; i++)
        if (tensors[i - 1].data + tensors[i - 1].bytes > tensors[i].data)
            return fail(context, "tensors %s and %s overlap", tensors[i - 1].name, tensors[i].name);
    qsort(tensors, file->tensor_count, sizeof *tensors, compare_names);
    return true;
}

static bool starts_a_header(const uint8_t *bytes, uint64_t size) {
    return size > LENGTH_BYTES && memcmp(bytes + 4, "\0\0\0\0{", 5) == 0;
}

static bool parse(snug_context *context, safetensors_file *file) {
    const mapped_file *whole = &file->mapped;
    if (!starts_a_header(whole->bytes, whole->size)) {
        bool is_pointer = whole->size < 1024 && whole->size && memmem(whole->bytes, whole->size, "git-lfs", 7);
        return fail(context,
                    is_pointer ? "a Git LFS pointer, without the weights; run git lfs pull" : "not a safetensors file");
    }
    uint64_t length = 0;
    memcpy(&length, whole->bytes, LENGTH_BYTES);
    if (length > SAFETENSORS_MAX_HEADER_BYTES)
        return fail(context, "the header is past the limit of %d MiB", SAFETENSORS_MAX_HEADER_BYTES >> 20);
    if (length > whole->size - LENGTH_BYTES)
        return fail(context, "the file is truncated in its header; download it again");
    file->header =
        limited_json_parse(context, (const char *)whole->bytes + LENGTH_BYTES, length, JSON_REJECT_DUPLICATES);
    if (!file->header)
        return false;
    if (json_object_size(file->header) > SAFETENSORS_MAX_TENSORS)
        return fail(context, "past the limit of %d tensors", SAFETENSORS_MAX_TENSORS);
    file->tensors = POOL_ARRAY(&file->memory, safetensors_tensor, json_object_size(file->header));
    if (!file->tensors)
        return false;
    mapped_file data = {whole->bytes + LENGTH_BYTES + length, whole->size - LENGTH_BYTES - length};
    const char *name;
    json_t *entry;
    json_object_foreach(file->header, name, entry) {
        if (strcmp(name, "__metadata__") == 0)
            continue;
        safetensors_tensor *tensor = &file->tensors[file->tensor_count++];
        tensor->name = name;
        if (!parse_tensor(context, entry, data, tensor))
            return false;
        /* A large model has 200,000 of these, and the tensor needs only the type's name. */
        json_object_set(file->header, name, json_object_get(entry, "dtype"));
    }
    return sort_tensors(context, file);
}

bool safetensors_open(snug_context *context, const char *path, safetensors_file *file) {
    *file = (safetensors_file){.memory = {.context = context}};
    file->path = pool_string(&file->memory, path, strlen(path));
    return file->path && file_map(context, path, &file->mapped) &&
           (parse(context, file) || fail_within(context, "%s", path));
}

void safetensors_close(safetensors_file *file) {
    json_decref(file->header);
    file_unmap(&file->mapped);
    pool_free(&file->memory);
    *file = (safetensors_file){0};
}

bool safetensors_has_magic(const char *path) {
    uint8_t start[LENGTH_BYTES + 1];
    return starts_a_header(start, file_peek(path, start, sizeof start));
}

const safetensors_tensor *safetensors_find(const safetensors_file *file, const char *name) {
    safetensors_tensor wanted = {.name = name};
    return bsearch(&wanted, file->tensors, file->tensor_count, sizeof wanted, compare_names);
}

const char *safetensors_metadata(const safetensors_file *file, const char *key) {
    return json_string_value(json_object_get(json_object_get(file->header, "__metadata__"), key));
}

int safetensors_ggml_type(const safetensors_tensor *tensor) {
    static const int IDS[] = {
        [SAFETENSORS_F32] = GGML_TYPE_F32, [SAFETENSORS_F16] = GGML_TYPE_F16, [SAFETENSORS_BF16] = GGML_TYPE_BF16};
    return tensor->type < COUNT_OF(IDS) ? IDS[tensor->type] : -1;
}

static float byte_value(safetensors_type type, int byte) {
    if (type == SAFETENSORS_F8_E8M0)
        return byte == 0xff ? NAN : ldexpf(1, byte - 127);
    /* The others are the start of an F16. E4M3 has one bit of exponent fewer, and no infinity. */
    if (type == SAFETENSORS_F8_E5M2)
        return ggml_fp16_to_fp32((ggml_fp16_t)(byte << 8));
    return (byte & 0x7f) == 0x7f ? NAN
                                 : 256 * ggml_fp16_to_fp32((ggml_fp16_t)((byte & 0x80) << 8 | (byte & 0x7f) << 7));
}

void safetensors_byte_values(safetensors_type type, float *values) {
    for (int byte = 0; byte < 256; byte++)
        values[byte] = byte_value(type, byte);
}

/* With sizes that the compiler knows, since a call for each element would take most of the time. */
static void gather(void *out, const uint8_t *in, uint64_t size, uint64_t spacing, int64_t count) {
    if (spacing == 1)
        memcpy(out, in, count * size);
    else if (size == 2)
        for (int64_t i = 0; i < count; i++)
            memcpy((char *)out + 2 * i, in + 2 * i * spacing, 2);
    else
        for (int64_t i = 0; i < count; i++)
            memcpy((char *)out + size * i, in + size * i * spacing, size);
}

bool safetensors_read_spaced(snug_context *context, const safetensors_tensor *tensor, uint64_t first, uint64_t spacing,
                             uint64_t count, float *values) {
    if (tensor->type > SAFETENSORS_F8_E8M0)
        return fail(context, "tensor %s is %s, not F32, F16, BF16, F64 or FP8", tensor->name, tensor->type_name);
    if (first > tensor->elements || count > (tensor->elements - first + spacing - 1) / spacing)
        return fail(context, "tensor %s has only %" PRIu64 " elements", tensor->name, tensor->elements);
    enum { STEP = 1024 };
    union {
        uint8_t f8[STEP];
        ggml_fp16_t f16[STEP];
        ggml_bf16_t bf16[STEP];
        double f64[STEP];
    } aligned;
    uint64_t size = TYPES[tensor->type].bytes;
    for (uint64_t done = 0; done < count; done += STEP) {
        int64_t step = (int64_t)MIN(STEP, count - done);
        float *out = values + done;
        gather(tensor->type == SAFETENSORS_F32 ? (void *)out : &aligned, tensor->data + (first + done * spacing) * size,
               size, spacing, step);
        if (tensor->type == SAFETENSORS_F16)
            ggml_fp16_to_fp32_row(aligned.f16, out, step);
        if (tensor->type == SAFETENSORS_BF16)
            ggml_bf16_to_fp32_row(aligned.bf16, out, step);
        for (int64_t i = 0; tensor->type >= SAFETENSORS_F64 && i < step; i++)
            out[i] = size == 1 ? byte_value(tensor->type, aligned.f8[i]) : (float)aligned.f64[i];
    }
    return true;
}

bool safetensors_read_floats(snug_context *context, const safetensors_tensor *tensor, uint64_t first, uint64_t count,
                             float *values) {
    return safetensors_read_spaced(context, tensor, first, 1, count, values);
}
