#include "engine/serving_parameters.h"

#include "base/file.h"
#include "engine/backend_guard.h"

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

bool engine_parse_cache_type(snug_context *context, const char *flag, const char *name, int *type) {
    static const enum ggml_type TYPES[] = {GGML_TYPE_F32,  GGML_TYPE_F16,  GGML_TYPE_BF16,
                                           GGML_TYPE_Q8_0, GGML_TYPE_Q5_1, GGML_TYPE_Q5_0,
                                           GGML_TYPE_Q4_1, GGML_TYPE_Q4_0, GGML_TYPE_IQ4_NL};
    for (size_t i = 0; i < COUNT_OF(TYPES); i++) {
        *type = TYPES[i];
        if (strcasecmp(name ? name : "f16", ggml_type_name(TYPES[i])) == 0)
            return true;
    }
    return fail(context, "%s takes f32, f16, bf16, q8_0, q5_1, q5_0, q4_1, q4_0 or iq4_nl, not '%s'", flag, name);
}

bool engine_parse_flash(snug_context *context, const char *word, flash_mode *mode) {
    static const struct {
        const char *word;
        flash_mode mode;
    } WORDS[] = {{"auto", FLASH_AUTO}, {"-1", FLASH_AUTO},     {"on", FLASH_ON},   {"1", FLASH_ON},
                 {"true", FLASH_ON},   {"enabled", FLASH_ON},  {"off", FLASH_OFF}, {"0", FLASH_OFF},
                 {"false", FLASH_OFF}, {"disabled", FLASH_OFF}};
    for (size_t i = 0; i < COUNT_OF(WORDS); i++) {
        *mode = WORDS[i].mode;
        if (strcasecmp(word ? word : "auto", WORDS[i].word) == 0)
            return true;
    }
    return fail(context, "-fa takes on, off or auto, not '%s'", word);
}

typedef struct {
    ggml_backend_dev_t device;
    struct ggml_backend_dev_props facts;
} gpu_question;

static void ask_gpu(void *user) {
    gpu_question *question = user;
    ggml_backend_dev_get_props(question->device, &question->facts);
}

bool engine_is_metal(const char *gpu_name) {
    return strncasecmp(gpu_name, "MTL", 3) == 0;
}

/* One card may show through two back ends, as CUDA0 and Vulkan0. */
static bool is_listed(const engine_gpu *gpus, int count, const char *card) {
    for (int i = 0; card && i < count; i++)
        if (gpus[i].card && strcmp(gpus[i].card, card) == 0)
            return true;
    return false;
}

/* CUDA aborts when it is asked about a card that is full, or that another process holds alone. Such a card is left out.
 */
static int add_gpus(engine_gpu *gpus, int count, enum ggml_backend_dev_type type, bool all) {
    for (size_t i = 0; i < ggml_backend_dev_count() && count < MAX_GPUS; i++) {
        gpu_question asked = {.device = ggml_backend_dev_get(i)};
        if (ggml_backend_dev_type(asked.device) != type || engine_guard_device(ask_gpu, &asked) ||
            (!all && is_listed(gpus, count, asked.facts.device_id)))
            continue;
        gpus[count] =
            (engine_gpu){.description = asked.facts.description,
                         .card = asked.facts.device_id,
                         .free_bytes = asked.facts.memory_free,
                         .total_bytes = asked.facts.memory_total,
                         .integrated = type == GGML_BACKEND_DEVICE_TYPE_IGPU || engine_is_metal(asked.facts.name),
                         .handle = asked.device};
        snprintf(gpus[count++].name, DEVICE_NAME_SIZE, "%s", asked.facts.name);
    }
    return count;
}

int engine_find_gpus(engine_gpu gpus[MAX_GPUS], bool all) {
    engine_start();
    int count = add_gpus(gpus, 0, GGML_BACKEND_DEVICE_TYPE_GPU, all);
    return all || !count ? add_gpus(gpus, count, GGML_BACKEND_DEVICE_TYPE_IGPU, all) : count;
}

bool engine_gpu_is_absent(const engine_serving *serving) {
    return serving->gpu_count && !serving->gpus[0].handle;
}

/* In floats, as there, so that a layer on a border falls on the same side. */
int engine_layer_device(const engine_serving *serving, int64_t layers, int64_t layer) {
    int64_t first = layers + 1 - serving->gpu_layers;
    if (layer < first)
        return DEVICE_CPU;
    float total = 0, reached = 0, place = (float)(layer - first) / (float)serving->gpu_layers;
    for (int gpu = 0; gpu < serving->gpu_count; gpu++)
        total += serving->split[gpu];
    for (int gpu = 0; gpu + 1 < serving->gpu_count; gpu++) {
        reached += serving->split[gpu];
        if (place < reached / total)
            return 1 + gpu;
    }
    return serving->gpu_count;
}

const char *engine_device_name(const engine_serving *serving, int device) {
    return device == DEVICE_CPU ? "CPU" : serving->gpus[device - 1].name;
}

char *engine_library_folder(pool *memory) {
    Dl_info library;
    void *symbol = dlsym(RTLD_DEFAULT, "llama_backend_init");
    return symbol && dladdr(symbol, &library) ? file_parent(memory, library.dli_fname) : NULL;
}

