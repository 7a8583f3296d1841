#include "ledger/ledger.h"

#include "format/model_layout.h"
#include "types/kernel_times.h"

#include <string.h>

/* What llama-server holds outside its buffers, rounded up from measurements that docs/machines.md describes. */
#define PROGRAM_BASE_BYTES (32 * MEBIBYTE)
#define OTHER_BACK_ENDS_BYTES (32 * MEBIBYTE)
#define BLAS_LIBRARY_BYTES (32 * MEBIBYTE)
#define GPU_DRIVER_BYTES (384 * MEBIBYTE)
enum { BYTES_PER_VOCABULARY_TOKEN = 500, BYTES_PER_CELL = 128, BYTES_PER_TENSOR = 32768 };
/* The server's own rules. */
enum { TOKENS_BETWEEN_CHECKPOINTS = 64, SAVED_BYTES_PER_CELL = 24 };

/* These read the model's hidden states, and the server then keeps more of the model too. */
static bool check_draft_stands_alone(snug_context *context, const model_file *draft) {
    static const char *const DEPENDENT[] = {"eagle3", "dflash", "gemma4-assistant"};
    pool memory = {.context = context};
    const char *architecture = model_string(draft, "general.architecture", &memory);
    bool ok = true;
    for (size_t i = 0; architecture && i < COUNT_OF(DEPENDENT); i++)
        if (strcmp(architecture, DEPENDENT[i]) == 0)
            ok = fail(context, "%s is a draft of the kind %s; snug sizes only a draft that is a model of its own",
                      draft->paths[0], DEPENDENT[i]);
    pool_free(&memory);
    return ok;
}

bool ledger_subject_open(snug_context *context, const model_file *model, const tensor_type *types,
                         const snug_serving *given, ledger_subject *subject) {
    *subject = (ledger_subject){.has_draft = given->draft, .has_projector = given->projector};
    if (!engine_sizer_open(context, model, types, &subject->model))
        return false;
    if (serving_drafts_with_mtp(given) &&
        !(model_entry_number(model_architecture_entry(model, "nextn_predict_layers"), 0, 0) > 0))
        return fail(context, "%s has no multi-token prediction layer, which --spec-type " MTP_KIND " needs",
                    model->paths[0]);
    if (given->draft && !(model_open(context, given->draft, MODEL_HEADER_ONLY, &subject->draft_file) &&
                          check_draft_stands_alone(context, &subject->draft_file) &&
                          engine_sizer_open(context, &subject->draft_file, NULL, &subject->draft)))
        return false;
    if (given->projector && !model_open(context, given->projector, MODEL_HEADER_ONLY, &subject->projector_file))
        return false;
    return !given->projector || model_architecture_entry(&subject->projector_file, "has_vision_encoder") ||
           model_architecture_entry(&subject->projector_file, "has_audio_encoder") ||
           fail(context, "%s is not a projector: it has no vision or audio encoder", given->projector);
}

void ledger_subject_close(ledger_subject *subject) {
    engine_sizer_close(&subject->model);
    engine_sizer_close(&subject->draft);
    model_close(&subject->draft_file);
    model_close(&subject->projector_file);
}

/* The head is repacked, or pinned for a GPU, while rows are looked up in a plain copy. */
bool ledger_head_may_double(const engine_serving *serving, int type) {
    return serving->gpu_count ? serving->no_mmap : type_may_be_repacked(type) && !serving->no_repack;
}

static void add_item(device_ledger *device, int item, uint64_t bytes, bool estimated) {
    device->items[item] += bytes;
    device->estimated[item] |= estimated && bytes;
}

static void add_buffers(const engine_sizes *sizes, const engine_serving *serving, bool is_draft, ledger *book) {
    for (const engine_buffer *buffer = sizes->buffers.items; buffer < sizes->buffers.items + sizes->buffers.count;
         buffer++)
        add_item(&book->devices[buffer_device(buffer, serving)], is_draft ? ITEM_DRAFT : (int)buffer->kind,
                 buffer->bytes, buffer->estimated);
    book->devices[DEVICE_CPU].idle_mapped_bytes += sizes->idle_mapped_bytes;
}

static void add_second_head(const engine_sizer *sizer, const engine_sizes *sizes, const engine_serving *serving,
                            ledger *book) {
    for (const placed_weight *weight = sizes->weights; weight < sizes->weights + sizes->weight_count; weight++) {
        const model_tensor *tensor = &sizer->tensors[weight->tensor];
        bool is_build_known = serving->gpu_count && !engine_gpu_is_absent(serving);
        if (weight->is_shared && weight->device == DEVICE_CPU && !is_build_known &&
            ledger_head_may_double(serving, tensor->type.id))
            add_item(&book->devices[DEVICE_CPU], ITEM_SECOND_HEAD, tensor->bytes, true);
    }
}

