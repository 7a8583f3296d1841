#include "engine/sizes_caches.h"

#include "base/size.h"
#include "engine/serving_parameters.h"

#include <string.h>

static void read_model_line(const engine_sizer *sizer, const engine_serving *serving, const char *line,
                            weight_layout *layout) {
    char word[GGML_MAX_NAME + 1];
    double layer = 0;
    const model_tensor *tensor = NULL;
    if (log_word(line, ": loading tensor ", word, sizeof word) && (tensor = model_find_tensor(sizer->model, word)))
        layout->loaded[tensor - sizer->model->tensors] = true;
    if (log_word(line, "assigned to device", word, sizeof word) && log_number(line, ": layer", &layer) && layer >= 0 &&
        layer <= MAX_LAYERS)
        for (int i = 0; i < serving->gpu_count; i++)
            if (strcmp(word, serving->gpus[i].name) == 0)
                layout->layer_devices[(int)layer] = i + 1;
}

static struct llama_model *load_layout(const engine_sizer *sizer, const engine_serving *serving, pool *memory,
                                       weight_layout *layout) {
    struct llama_model_params parameters = serving_model_parameters(memory, serving);
    parameters.no_alloc = true;
    engine_set_mapping(&parameters, false);
    layout->loaded = POOL_ARRAY(memory, bool, sizer->model->tensor_count);
    if (memory->failed)
        return NULL;
    text log = {0};
    engine_record_log(&log);
    struct llama_model *model = engine_load_model(memory->context, sizer->path, parameters);
    engine_record_log(NULL);
    for (log_reader reader = log_read_text(&log); log_next_line(&reader);)
        read_model_line(sizer, serving, reader.line, layout);
    text_free(&log);
    if (engine_gpu_is_absent(serving))
        for (int64_t layer = 0; layer <= sizer->layers; layer++)
            layout->layer_devices[layer] = engine_layer_device(serving, sizer->layers, layer);
    return model;
}

static bool start_context(pool *memory, struct llama_model *model, const engine_serving *serving, context_log *out) {
    text log = {0};
    engine_record_log(&log);
    struct llama_context *state = engine_new_context(memory->context, model, serving_context_parameters(serving));
    engine_record_log(NULL);
    bool ok = state && context_log_read(memory, &log, out);
    text_free(&log);
    out->context_length = ok ? llama_n_ctx(state) : 0;
    out->slot_length = ok ? llama_n_ctx_seq(state) : 0;
    out->state_snapshots = ok ? llama_n_rs_seq(state) : 0;
    llama_free(state);
    return ok;
}

/* A GPU works on prompts with a copy of each matrix that lives on the CPU, one after another. */
static uint64_t largest_streamed_bytes(const engine_sizer *sizer, const engine_sizes *sizes) {
    uint64_t largest = 0;
    for (const placed_weight *weight = sizes->weights; weight < sizes->weights + sizes->weight_count; weight++)
        if (weight->device == DEVICE_CPU && !weight->is_lookup)
            largest = MAX(largest, sizer->tensors[weight->tensor].bytes);
    return largest;
}

/* The graph is the one that was sized on the CPU, for each GPU that runs a part of it. The first also runs what streams
 * from RAM. The host keeps the graph's inputs, or all of it if layers run there. */
static void estimate_absent_gpus(const engine_sizer *sizer, const engine_serving *serving, const weight_layout *layout,
                                 engine_sizes *sizes) {
    enum { PIPELINE_COPIES = 4 }; /* of the inputs, where GPUs work on several micro-batches at once */
    bool is_all_on_gpus = serving->gpu_layers > sizer->layers && !serving->no_kv_offload;
    bool is_pipeline =
        serving->gpu_count > 1 && is_all_on_gpus && !serving->override_count && !serving->cpu_expert_layers;
    uint64_t tokens = MIN(MIN(serving->micro_batch, serving->batch), sizes->context_length);
    uint64_t mask = sizeof(float) * tokens * (sizes->slot_length + sizes->window_length);
    uint64_t hidden = sizeof(float) * tokens * sizer->width;
    uint64_t copies = is_pipeline ? (PIPELINE_COPIES - 1) * (mask + hidden) : 0;
    bool runs[MAX_DEVICES] = {[1] = serving->mtp != MTP_DRAFT};
    for (int64_t layer = serving->mtp == MTP_DRAFT ? sizer->layers - 1 : 0; layer <= sizer->layers; layer++)
        runs[layout->layer_devices[layer]] = true;
    for (size_t i = 0; i < sizes->weight_count; i++)
        runs[sizes->weights[i].device] = true;
    engine_buffer *host = buffer_named(&sizes->buffers, BUFFER_COMPUTE, "CPU");
    for (int device = 1; device <= serving->gpu_count; device++) {
        if (!runs[device])
            continue;
        engine_buffer *gpu = buffer_named(&sizes->buffers, BUFFER_COMPUTE, engine_device_name(serving, device));
        gpu->bytes = host->bytes + copies + (device == 1 ? largest_streamed_bytes(sizer, sizes) : 0);
        gpu->estimated = true;
    }
    if (is_all_on_gpus)
        host->bytes = mask + 4 * hidden + copies;
    host->estimated = true;
}

