/* A weight goes to its layer's device unless an override takes it, and there to the first kind of buffer whose back end
 * can run it: the GPU's, pinned host memory, a repacked layout, then plain memory or the mapped file. */
#include "engine/sizes_weights.h"

#include "base/size.h"
#include "engine/serving_parameters.h"
#include "format/model_layout.h"
#include "format/protected_tensor.h"
#include "format/tensor_use.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <stdio.h>
#include <string.h>

enum { NO_OVERRIDE = -1, PROBE_TOKENS = 512 };

static const char MAPPED[] = "CPU_Mapped";

typedef struct {
    const engine_sizer *sizer;
    const engine_serving *serving;
    engine_sizes *sizes;
    struct ggml_context *scratch;
    int *overridden; /* for each tensor, a device or NO_OVERRIDE */
    bool *mapped;    /* for each tensor */
    char embedding_buffer[DEVICE_NAME_SIZE + 8];
} placer;

static bool apply_override(placer *state, const engine_override *rule) {
    snug_context *context = state->sizes->memory.context;
    int error = 0;
    PCRE2_SIZE offset = 0;
    pcre2_code *code = pcre2_compile((PCRE2_SPTR)rule->pattern, PCRE2_ZERO_TERMINATED, 0, &error, &offset, NULL);
    pcre2_match_data *match = pcre2_match_data_create(1, NULL);
    bool ok = code && match;
    for (size_t i = 0; ok && i < state->sizer->model->tensor_count; i++) {
        error = pcre2_match(code, (PCRE2_SPTR)state->sizer->tensors[i].name, PCRE2_ZERO_TERMINATED, 0, 0, match, NULL);
        ok = error >= PCRE2_ERROR_NOMATCH;
        if (error >= 0 && state->overridden[i] == NO_OVERRIDE)
            state->overridden[i] = rule->device;
    }
    pcre2_match_data_free(match);
    pcre2_code_free(code);
    PCRE2_UCHAR cause[128];
    pcre2_get_error_message(error, cause, sizeof cause);
    return ok || fail(context, "-ot '%s': %s", rule->pattern, (const char *)cause);
}

static bool apply_overrides(placer *state) {
    size_t count = 0;
    const engine_override *rules = serving_all_overrides(&state->sizes->memory, state->serving, &count);
    for (size_t i = 0; i < state->sizer->model->tensor_count; i++)
        state->overridden[i] = NO_OVERRIDE;
    for (size_t i = 0; i < count; i++)
        if (!apply_override(state, &rules[i]))
            return false;
    return rules != NULL;
}

/* The operation that a back end must run for this weight. NULL for small ones, which every back end takes. */
static struct ggml_tensor *use_of(placer *state, const placed_weight *place, struct ggml_tensor *weight) {
    struct ggml_context *scratch = state->scratch;
    const model_tensor *tensor = &state->sizer->tensors[place->tensor];
    int64_t used = state->sizer->experts_used;
    if (tensor_protection(tensor) || (place->is_lookup && tensor->dimensions != 2))
        return NULL;
    if (place->is_lookup)
        return ggml_get_rows(scratch, weight, ggml_new_tensor_1d(scratch, GGML_TYPE_I32, PROBE_TOKENS));
    if (model_tensor_is_expert_stack(tensor) && used)
        return ggml_mul_mat_id(scratch, weight,
                               ggml_new_tensor_3d(scratch, GGML_TYPE_F32, weight->ne[0], used, PROBE_TOKENS),
                               ggml_new_tensor_2d(scratch, GGML_TYPE_I32, used, PROBE_TOKENS));
    return ggml_mul_mat(
        scratch, weight,
        ggml_new_tensor_4d(scratch, GGML_TYPE_F32, weight->ne[0], PROBE_TOKENS, weight->ne[2], weight->ne[3]));
}

static bool runs(ggml_backend_dev_t device, ggml_backend_buffer_type_t kind, struct ggml_tensor *weight,
                 const struct ggml_tensor *use) {
    if (!use)
        return true;
    weight->buffer = ggml_backend_buft_alloc_buffer(kind, 0);
    bool supported = ggml_backend_dev_supports_op(device, use);
    ggml_backend_buffer_free(weight->buffer);
    weight->buffer = NULL;
    return supported;
}

static ggml_backend_buffer_type_t kind_on_cpu(const engine_serving *serving, struct ggml_tensor *weight,
                                              const struct ggml_tensor *use, bool may_repack) {
    ggml_backend_dev_t gpu = serving->gpu_count ? serving->gpus[0].handle : NULL;
    ggml_backend_buffer_type_t pinned = gpu ? ggml_backend_dev_host_buffer_type(gpu) : NULL;
    if (pinned && runs(gpu, pinned, weight, use))
        return serving->no_mmap ? pinned : ggml_backend_cpu_buffer_type();

    ggml_backend_dev_t cpu = ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU);
    ggml_backend_dev_get_extra_bufts_t layouts = (ggml_backend_dev_get_extra_bufts_t)ggml_backend_reg_get_proc_address(
        ggml_backend_dev_backend_reg(cpu), "ggml_backend_dev_get_extra_bufts");
    if (layouts && use && may_repack && !serving->no_repack && !engine_gpu_is_absent(serving))
        for (ggml_backend_buffer_type_t *kind = layouts(cpu); kind && *kind; kind++)
            if (runs(cpu, *kind, weight, use))
                return *kind;
    return ggml_backend_cpu_buffer_type();
}

