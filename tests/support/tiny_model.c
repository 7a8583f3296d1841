#include "tiny_layout.h"

#include "base/random.h"
#include "tiny_model.h"

#include <string.h>
#include <unistd.h>

enum { MAX_TENSORS = 40 * TINY_MAX_LAYERS };

typedef struct {
    tiny_model_options options;
    const tiny_layout *layout;
    int64_t sizes[N_COUNT];
    model_writer writer;
    tiny_fill fills[MAX_TENSORS];
} tiny_model;

static int or_default(int value, int fallback) {
    return value ? value : fallback;
}

static void choose_deepseek4_sizes(const tiny_model_options *options, int64_t *size) {
    size[N_RANK] = or_default(options->rank, (int)size[N_WIDTH]);
    size[N_GROUP_QUERY] = size[N_QUERY] / size[N_GROUPS];
    size[N_GROUP_RANKS] = size[N_GROUPS] * size[N_RANK];
    size[N_STREAMS] = size[N_LIGHT_COMPRESSION] = 4;
    size[N_STREAM_WIDTHS] = size[N_STREAMS] * size[N_WIDTH];
    size[N_STREAM_LOGITS] = size[N_STREAMS] * (2 + size[N_STREAMS]);
    size[N_STREAM_SCALES] = 3;
    size[N_HEAVY_COMPRESSION] = TINY_LONGEST_COMPRESSION;
    size[N_INDEX_HEADS] = MAX(size[N_HEADS], 8); /* with fewer, many scores tie at zero */
    size[N_INDEX_HEAD] = 128;
    size[N_DOUBLE_INDEX_HEAD] = 2 * size[N_INDEX_HEAD];
    size[N_INDEX_QUERY] = size[N_INDEX_HEADS] * size[N_INDEX_HEAD];
    size[N_INDEXED_KEYS] = or_default(options->indexed_keys, 24);
}

static void choose_sizes(tiny_model *model) {
    tiny_model_options *options = &model->options;
    int64_t *size = model->sizes;
    options->layers = or_default(options->layers, 2);
    options->attention_interval = or_default(options->attention_interval, 2);
    int width = or_default(options->width, 256);
    int head = or_default(options->head_size, width % 256 && !model->layout->has_wide_heads ? 32 : 64);
    int heads = or_default(options->heads, MAX(width / head, model->layout->has_wide_heads ? 2 : 1));
    options->kv_heads = or_default(options->kv_heads, heads % 2 ? 1 : heads / 2);
    size[N_NONE] = size[N_ONE] = 1;
    size[N_WIDTH] = width;
    size[N_DOUBLE_WIDTH] = 2 * width;
    size[N_VOCABULARY] = or_default(options->vocabulary, TINY_VOCABULARY);
    size[N_HEADS] = heads;
    size[N_HEAD] = head;
    size[N_HALF_HEAD] = head / 2;
    size[N_QUERY] = heads * head;
    size[N_GATED_QUERY] = 2 * heads * head;
    size[N_KEY] = options->kv_heads * head;
    size[N_EXPERTS] = or_default(options->experts, 4);
    size[N_EXPERTS_USED] = or_default(options->experts_used, 2);
    size[N_LATENT_KEY] = width + head / 2;
    size[N_CONVOLUTION] = 4;
    size[N_MIXES] = 5;
    size[N_MIXED_HEADS] = 5 * head;
    size[N_STATE] = or_default(options->state_size, 32);
    size[N_INNER] = or_default(options->inner_size, 2 * width);
    size[N_GROUPS] = or_default(options->groups, 2);
    size[N_GROUP_WIDTH] = size[N_INNER] / size[N_GROUPS];
    size[N_STATE_HEADS] = size[N_INNER] / size[N_STATE];
    size[N_CONVOLVED] = size[N_INNER] + 2 * size[N_GROUPS] * size[N_STATE];
    size[N_MAMBA_INPUT] = size[N_INNER] + size[N_CONVOLVED] + size[N_STATE_HEADS];
    size[N_EXPERT_WIDTH] = or_default(options->expert_width, width);
    size[N_DOUBLE_HEAD] = 2 * head;
    size[N_DOUBLE_KEY] = 2 * size[N_KEY];
    size[N_HEAD_FOR_EACH_LAYER] = options->layers * head;
    choose_deepseek4_sizes(options, size);
}

