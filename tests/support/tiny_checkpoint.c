#include "support/tiny_checkpoint.h"

#include "base/random.h"
#include "base/text.h"
#include "engine/logits.h"

#include <stdlib.h>
#include <string.h>

static json_t *keep(fixture *test, json_t *value) {
    assert_non_null(value);
    json_array_append_new(test->kept, value);
    return value;
}

json_t *expected_json(fixture *test, const char *name) {
    return keep(test,
                json_load_file(pool_format(&test->memory, SOURCE_FOLDER "/tests/convert/expected/%s", name), 0, NULL));
}

json_t *tiny_checkpoint_case(fixture *test, const char *name) {
    static const char *const FILES[] = {"logits.json", "families.json"};
    for (size_t file = 0; file < COUNT_OF(FILES); file++) {
        json_t *cases = json_object_get(expected_json(test, FILES[file]), "cases");
        for (size_t i = 0; i < json_array_size(cases); i++)
            if (strcmp(json_string_value(json_object_get(json_array_get(cases, i), "name")), name) == 0)
                return json_array_get(cases, i);
    }
    fail_msg("there is no case %s", name);
    return NULL;
}

void write_safetensors(const char *path, const char *header, const void *data, size_t size) {
    text out = {0};
    text_add(&out, &(uint64_t){strlen(header)}, sizeof(uint64_t));
    text_add(&out, header, strlen(header));
    text_add(&out, data, size);
    write_bytes(path, out.bytes, out.length);
    text_free(&out);
}

/* The twin of seeded() in make_expected.py. */
static void add_values(text *data, const char *name, const json_t *shape, const char *dtype) {
    uint64_t state = 0, count = 1;
    for (const char *at = name; *at; at++)
        state = state * 131 + (unsigned char)*at;
    for (size_t axis = 0; axis < json_array_size(shape); axis++)
        count *= json_integer_value(json_array_get(shape, axis));
    for (uint64_t i = 0; i < count; i++) {
        uint64_t bits = random_next(&state);
        bool is_gain = strstr(name, "norm") || strstr(name, "scal");
        float value = (float)(bits >> 58) / 64 - 0.5F + (is_gain ? 1.0F : 0.0F);
        /* Exponents near that of 1, and no NaN. */
        uint8_t byte = (uint8_t)(is_gain ? 120 + (bits >> 61) : bits >> 56 & (*dtype == 'U' ? 0xff : 0xbf));
        uint16_t half = strcmp(dtype, "F16") == 0 ? ggml_fp32_to_fp16(value) : ggml_fp32_to_bf16(value).bits;
        if (dtype[1] == '8')
            text_add(data, &byte, 1);
        else if (strcmp(dtype, "F32") == 0)
            text_add(data, &value, sizeof value);
        else
            text_add(data, &half, sizeof half);
    }
}

/* Each digit between brackets gives a name. */
static void add_shapes(fixture *test, json_t *shapes, const char *name, json_t *shape) {
    const char *open = strchr(name, '['), *close = strchr(name, ']');
    if (!open)
        json_object_set(shapes, name, shape);
    for (const char *digit = open; open && ++digit < close;)
        add_shapes(test, shapes, pool_format(&test->memory, "%.*s%c%s", (int)(open - name), name, *digit, close + 1),
                   shape);
}

/* Without brackets, layer 0 stands for layer 1 too. */
static json_t *all_shapes(fixture *test, const json_t *chosen) {
    static const char first[] = "model.layers.0.";
    json_t *shapes = keep(test, json_object()), *shape;
    const char *name;
    json_object_foreach(json_object_get(chosen, "tensors"), name, shape) {
        add_shapes(test, shapes, name, shape);
        if (strncmp(name, first, strlen(first)) == 0)
            json_object_set(shapes, pool_format(&test->memory, "model.layers.1.%s", name + strlen(first)), shape);
    }
    return shapes;
}

static void save_json(fixture *test, const char *folder, const char *name, const json_t *value) {
    assert_int_equal(json_dump_file(value, pool_format(&test->memory, "%s/%s", folder, name), 0), 0);
}

static const char *dtype_of(const json_t *chosen, const char *name) {
    const char *ending;
    const json_t *dtype;
    json_object_foreach(json_object_get(chosen, "dtypes"), ending, dtype) {
        if (string_ends_with(name, ending))
            return json_string_value(dtype);
    }
    return json_string_value(json_object_get(chosen, "dtype"));
}

