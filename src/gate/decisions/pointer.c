/* A pointer head: two linear maps of final hidden states, whose products score the options. */
#include "gate/decisions/decision.h"

#include "base/limited_json.h"
#include "format/safetensors.h"

#include <math.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

static const double KEV_SCALE = 1.0 / 16, KEV_TEMPERATURE = 2.40605;

enum { QUERY, KEY };
enum { WEIGHT, BIAS };

/* Names such as "q.weight" or "head.key.bias". */
static const safetensors_tensor *find_part(const safetensors_file *file, int map, int part) {
    static const char *const MAPS[2][4] = {{"q", "query", "q_proj", "wq"}, {"k", "key", "k_proj", "wk"}};
    for (size_t i = 0; i < file->tensor_count; i++) {
        for (size_t spelling = 0; spelling < COUNT_OF(MAPS[0]); spelling++) {
            char ending[32];
            size_t wanted =
                snprintf(ending, sizeof ending, "%s.%s", MAPS[map][spelling], part == BIAS ? "bias" : "weight");
            const char *name = file->tensors[i].name;
            size_t length = strlen(name), start = length - MIN(length, wanted);
            if (strcasecmp(name + start, ending) == 0 && (start == 0 || name[start - 1] == '.'))
                return &file->tensors[i];
        }
    }
    return NULL;
}

/* A missing bias is zero. */
static const float *read_part(pool *memory, const safetensors_tensor *tensor, int64_t rows, int64_t columns) {
    uint64_t count = rows * columns;
    if (tensor && (tensor->shape[0] != rows || tensor->elements != count))
        return fail_null(memory->context, "%s should be %lld × %lld", tensor->name, (long long)rows,
                         (long long)columns);
    float *values = POOL_ARRAY(memory, float, count);
    if (!values || !tensor)
        return values;
    if (!safetensors_read_floats(memory->context, tensor, 0, count, values))
        return NULL;
    for (uint64_t i = 0; i < count; i++)
        if (!isfinite(values[i]))
            return fail_null_as(memory->context, ERROR_NOT_FINITE, "%s holds a value that is not finite", tensor->name);
    return values;
}

static bool read_setting(snug_context *context, const safetensors_file *file, const char *key, double *value) {
    const char *written = safetensors_metadata(file, key);
    if (!written)
        return true;
    json_t *number = limited_json_load_string(written, JSON_DECODE_ANY, NULL);
    *value = json_number_value(number);
    json_decref(number);
    return *value > 0 || fail(context, "its metadata's `%s` must be a number above 0", key);
}

static bool read_head(pool *memory, const safetensors_file *file, pointer_head *head) {
    const safetensors_tensor *query = find_part(file, QUERY, WEIGHT), *query_bias = find_part(file, QUERY, BIAS);
    const safetensors_tensor *key = find_part(file, KEY, WEIGHT), *key_bias = find_part(file, KEY, BIAS);
    /* Any other tensor, such as a norm, would belong to a head that works differently. */
    if (!query || !key || query->dimensions != 2 || !query->elements ||
        file->tensor_count != (size_t)2 + (query_bias != NULL) + (key_bias != NULL))
        return fail(memory->context, "it must hold the matrices q.weight and k.weight, their biases, and nothing else");
    *head = (pointer_head){query->shape[1], query->shape[0], .scale = KEV_SCALE, .temperature = KEV_TEMPERATURE};
    return (head->query = read_part(memory, query, head->size, head->width)) &&
           (head->key = read_part(memory, key, head->size, head->width)) &&
           (head->query_bias = read_part(memory, query_bias, head->size, 1)) &&
           (head->key_bias = read_part(memory, key_bias, head->size, 1)) &&
           read_setting(memory->context, file, "scale", &head->scale) &&
           read_setting(memory->context, file, "temperature", &head->temperature);
}

bool pointer_head_load(pool *memory, const char *path, double temperature, pointer_head *out) {
    safetensors_file file;
    bool ok = safetensors_open(memory->context, path, &file) &&
              (read_head(memory, &file, out) || fail_within(memory->context, "pointer head %s", path));
    safetensors_close(&file);
    if (ok && temperature > 0)
        out->temperature = temperature;
    return ok;
}

static double project(const float *weights, float bias, const float *hidden, int64_t width) {
    double sum = bias;
    for (int64_t i = 0; i < width; i++)
        sum += (double)weights[i] * hidden[i];
    return sum;
}

void pointer_head_logits(const pointer_head *head, const float *marked, int64_t options, double *logits) {
    int64_t width = head->width;
    memset(logits, 0, options * sizeof *logits);
    for (int64_t i = 0; i < head->size; i++) {
        double query = project(head->query + i * width, head->query_bias[i], marked + options * width, width);
        for (int64_t option = 0; option < options; option++)
            logits[option] += project(head->key + i * width, head->key_bias[i], marked + option * width, width) *
                              query * head->scale / head->temperature;
    }
}
