/* FP8 and MXFP4 checkpoints, against the formats' definitions. */
#include "format/safetensors.h"
#include "support/tiny_checkpoint.h"

#include <math.h>
#include <string.h>

typedef struct {
    safetensors_file stored;
    model_file model;
    const uint8_t *bytes;
    const safetensors_tensor *scales;
    float *converted;
} pair;

static void set_shape(json_t *chosen, const char *name, const char *shape) {
    json_object_set_new(json_object_get(chosen, "tensors"), name, json_loads(shape, 0, NULL));
}

static void write_case(fixture *test, json_t *chosen, const char *dtypes, const char *quantization) {
    json_object_set_new(chosen, "dtypes", json_loads(dtypes, 0, NULL));
    tiny_checkpoint_write(test, chosen, "model", 1);
    change_json(test, "model/config.json", pool_format(&test->memory, "{'quantization_config': %s}", quantization));
}

static pair convert(fixture *test, const char *values, const char *scales, const char *target, int type) {
    pair both;
    run_ok(test, "snug import model -o out.gguf --force");
    assert_ok(test, safetensors_open(test->context, "model/model.safetensors", &both.stored));
    assert_ok(test, model_open(test->context, "out.gguf", MODEL_WITH_DATA, &both.model));
    const model_tensor *tensor = model_find_tensor(&both.model, target);
    assert_int_equal(tensor->type.id, type);
    both.bytes = safetensors_find(&both.stored, values)->data;
    both.scales = safetensors_find(&both.stored, scales);
    both.converted = POOL_ARRAY(&test->memory, float, model_tensor_weights(tensor));
    assert_ok(test, model_read_rows(test->context, tensor, 0, model_tensor_rows(tensor), both.converted));
    return both;
}

static void close_pair(fixture *test, pair *both) {
    safetensors_close(&both->stored);
    model_close(&both->model);
    context_begin(test->context);
}

/* A sign, an exponent with the usual bias, and a fraction. */
static float small_float(int bits, int exponent_bits, int fraction_bits) {
    int exponent = bits >> fraction_bits & ((1 << exponent_bits) - 1), fraction = bits & ((1 << fraction_bits) - 1);
    float size = ldexpf((float)(fraction + (exponent ? 1 << fraction_bits : 0)),
                        MAX(exponent, 1) - ((1 << (exponent_bits - 1)) - 1) - fraction_bits);
    return bits >> (exponent_bits + fraction_bits) & 1 ? -size : size;
}

static void fp8_is_scaled_by_block_row_or_matrix(void **state) {
    static const struct {
        const char *dtype, *ending, *shape, *quantization;
        int exponent_bits, block_rows, block_columns, across;
    } cases[] = {
        {"F8_E4M3", "_scale_inv", "[4, 3, 2]", "{'quant_method': 'fp8', 'weight_block_size': [12, 24]}", 4, 12, 24, 2},
        {"F8_E4M3", "_scale", "[4, 32, 1]", "{'quant_method': 'compressed-tensors', 'format': 'float-quantized'}", 4, 1,
         48, 1},
        {"F8_E5M2", "_scale", "[4]", "{'quant_method': 'modelopt', 'quant_algo': 'FP8'}", 5, 32, 48, 1},
    };
    fixture *test = *state;
    const char *name = "model.layers.1.block_sparse_moe.output_linear.weight";
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        json_t *chosen = tiny_checkpoint_case(test, "granite-experts");
        const char *scales = pool_format(&test->memory, "%s%s", name, cases[i].ending);
        set_shape(chosen, scales, cases[i].shape);
        set_shape(chosen, "model.layers.1.block_sparse_moe.output_linear.input_scale", "[]");
        write_case(test, chosen, pool_format(&test->memory, "{\"%s\": \"%s\"}", name, cases[i].dtype),
                   cases[i].quantization);
        pair both = convert(test, name, scales, "blk.1.ffn_down_exps.weight", GGML_TYPE_BF16);
        for (int at = 0; at < 4 * 32 * 48; at++) {
            size_t block = at / (32 * 48) * (both.scales->elements / 4) +
                           at / 48 % 32 / cases[i].block_rows * cases[i].across + at % 48 / cases[i].block_columns;
            float scale = 0, value = small_float(both.bytes[at], cases[i].exponent_bits, 7 - cases[i].exponent_bits);
            memcpy(&scale, both.scales->data + block * sizeof scale, sizeof scale);
            assert_near(both.converted[at], ggml_bf16_to_fp32(ggml_fp32_to_bf16(value * scale)), 0);
        }
        close_pair(test, &both);
    }
}