static bool is_recurrent(const tiny_model *model, int layer) {
    return model->layout->recurrent && (layer + 1) % model->options.attention_interval != 0;
}

static const char *key_name(tiny_model *model, const char *suffix) {
    return pool_format(&model->writer.memory, "%s.%s", model->layout->name, suffix);
}

static void add_keys(tiny_model *model, const tiny_key *keys) {
    for (const tiny_key *key = keys; key && key->name; key++) {
        float value = key->size ? (float)model->sizes[key->size] : key->value;
        if (key->type == GGUF_TYPE_FLOAT32)
            model_set_f32(&model->writer, key_name(model, key->name), value);
        else if (key->type == GGUF_TYPE_BOOL)
            model_set_bool(&model->writer, key_name(model, key->name), value != 0);
        else
            model_set_u32(&model->writer, key_name(model, key->name), (uint32_t)value);
    }
}

/* qwen35 reads the interval; granitehybrid takes a layer without KV heads as recurrent. */
static void add_hybrid_keys(tiny_model *model) {
    model_writer *writer = &model->writer;
    if (model->layout->has_rope_sections) {
        int32_t eighth = (int32_t)model->sizes[N_HEAD] / 8, sections[] = {2 * eighth, eighth, eighth, 0};
        model_set_array(writer, key_name(model, "rope.dimension_sections"), GGUF_TYPE_INT32, sections, 4, 4);
        model_set_u32(writer, key_name(model, "full_attention_interval"), model->options.attention_interval);
        return;
    }
    int32_t heads[TINY_MAX_LAYERS];
    for (int layer = 0; layer < model->options.layers; layer++)
        heads[layer] = is_recurrent(model, layer) ? 0 : model->options.kv_heads;
    model_set_array(writer, key_name(model, "attention.head_count_kv"), GGUF_TYPE_INT32, heads, model->options.layers,
                    4);
}

static void add_all_keys(tiny_model *model) {
    const tiny_key common[] = {
        {"block_count", GGUF_TYPE_UINT32, N_NONE, (float)model->options.layers},
        {"context_length", GGUF_TYPE_UINT32, N_NONE, (float)or_default(model->options.context_length, 4096)},
        {"embedding_length", GGUF_TYPE_UINT32, N_WIDTH, 0},
        {"feed_forward_length", GGUF_TYPE_UINT32, N_DOUBLE_WIDTH, 0},
        {"vocab_size", GGUF_TYPE_UINT32, N_VOCABULARY, 0},
        {"attention.head_count", GGUF_TYPE_UINT32, N_HEADS, 0},
        {"attention.head_count_kv", GGUF_TYPE_UINT32, N_NONE, (float)model->options.kv_heads},
        {"attention.key_length", GGUF_TYPE_UINT32, N_HEAD, 0},
        {"attention.value_length", GGUF_TYPE_UINT32, N_HEAD, 0},
        {"attention.layer_norm_rms_epsilon", GGUF_TYPE_FLOAT32, N_NONE, 1e-5f},
        {"rope.dimension_count", GGUF_TYPE_UINT32, N_HEAD, 0},
        {"rope.freq_base", GGUF_TYPE_FLOAT32, N_NONE, 10000},
        {0},
    };
    model_set_string(&model->writer, "general.architecture", model->layout->name);
    model_set_string(&model->writer, "general.name", "tiny");
    add_keys(model, common);
    for (size_t i = 0; i < COUNT_OF(model->layout->keys); i++)
        add_keys(model, model->layout->keys[i]);
    if (model->layout->recurrent)
        add_hybrid_keys(model);
    if (model->layout->add_layer_keys)
        model->layout->add_layer_keys(&model->writer, model->options.layers);
    if (model->options.predicts_ahead)
        model_set_u32(&model->writer, key_name(model, "nextn_predict_layers"), 1);
    tiny_tokenizer_add(&model->writer);
}