static void write_weights(fixture *test, const json_t *chosen, const char *folder, const char *single, int shards) {
    json_t *shapes = all_shapes(test, chosen), *weight_map = keep(test, json_object());
    assert_ok(test, folder_create(test->context, folder));
    for (int shard = 0; shard < shards; shard++) {
        const char *file =
            shards == 1 ? single : pool_format(&test->memory, "model-%05d-of-%05d.safetensors", shard + 1, shards);
        json_t *header = keep(test, json_object()), *shape;
        text data = {0};
        int turn = 0;
        const char *name;
        json_object_foreach(shapes, name, shape) {
            if (turn++ % shards != shard)
                continue;
            json_int_t start = (json_int_t)data.length;
            const char *twin = json_string_value(json_object_get(json_object_get(chosen, "copies"), name));
            const char *dtype = dtype_of(chosen, name);
            add_values(&data, twin ? twin : name, shape, dtype);
            json_object_set_new(header, name,
                                json_pack("{s:s, s:O, s:[I, I]}", "dtype", dtype, "shape", shape, "data_offsets", start,
                                          (json_int_t)data.length));
            json_object_set_new(weight_map, name, json_string(file));
        }
        char *dumped = json_dumps(header, 0);
        write_safetensors(pool_format(&test->memory, "%s/%s", folder, file), dumped, data.bytes, data.length);
        free(dumped);
        text_free(&data);
    }
    if (shards > 1)
        save_json(test, folder, "model.safetensors.index.json",
                  keep(test, json_pack("{s:O}", "weight_map", weight_map)));
}

void tiny_adapter_write(fixture *test, const json_t *chosen, const char *folder) {
    const json_t *adapter = json_object_get(chosen, "adapter");
    write_weights(test, adapter, folder, "adapter_model.safetensors", 1);
    save_json(test, folder, "adapter_config.json", json_object_get(adapter, "config"));
}

void tiny_checkpoint_write(fixture *test, const json_t *chosen, const char *folder, int shards) {
    write_weights(test, chosen, folder, "model.safetensors", shards);
    save_json(test, folder, "config.json", json_object_get(chosen, "config"));
    save_json(test, folder, "tokenizer.json", expected_json(test, "tokenizer.json"));
}

void change_json(fixture *test, const char *path, const char *change) {
    char *quoted = pool_format(&test->memory, "%s", change);
    for (char *at = quoted; (at = strchr(at, '\''));)
        *at = '"';
    json_t *object = keep(test, file_exists(path) ? json_load_file(path, 0, NULL) : json_object());
    assert_int_equal(json_object_update_recursive(object, keep(test, json_loads(quoted, 0, NULL))), 0);
    assert_int_equal(json_dump_file(object, path, 0), 0);
}

static int64_t integer_at(const json_t *array, size_t index) {
    return json_integer_value(json_array_get(array, index));
}

double logit_distance(fixture *test, const char *path, const json_t *where, const json_t *expected) {
    const json_t *row = json_object_get(where, "row"), *ids = json_object_get(where, "ids");
    const json_t *positions = json_object_get(where, "positions");
    model_file model;
    assert_ok(test, model_open(test->context, path, MODEL_WITH_DATA, &model));
    int64_t length = (int64_t)json_array_size(row), size = model_find_tensor(&model, "token_embd.weight")->shape[1];
    int32_t *tokens = POOL_ARRAY(&test->memory, int32_t, length);
    float *logits = POOL_ARRAY(&test->memory, float, length *size);
    for (int64_t i = 0; i < length; i++)
        tokens[i] = (int32_t)integer_at(row, i);
    assert_ok(test, engine_row_logits(test->context, &model, (token_row){tokens, length}, size, logits));
    model_close(&model);
    assert_true(json_array_size(positions) > 0 && json_array_size(ids) > 0);
    double largest = 0;
    for (size_t p = 0; p < json_array_size(positions); p++) {
        for (size_t i = 0; i < json_array_size(ids); i++) {
            double wanted = json_number_value(json_array_get(json_array_get(expected, p), i));
            double distance = fabs(logits[integer_at(positions, p) * size + integer_at(ids, i)] - wanted);
            largest = isnan(distance) ? INFINITY : MAX(largest, distance);
        }
    }
    return largest;
}

void assert_tokens(fixture *test, const char *path, const char *string, const json_t *expected) {
    write_string("probe.txt", string);
    outcome ran = run_ok(test, "llama-tokenize -m '%s' -f probe.txt --ids --no-escape --log-disable", path);
    if (!json_equal(printed_json(test, ran), expected))
        fail_msg("%s gives other tokens than transformers: %s", path, ran.out);
}