static void fp8_without_fitting_scales_is_refused(void **state) {
    fixture *test = *state;
    json_t *chosen = tiny_checkpoint_case(test, "llama");
    write_case(test, chosen, "{\"up_proj.weight\": \"F8_E4M3\"}", "{'quant_method': 'fp8'}");
    assert_refused(run(test, "snug import model"), "up_proj.weight is FP8, and has no scales");
    set_shape(chosen, "model.layers.0.mlp.up_proj.weight_scale_inv", "[3, 2]");
    write_case(test, chosen, "{\"up_proj.weight\": \"F8_E4M3\"}",
               "{'quant_method': 'fp8', 'weight_block_size': [8, 8]}");
    assert_refused(run(test, "snug import model"), "fits neither its weights nor the blocks");
}

/* Row r of the result is row `first + r * step` of the checkpoint. */
static void assert_mxfp4(const pair *both, int rows, int columns, int first, int step) {
    for (int at = 0; at < rows * columns; at++) {
        int from = (first + at / columns * step) * columns + at % columns;
        float value = small_float(both->bytes[from / 2] >> from % 2 * 4 & 15, 2, 1);
        assert_near(both->converted[at], ldexpf(value, both->scales->data[from / 32] - 127), 0);
    }
}

static void mxfp4_keeps_every_value(void **state) {
    fixture *test = *state;
    json_t *chosen = tiny_checkpoint_case(test, "gpt-oss");
    assert_int_equal(json_object_del(json_object_get(chosen, "tensors"), "model.layers.[01].mlp.experts.gate_up_proj"),
                     0);
    set_shape(chosen, "model.layers.[01].mlp.experts.gate_up_proj_blocks", "[4, 128, 1, 16]");
    set_shape(chosen, "model.layers.[01].mlp.experts.gate_up_proj_scales", "[4, 128, 1]");
    write_case(test, chosen, "{\"_blocks\": \"U8\", \"_scales\": \"U8\"}", "{'quant_method': 'mxfp4'}");
    pair both = convert(test, "model.layers.1.mlp.experts.gate_up_proj_blocks",
                        "model.layers.1.mlp.experts.gate_up_proj_scales", "blk.1.ffn_up_exps.weight", GGML_TYPE_MXFP4);
    assert_mxfp4(&both, 4 * 64, 32, 1, 2);
    close_pair(test, &both);

    chosen = tiny_checkpoint_case(test, "mistral");
    assert_int_equal(json_object_del(json_object_get(chosen, "tensors"), "model.layers.[01].mlp.down_proj.weight"), 0);
    set_shape(chosen, "model.layers.[01].mlp.down_proj.weight_packed", "[32, 32]");
    set_shape(chosen, "model.layers.[01].mlp.down_proj.weight_scale", "[32, 2]");
    write_case(test, chosen, "{\"_packed\": \"U8\", \"_scale\": \"U8\"}",
               "{'quant_method': 'compressed-tensors', 'format': 'mxfp4-pack-quantized'}");
    both = convert(test, "model.layers.0.mlp.down_proj.weight_packed", "model.layers.0.mlp.down_proj.weight_scale",
                   "blk.0.ffn_down.weight", GGML_TYPE_MXFP4);
    assert_mxfp4(&both, 32, 64, 0, 1);
    close_pair(test, &both);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(fp8_is_scaled_by_block_row_or_matrix),
        TEST(fp8_without_fitting_scales_is_refused),
        TEST(mxfp4_keeps_every_value),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