static void add_tensor(tiny_model *model, const char *prefix, tiny_tensor tensor) {
    int64_t shape[] = {model->sizes[tensor.shape[0]], model->sizes[tensor.shape[1]], model->sizes[tensor.shape[2]],
                       model->sizes[tensor.shape[3]]};
    int type = tensor.fill <= FILL_EMBEDDING ? model->options.type
               : tensor.fill == FILL_ROUTES  ? GGML_TYPE_I32
                                             : GGML_TYPE_F32;
    if (shape[0] % ggml_blck_size(type))
        type = GGML_TYPE_F16;
    model->fills[model->writer.tensor_count] = tensor.fill;
    model_add_tensor(&model->writer, pool_format(&model->writer.memory, "%s%s", prefix, tensor.name), type,
                     1 + (tensor.shape[1] != N_NONE) + (tensor.shape[2] != N_NONE) + (tensor.shape[3] != N_NONE),
                     shape);
}

static void add_tensors(tiny_model *model, const char *prefix, const tiny_tensor *const *tables, size_t count) {
    for (size_t i = 0; i < count; i++)
        for (const tiny_tensor *tensor = tables[i]; tensor && tensor->name; tensor++)
            add_tensor(model, prefix, *tensor);
}

static void add_all_tensors(tiny_model *model) {
    static const tiny_tensor PREDICTION[] = {{"nextn.eh_proj.weight", FILL_MATRIX, {N_DOUBLE_WIDTH, N_WIDTH}},
                                             {"nextn.enorm.weight", FILL_NORM, {N_WIDTH}},
                                             {"nextn.hnorm.weight", FILL_NORM, {N_WIDTH}},
                                             {0}};
    const tiny_layout *layout = model->layout;
    add_tensor(model, "", (tiny_tensor){"token_embd.weight", FILL_EMBEDDING, {N_WIDTH, N_VOCABULARY}});
    add_tensors(model, "", &layout->outside, 1);
    for (int layer = 0; layer < model->options.layers; layer++) {
        const char *prefix = pool_format(&model->writer.memory, "blk.%d.", layer);
        if (!layout->has_no_first_norm)
            add_tensor(model, prefix, (tiny_tensor){"attn_norm.weight", FILL_NORM, {N_WIDTH}});
        if (is_recurrent(model, layer))
            add_tensors(model, prefix, &layout->recurrent, 1);
        else
            add_tensors(model, prefix, layout->attention, COUNT_OF(layout->attention));
        if (layout->has_latent_attention && layer == 0)
            add_tensors(model, prefix, (const tiny_tensor *[]){layout->feed_forward[0], TINY_DENSE}, 2);
        else
            add_tensors(model, prefix, layout->feed_forward, COUNT_OF(layout->feed_forward));
        for (size_t i = 0; i < COUNT_OF(layout->in_some_layers) && layout->in_some_layers[i].tensors; i++)
            if (layout->in_some_layers[i].is_in(layer, model->options.layers))
                add_tensors(model, prefix, &layout->in_some_layers[i].tensors, 1);
        if (model->options.predicts_ahead && layer == model->options.layers - 1)
            add_tensors(model, prefix, (const tiny_tensor *[]){PREDICTION}, 1);
    }
    add_tensor(model, "", (tiny_tensor){"output_norm.weight", FILL_FINAL_NORM, {N_WIDTH}});
    if (model->options.untied || layout->always_untied)
        add_tensor(model, "", (tiny_tensor){"output.weight", FILL_EMBEDDING, {N_WIDTH, N_VOCABULARY}});
}

/* Near enough to normal, and far quicker: the sum of four uniform numbers, at unit variance. */
static float random_bell(uint64_t *state) {
    uint64_t bits = random_next(state);
    int sum = (int)((bits & 0xffff) + (bits >> 16 & 0xffff) + (bits >> 32 & 0xffff) + (bits >> 48));
    return (float)(sum - 2 * 0xffff) / 37837.f;
}