static uint64_t kind_bytes(const engine_sizes *sizes, buffer_kind kind) {
    uint64_t bytes = 0;
    for (size_t i = 0; i < sizes->buffers.count; i++)
        bytes += sizes->buffers.items[i].kind == kind ? sizes->buffers.items[i].bytes : 0;
    return bytes;
}

/* What cannot be rolled back to an earlier token: recurrent state, and a sliding window. */
static uint64_t partial_state_bytes(const engine_sizes *sizes, const engine_serving *serving) {
    return kind_bytes(sizes, BUFFER_RECURRENT) / serving->slots / (1 + sizes->state_snapshots) +
           sizes->window_bytes_per_token * sizes->window_length;
}

static uint64_t slot_state_bytes(const engine_sizes *sizes, const engine_serving *serving) {
    return (sizes->kv_bytes_per_token + SAVED_BYTES_PER_CELL) * sizes->slot_length +
           partial_state_bytes(sizes, serving);
}

/* The server saves a slot before it trims its cache, and keeps one saved slot whatever its size. */
static void add_saved_states(const server_settings *settings, ledger *book) {
    const engine_serving *serving = &settings->engine;
    const engine_sizes *sizes = &book->sizes, *draft = &book->draft_sizes;
    device_ledger *cpu = &book->devices[DEVICE_CPU];
    bool makes_checkpoints = kind_bytes(sizes, BUFFER_RECURRENT) || (sizes->window_length && !serving->swa_full);
    uint64_t checkpoints = MIN(settings->checkpoints, sizes->slot_length / TOKENS_BETWEEN_CHECKPOINTS);
    book->checkpoint_bytes = makes_checkpoints ? partial_state_bytes(sizes, serving) : 0;
    if (makes_checkpoints) /* A draft whose cache has no such part is saved whole. */
        book->checkpoint_bytes += partial_state_bytes(draft, serving) ? partial_state_bytes(draft, serving)
                                                                      : slot_state_bytes(draft, serving);
    add_item(cpu, ITEM_CHECKPOINTS, book->checkpoint_bytes * checkpoints * serving->slots, false);

    uint64_t saved =
        slot_state_bytes(sizes, serving) + slot_state_bytes(draft, serving) + book->checkpoint_bytes * checkpoints;
    book->saved_prompt_bytes = saved;
    if (!settings->cache_ram)
        return;
    /* Without a limit in bytes it keeps a context's worth of tokens. */
    uint64_t limit =
        settings->cache_ram > 0 ? settings->cache_ram * MEBIBYTE : saved * (sizes->context_length / sizes->slot_length);
    add_item(cpu, ITEM_PROMPT_CACHE, limit, settings->cache_ram < 0);
    add_item(cpu, ITEM_PROMPT_CACHE_OVERSHOOT, MAX(limit, saved) + saved - limit, false);
}

/* BLAS expands a whole matrix to floats for each product with a prompt. It takes no experts, and the head sees only
 * one token of each slot. */
static uint64_t blas_work_bytes(const engine_sizer *sizer, const engine_sizes *sizes) {
    uint64_t largest = 0;
    for (const placed_weight *weight = sizes->weights; weight < sizes->weights + sizes->weight_count; weight++) {
        const model_tensor *tensor = &sizer->tensors[weight->tensor];
        if (weight->device == DEVICE_CPU && model_tensor_role(tensor->name).layer >= 0 &&
            !model_tensor_is_expert_stack(tensor))
            largest = MAX(largest, sizeof(float) * model_tensor_weights(tensor));
    }
    return largest;
}

static uint64_t model_program_bytes(const engine_sizer *sizer, const engine_sizes *sizes) {
    return BYTES_PER_VOCABULARY_TOKEN * sizer->vocabulary + BYTES_PER_CELL * sizes->context_length +
           BYTES_PER_TENSOR * sizes->weight_count + (engine_uses_blas() ? blas_work_bytes(sizer, sizes) : 0);
}