/* Moves the weight to the CPU if its GPU cannot run it. Gives its padded size. */
static uint64_t choose_buffer(placer *state, placed_weight *place, char *name, size_t size) {
    const engine_serving *serving = state->serving;
    const model_tensor *tensor = &state->sizer->tensors[place->tensor];
    if (place->device != DEVICE_CPU && engine_gpu_is_absent(serving)) {
        snprintf(name, size, "%s", engine_device_name(serving, place->device));
        return tensor->bytes;
    }
    ggml_reset(state->scratch);
    struct ggml_tensor *weight = ggml_new_tensor(state->scratch, sizes_standard_type(tensor), 4, tensor->shape);
    const struct ggml_tensor *use = use_of(state, place, weight);
    ggml_backend_dev_t gpu = place->device == DEVICE_CPU ? NULL : serving->gpus[place->device - 1].handle;
    ggml_backend_buffer_type_t kind = gpu ? ggml_backend_dev_buffer_type(gpu) : NULL;
    if (!gpu || (state->overridden[place->tensor] == NO_OVERRIDE && !runs(gpu, kind, weight, use))) {
        place->device = DEVICE_CPU;
        /* A type of ik_llama.cpp only stands in as Q4_0, and is not repacked as that would be. */
        kind = kind_on_cpu(serving, weight, use, tensor->type.standard);
    }
    bool is_mapped = kind == ggml_backend_cpu_buffer_type() && !serving->no_mmap;
    snprintf(name, size, "%s", is_mapped ? MAPPED : ggml_backend_buft_name(kind));
    uint64_t bytes = tensor->type.standard ? ggml_backend_buft_get_alloc_size(kind, weight) : tensor->bytes;
    return round_up((int64_t)bytes, (int64_t)ggml_backend_buft_get_alignment(kind));
}

static void place_weight(placer *state, placed_weight place) {
    char name[sizeof state->embedding_buffer];
    if (state->overridden[place.tensor] != NO_OVERRIDE)
        place.device = state->overridden[place.tensor];
    uint64_t bytes = choose_buffer(state, &place, name, sizeof name);
    if (place.is_tied_head)
        place.is_shared = strcmp(name, state->embedding_buffer) == 0;
    else if (&state->sizer->model->tensors[place.tensor] == model_embedding(state->sizer->model))
        memcpy(state->embedding_buffer, name, sizeof name);
    if (strcmp(name, MAPPED) == 0)
        state->mapped[place.tensor] = true;
    else if (!place.is_shared)
        buffer_named(&state->sizes->buffers, BUFFER_MODEL, name)->bytes += bytes;
    state->sizes->weights[state->sizes->weight_count++] = place;
}

/* In each part of the file, the buffer runs from the first mapped tensor to the last, over any that lie between. */
static void add_mapped_ranges(placer *state) {
    const model_file *model = state->sizer->model;
    size_t tensor = 0;
    for (size_t part = 0; part < model->part_count; part++) {
        uint64_t count = 0, range = 0, gap = 0;
        memcpy(&count, model->parts[part].bytes + 8, sizeof count); /* after the magic and the version */
        for (; count && tensor < model->tensor_count; count--, tensor++) {
            uint64_t bytes = round_up((int64_t)state->sizer->tensors[tensor].bytes, (int64_t)model->alignment);
            if (state->mapped[tensor]) {
                state->sizes->idle_mapped_bytes += gap;
                range += gap + bytes;
                gap = 0;
            } else if (range) {
                gap += bytes;
            }
        }
        if (range)
            buffer_named(&state->sizes->buffers, BUFFER_MODEL, MAPPED)->bytes += range;
    }
}

static void place_all(placer *state, const weight_layout *layout) {
    const engine_sizer *sizer = state->sizer;
    const model_file *model = sizer->model;
    int head_device = layout->layer_devices[sizer->layers];
    for (size_t i = 0; i < model->tensor_count; i++) {
        int layer = model_tensor_role(model->tensors[i].name).layer;
        bool input = tensor_is_lookup(&model->tensors[i]);
        int device = layer >= 0 && layer < sizer->layers ? layout->layer_devices[layer] : head_device;
        if (layout->loaded[i])
            place_weight(state, (placed_weight){i, input ? DEVICE_CPU : device, .is_lookup = input});
    }
    bool generates = model_entry_number(model_architecture_entry(model, "attention.causal"), 0, 1) != 0;
    if (generates && model_is_tied(model))
        place_weight(state,
                     (placed_weight){model_embedding(model) - model->tensors, head_device, .is_tied_head = true});
    add_mapped_ranges(state);
}

bool sizes_place_weights(const engine_sizer *sizer, const engine_serving *serving, const weight_layout *layout,
                         engine_sizes *sizes) {
    size_t count = sizer->model->tensor_count, scratch_bytes = 8 * ggml_tensor_overhead();
    placer state = {.sizer = sizer, .serving = serving, .sizes = sizes};
    state.overridden = POOL_ARRAY(&sizes->memory, int, count);
    state.mapped = POOL_ARRAY(&sizes->memory, bool, count);
    sizes->weights = POOL_ARRAY(&sizes->memory, placed_weight, count + 1);
    void *scratch = pool_alloc(&sizes->memory, scratch_bytes, 1);
    if (sizes->memory.failed || !apply_overrides(&state))
        return false;
    state.scratch = ggml_init((struct ggml_init_params){scratch_bytes, scratch, .no_alloc = true});
    place_all(&state, layout);
    ggml_free(state.scratch);
    return true;
}