static void fill_row(tiny_fill fill, int64_t row, float *values, int64_t count, uint64_t *state) {
    /* Bytes past ASCII get small logits, so that greedy text is valid UTF-8, as llama-server wants. */
    bool is_high_byte = row >= TINY_FIRST_BYTE + 128 && row < TINY_FIRST_BYTE + 256;
    float spread = (fill != FILL_EMBEDDING ? 1 : is_high_byte ? 1.25f : 2.5f) / sqrtf((float)count);
    for (int64_t i = 0; i < count; i++) {
        float noise = random_bell(state);
        switch (fill) {
        case FILL_NORM:
            values[i] = 1 + 0.15f * noise;
            break;
        case FILL_FINAL_NORM: /* Random signs keep a tied head from repeating its input. */
            values[i] = (1 + 0.15f * noise) * (random_next(state) & 1 ? 1.f : -1.f);
            break;
        case FILL_BIAS:
            values[i] = 0.1f * noise;
            break;
        case FILL_DECAY:
            values[i] = -0.2f * expf(0.5f * noise);
            break;
        default:
            values[i] = spread * noise;
        }
    }
}

/* A token's experts follow one another, and so differ. */
static void fill_routes(const tiny_model *model, int32_t *routes, uint64_t *state) {
    int64_t used = model->sizes[N_EXPERTS_USED], experts = model->sizes[N_EXPERTS];
    for (int64_t i = 0; i < used * model->sizes[N_VOCABULARY]; i++)
        routes[i] = (int32_t)(i % used ? (routes[i - 1] + 1) % experts : (int64_t)random_below(state, experts));
}

static void write_tensor(fixture *test, const tiny_model *model, size_t index, output_file *file) {
    const model_tensor *tensor = &model->writer.tensors[index];
    int64_t columns = tensor->shape[0], rows = model_tensor_rows(tensor);
    pool memory = {.context = test->context};
    float *values = POOL_ARRAY(&memory, float, rows *columns), *importance = POOL_ARRAY(&memory, float, columns);
    void *bytes = pool_alloc(&memory, tensor->bytes, 1);
    assert_ok(test, !memory.failed);
    uint64_t state = random_stream(model->options.seed, index);
    for (int64_t row = 0; row < rows; row++)
        fill_row(model->fills[index], row, values + row * columns, columns, &state);
    for (int64_t i = 0; i < columns; i++)
        importance[i] = 1;
    if (model->fills[index] == FILL_ROUTES)
        fill_routes(model, bytes, &state);
    else
        ggml_quantize_chunk(tensor->type.id, values, bytes, 0, rows, columns,
                            ggml_quantize_requires_imatrix(tensor->type.id) ? importance : NULL);
    assert_ok(test, output_write(file, bytes, tensor->bytes) && model_write_padding(file));
    pool_free(&memory);
}

void require_deepseek4(void) {
#ifndef GGML_HAS_DSV4
    print_message("skipped: llama.cpp %s has no deepseek4\n", snug_llama_version());
    skip();
#endif
}

void tiny_model_write(fixture *test, const char *path, tiny_model_options options) {
    tiny_model model = {
        .options = options,
        .layout = tiny_layout_find(options.architecture ? options.architecture : "llama"),
        .writer = {.memory = {.context = test->context}},
    };
    assert_non_null(model.layout);
    assert_true(options.layers <= TINY_MAX_LAYERS);
    choose_sizes(&model);
    add_all_keys(&model);
    add_all_tensors(&model);

    output_file file = {0};
    unlink(path);
    assert_ok(test, output_open(test->context, path, &file) && model_write_header(&model.writer, &file));
    for (size_t i = 0; i < model.writer.tensor_count && !options.header_only; i++)
        write_tensor(test, &model, i, &file);
    assert_ok(test, output_commit(&file));
    output_close(&file);
    model_writer_free(&model.writer);
}