static bool add_buffers(const engine_sizer *sizer, const engine_serving *serving, const weight_layout *layout,
                        const context_log *real, const context_log *probe, engine_sizes *sizes) {
    if (serving->mtp != MTP_DRAFT && !sizes->weight_count)
        return sizes_refuse_log(sizes->memory.context);
    sizes->context_length = real->context_length;
    sizes->slot_length = real->slot_length;
    sizes->state_snapshots = real->state_snapshots;
    if (!sizes_add_caches(sizer, serving, layout, real, probe, sizes))
        return false;
    for (const engine_buffer *logged = real->buffers.items; logged < real->buffers.items + real->buffers.count;
         logged++) {
        if (logged->kind == BUFFER_KV || logged->kind == BUFFER_RECURRENT)
            continue;
        engine_buffer *buffer = buffer_named(&sizes->buffers, logged->kind, logged->name);
        buffer->bytes += logged->bytes;
        buffer->estimated = sizer->has_foreign_types && logged->kind == BUFFER_COMPUTE;
    }
    if (engine_gpu_is_absent(serving))
        estimate_absent_gpus(sizer, serving, layout, sizes);
    return !sizes->buffers.is_overfull || sizes_refuse_log(sizes->memory.context);
}

static bool start_probe(pool *memory, struct llama_model *model, engine_serving probe, context_log *out) {
    probe.context_length = PROBE_CELLS;
    probe.slots = 1;
    probe.batch = probe.micro_batch = 32;
    probe.swa_full = true;
    return start_context(memory, model, &probe, out);
}

/* Recurrent state is the one buffer that libllama allocates even when told not to. */
static bool check_recurrent(snug_context *context, const engine_serving *serving, const context_log *probe) {
    uint64_t bytes = context_log_state_bytes(probe) * serving->slots;
    return bytes <= context->memory ||
           fail(context,
                "llama.cpp can size %lld slots only by allocating their %s of recurrent state, and snug has %s here",
                (long long)serving->slots, size_describe(bytes).text, size_describe(context->memory).text);
}

bool engine_size(const engine_sizer *sizer, const engine_serving *serving, engine_sizes *sizes) {
    snug_context *context = sizer->memory.context;
    *sizes = (engine_sizes){.memory = {.context = context}};
    weight_layout layout = {0};
    context_log *logs = POOL_ARRAY(&sizes->memory, context_log, 2);
    struct llama_model *model = logs ? load_layout(sizer, serving, &sizes->memory, &layout) : NULL;
    if (!model)
        return fail_within(context, "%s", sizer->model->paths[0]);

    /* The probe comes first where its one slot tells whether many could be sized. */
    bool probed = serving->slots > 4;
    bool ok = (!probed || (start_probe(&sizes->memory, model, *serving, &logs[1]) &&
                           check_recurrent(context, serving, &logs[1]))) &&
              start_context(&sizes->memory, model, serving, &logs[0]);
    if (ok && !probed && (probed = context_log_needs_probe(&logs[0])))
        ok = start_probe(&sizes->memory, model, *serving, &logs[1]);
    llama_model_free(model);
    return ok && (serving->mtp == MTP_DRAFT || sizes_place_weights(sizer, serving, &layout, sizes)) &&
           add_buffers(sizer, serving, &layout, &logs[0], &logs[probed], sizes);
}