static void add_program(const ledger_subject *subject, const engine_serving *serving, ledger *book) {
    uint64_t bytes = PROGRAM_BASE_BYTES +
                     (serving->gpu_count || engine_has_more_than_cpu() ? OTHER_BACK_ENDS_BYTES : 0) +
                     (engine_uses_blas() ? BLAS_LIBRARY_BYTES : 0) + serving->gpu_count * GPU_DRIVER_BYTES +
                     model_program_bytes(&subject->model, &book->sizes);
    if (subject->has_draft)
        bytes += model_program_bytes(&subject->draft, &book->draft_sizes);
    if (serving->mtp) /* A batch's hidden states, as the model puts them out and as the draft takes them in. */
        bytes +=
            2 * sizeof(float) * serving->batch * subject->model.width + BYTES_PER_CELL * book->sizes.context_length;
    add_item(&book->devices[DEVICE_CPU], ITEM_PROGRAM, bytes, true);
}

static uint64_t sum_of_items(const device_ledger *device) {
    uint64_t sum = 0;
    for (int item = 0; item < ITEM_COUNT; item++)
        sum += device->items[item];
    return sum;
}

void ledger_total(const ledger_subject *subject, const server_settings *settings, ledger *book) {
    const engine_serving *serving = &settings->engine;
    memset(book->devices, 0, sizeof book->devices);
    book->device_count = 1 + serving->gpu_count;
    add_buffers(&book->sizes, serving, false, book);
    add_buffers(&book->draft_sizes, serving, true, book);
    if (settings->given.locks_memory)
        book->devices[DEVICE_CPU].idle_mapped_bytes = 0;
    add_second_head(&subject->model, &book->sizes, serving, book);
    add_second_head(&subject->draft, &book->draft_sizes, serving, book);
    add_saved_states(settings, book);
    add_program(subject, serving, book);
    if (subject->has_projector) {
        device_ledger *home = &book->devices[serving->gpu_count && !settings->given.no_projector_offload];
        add_item(home, ITEM_PROJECTOR, projector_weight_bytes(&subject->projector_file), false);
        add_item(home, ITEM_PROJECTOR_WORK,
                 projector_work_bytes(&subject->projector_file, serving->flash_attention != FLASH_OFF), true);
    }
    for (int gpu = 0; gpu < serving->gpu_count; gpu++)
        if (serving->gpus[gpu].integrated)
            add_item(&book->devices[DEVICE_CPU], ITEM_INTEGRATED_GPU, sum_of_items(&book->devices[gpu + 1]), false);

    book->fits = true;
    for (int index = 0; index < book->device_count; index++) {
        device_ledger *device = &book->devices[index];
        add_item(device, ITEM_MARGIN, settings_margin(settings, index), false);
        device->capacity = settings_capacity(settings, index);
        device->left = (int64_t)(device->capacity + device->idle_mapped_bytes) - (int64_t)sum_of_items(device);
        book->fits &= device->left >= 0;
    }
}

/* The server gives a draft the model's context, with caches of its own types. A draft model also has its own layers,
 * and no overrides. */
static bool size_draft(const ledger_subject *subject, const server_settings *settings, ledger *out) {
    engine_serving serving = settings->engine;
    serving.cache_type_k = settings->draft_cache_type_k;
    serving.cache_type_v = settings->draft_cache_type_v;
    serving.draft_tokens = 0;
    if (serving.mtp) {
        serving.mtp = MTP_DRAFT;
        return engine_size(&subject->model, &serving, &out->draft_sizes);
    }
    serving.gpu_layers = serving.gpu_count ? MIN(settings->draft_gpu_layers, subject->draft.layers + 1) : 0;
    serving.override_count = 0;
    serving.cpu_expert_layers = 0;
    return engine_size(&subject->draft, &serving, &out->draft_sizes);
}

static bool require_devices(const engine_sizer *sizer, const engine_sizes *sizes, const engine_serving *serving) {
    for (size_t i = 0; i < sizes->buffers.count; i++)
        if (buffer_device(&sizes->buffers.items[i], serving) == DEVICE_UNKNOWN)
            return fail(sizer->memory.context, "snug cannot tell which device holds llama.cpp's buffer %s",
                        sizes->buffers.items[i].name);
    return true;
}

bool ledger_compute(const ledger_subject *subject, const server_settings *settings, ledger *out) {
    *out = (ledger){0};
    if (!engine_size(&subject->model, &settings->engine, &out->sizes) ||
        ((subject->has_draft || settings->engine.mtp) && !size_draft(subject, settings, out)) ||
        !require_devices(&subject->model, &out->sizes, &settings->engine) ||
        !require_devices(&subject->draft, &out->draft_sizes, &settings->engine))
        return false;
    ledger_total(subject, settings, out);
    return true;
}

void ledger_free(ledger *book) {
    pool_free(&book->sizes.memory);
    pool_free(&book->draft_sizes.memory);
}