bool engine_has_load_mode(void) {
#ifdef LLAMA_HAS_LOAD_MODE
    return true;
#else
    return false;
#endif
}

bool engine_limits_outputs(void) {
#ifdef LLAMA_HAS_OUTPUT_LIMIT
    return true;
#else
    return false;
#endif
}

bool engine_has_more_than_cpu(void) {
    engine_start();
    return ggml_backend_reg_count() > 1;
}

bool engine_uses_blas(void) {
    engine_start();
    return ggml_backend_dev_by_name("BLAS") != NULL;
}

/* One pattern for all layers, because libllama compiles each pattern anew for each tensor. */
static const char *expert_pattern(pool *memory, int64_t layers) {
    text pattern = {0};
    for (int64_t layer = 0; layer < layers; layer++)
        text_printf(&pattern, "%s%lld", layer ? "|" : "blk\\.(", (long long)layer);
    text_printf(&pattern, ")\\.ffn_(up|down|gate|gate_up)_(ch)?exps");
    const char *copy = pattern.failed ? NULL : pool_string(memory, pattern.bytes, pattern.length);
    text_free(&pattern);
    return copy;
}

const engine_override *serving_all_overrides(pool *memory, const engine_serving *serving, size_t *count) {
    engine_override *all = POOL_ARRAY(memory, engine_override, serving->override_count + 1);
    const char *experts = expert_pattern(memory, serving->cpu_expert_layers);
    *count = 0;
    if (!all || !experts) {
        memory->failed = true;
        return fail_null_out_of_memory(memory->context);
    }
    for (; *count < serving->override_count; ++*count)
        all[*count] = serving->overrides[*count];
    if (serving->cpu_expert_layers)
        all[(*count)++] = (engine_override){experts, DEVICE_CPU};
    return all;
}

struct llama_model_params serving_model_parameters(pool *memory, const engine_serving *serving) {
    struct llama_model_params parameters = engine_cpu_model_parameters();
    engine_set_mapping(&parameters, !serving->no_mmap);
    parameters.use_extra_bufts = !serving->no_repack;
#ifdef LLAMA_HAS_LOAD_MTP
    parameters.load_mtp = serving->mtp != MTP_OFF;
#endif
    if (!serving->gpu_count || engine_gpu_is_absent(serving))
        return parameters;

    size_t count = 0;
    const engine_override *overrides = serving_all_overrides(memory, serving, &count);
    ggml_backend_dev_t *devices = POOL_ARRAY(memory, ggml_backend_dev_t, MAX_GPUS + 1);
    struct llama_model_tensor_buft_override *rules = pool_alloc(memory, count + 1, sizeof *rules);
    if (memory->failed)
        return parameters;
    for (int i = 0; i < serving->gpu_count; i++)
        devices[i] = serving->gpus[i].handle;
    for (size_t i = 0; i < count; i++) {
        rules[i].pattern = overrides[i].pattern;
        rules[i].buft = overrides[i].device == DEVICE_CPU
                            ? ggml_backend_cpu_buffer_type()
                            : ggml_backend_dev_buffer_type(devices[overrides[i].device - 1]);
    }
    parameters.devices = devices;
    parameters.tensor_split = serving->split;
    parameters.n_gpu_layers = (int32_t)serving->gpu_layers;
    parameters.tensor_buft_overrides = count ? rules : NULL;
    return parameters;
}

enum llama_flash_attn_type serving_flash_type(flash_mode mode) {
    static const enum llama_flash_attn_type FLASH[] = {[FLASH_AUTO] = LLAMA_FLASH_ATTN_TYPE_AUTO,
                                                       [FLASH_ON] = LLAMA_FLASH_ATTN_TYPE_ENABLED,
                                                       [FLASH_OFF] = LLAMA_FLASH_ATTN_TYPE_DISABLED};
    return FLASH[mode];
}

struct llama_context_params serving_context_parameters(const engine_serving *serving) {
    struct llama_context_params parameters = llama_context_default_params();
    parameters.n_ctx = (uint32_t)serving->context_length;
    parameters.n_seq_max = (uint32_t)serving->slots;
    parameters.n_batch = (uint32_t)serving->batch;
    parameters.n_ubatch = (uint32_t)serving->micro_batch;
#ifdef LLAMA_HAS_OUTPUT_LIMIT
    parameters.n_outputs_max = (uint32_t)MIN(serving->batch, serving->slots * (1 + serving->draft_tokens));
#endif
    if (serving->mtp == MTP_TARGET)
        parameters.n_rs_seq = (uint32_t)serving->draft_tokens;
    if (serving->mtp == MTP_DRAFT)
        parameters.ctx_type = LLAMA_CONTEXT_TYPE_MTP;
    parameters.type_k = serving->cache_type_k;
    parameters.type_v = serving->cache_type_v;
    parameters.flash_attn_type = serving_flash_type(serving->flash_attention);
    parameters.kv_unified = serving->kv_unified;
    parameters.swa_full = serving->swa_full;
    parameters.offload_kqv = !serving->no_kv_offload;
    return parameters;
}
