/* The settings that `fit` chooses for a machine, and the room that they leave for weights. */
#include "ledger/placement.h"

#include "base/size.h"
#include "format/model_layout.h"
#include "format/protected_tensor.h"
#include "ledger/gpus.h"

#include <stdio.h>

enum {
    DEFAULT_CONTEXT = 8192,
    SMALLEST_MICRO_BATCH = 128,
    FEWEST_CHECKPOINTS = 2, /* the server makes two near the end of each prompt */
    MAX_ASSUMPTIONS = 8 + MAX_GPUS,
};
/* The log gives sizes to 0.01 MiB, and a graph may be split otherwise once the types are chosen. */
#define SLACK_BYTES ((int64_t)MEBIBYTE / 4)

typedef struct {
    machine_budget *budget;
    ledger_subject subject;
    server_settings settings;
    ledger book;
    device_room rooms[BUDGET_DEVICES];
} planner;

static bool choose_machine(planner *plan, const snug_serving *wanted) {
    pool *memory = &plan->budget->memory;
    const model_file *model = plan->budget->model;
    snug_serving given = *wanted;
    engine_gpu gpus[MAX_GPUS];
    /* A mapped file stays resident beside the copies that llama.cpp makes of it for a GPU or a repacked layout. */
    given.no_mmap = true;
    int sizes = serving_vram_count(wanted),
        present = given.devices || (given.ram && !sizes) ? 0 : engine_find_gpus(gpus, false);
    /* An integrated GPU adds no memory, and only Apple's is sure to add speed. A --vram means another machine's. */
    if (present && gpus[0].integrated && (sizes || !engine_is_metal(gpus[0].name)))
        present = 0;
    if (!given.devices && present >= sizes)
        given.devices = gpus_names(memory, gpus, sizes ? sizes : present);
    double trained = model_entry_number(model_architecture_entry(model, "context_length"), 0, 0);
    double layers = model_entry_number(model_architecture_entry(model, "block_count"), 0, 0);
    if (!(trained >= 1 && trained <= INT32_MAX && layers >= 1 && layers <= MAX_LAYERS))
        return fail(memory->context, "%s lacks a usable context length or block count", model->paths[0]);
    if (!given.context_length.given)
        given.context_length = (snug_optional){true, (int64_t)MIN(trained, DEFAULT_CONTEXT)};
    if (memory->failed || !settings_resolve(memory, &given, (int64_t)trained, (int64_t)layers, &plan->settings))
        return false;
    const engine_serving *engine = &plan->settings.engine;
    for (int gpu = 0; gpu < engine->gpu_count; gpu++)
        if (engine->gpus[gpu].integrated && (engine->gpu_count > 1 || !engine_is_metal(engine->gpus[gpu].name)))
            return fail(memory->context,
                        "fit plans for GPUs with memory of their own; for an integrated one, give --ram alone");
    return true;
}

/* Only the room for streaming CPU weights to a GPU depends on their types. It is planned at half as many bits again as
 * the whole machine affords. */
static tensor_type *planning_types(planner *plan) {
    const model_file *model = plan->budget->model;
    double capacity = 0;
    for (int device = 0; device <= plan->settings.engine.gpu_count; device++)
        if (device == DEVICE_CPU || !plan->settings.engine.gpus[device - 1].integrated)
            capacity += (double)settings_capacity(&plan->settings, device);
    double bits = 1.5 * 8 * capacity / (double)MAX(model_parameters(model), 1);
    tensor_type planned = tensor_type_of(bits <= 4.5 ? GGML_TYPE_Q4_0 : bits <= 6 ? GGML_TYPE_Q5_1 : GGML_TYPE_Q8_0);
    tensor_type *types = POOL_ARRAY(&plan->budget->memory, tensor_type, model->tensor_count);
    for (size_t i = 0; types && i < model->tensor_count; i++) {
        const model_tensor *tensor = &model->tensors[i];
        double own_bits = tensor_type_bits(&tensor->type);
        bool keeps = tensor_protection(tensor) || tensor->shape[0] % planned.block ||
                     own_bits <= MAX(bits, tensor_type_bits(&planned));
        types[i] = keeps ? tensor->type : planned;
    }
    return types;
}

static void retotal(planner *plan) {
    ledger_total(&plan->subject, &plan->settings, &plan->book);
    placement_rooms(&plan->subject, &plan->settings, &plan->book, plan->rooms);
}

static bool resize(planner *plan) {
    ledger_free(&plan->book);
    if (!ledger_compute(&plan->subject, &plan->settings, &plan->book))
        return false;
    retotal(plan);
    return true;
}

static int64_t spare_ram(const planner *plan) {
    return plan->rooms[BUDGET_CPU].bytes - (int64_t)plan->rooms[BUDGET_CPU].source_bytes - (int64_t)(8 * MEBIBYTE);
}

/* A CPU reads prompts hardly faster in large micro-batches, so where RAM is short their buffer goes to the weights. */
static bool choose_micro_batch(planner *plan) {
    engine_serving *engine = &plan->settings.engine;
    const device_ledger *cpu = &plan->book.devices[DEVICE_CPU];
    while (!plan->settings.given.micro_batch && !engine->gpu_count && spare_ram(plan) < 0 &&
           engine->micro_batch > SMALLEST_MICRO_BATCH && cpu->items[BUFFER_COMPUTE] > cpu->capacity / 32) {
        engine->micro_batch /= 2;
        if (!resize(plan))
            return false;
    }
    return true;
}

/* Saved states change no answer, so beyond a few checkpoints they get only the RAM that the weights cannot use. */
static void choose_saved_states(planner *plan) {
    server_settings *settings = &plan->settings;
    int64_t each = (int64_t)plan->book.checkpoint_bytes * settings->engine.slots;
    if (!settings->given.checkpoints.given && each) {
        settings->checkpoints = 0;
        retotal(plan);
        int64_t fewest = MIN(FEWEST_CHECKPOINTS, (int64_t)plan->book.devices[DEVICE_CPU].capacity / 16 / each);
        settings->checkpoints = MIN(MAX(fewest, spare_ram(plan) / 2 / each), DEFAULT_CHECKPOINTS);
        retotal(plan);
    }
    int64_t saved = (int64_t)plan->book.saved_prompt_bytes + (int64_t)MEBIBYTE;
    if (!settings->given.cache_ram.given && spare_ram(plan) >= 2 * saved) {
        int64_t mebibytes = (spare_ram(plan) - saved) / (int64_t)MEBIBYTE;
        settings->cache_ram = MIN(mebibytes, DEFAULT_CACHE_RAM);
        retotal(plan);
    }
}

/* In the units of --ram and --vram. */
static size_label memory_describe(uint64_t bytes) {
    size_label label;
    double mebibytes = (double)bytes / (double)MEBIBYTE;
    snprintf(label.text, sizeof label.text, "%.1f %s", mebibytes < 1024 ? mebibytes : mebibytes / 1024,
             mebibytes < 1024 ? "MiB" : "GiB");
    return label;
}

static bool check_room(const planner *plan, int device) {
    const device_ledger *entry = &plan->book.devices[device];
    if (plan->rooms[device].bytes > SLACK_BYTES && plan->rooms[device].bits > 0)
        return true;
    return fail(plan->budget->memory.context,
                "%s of %s leaves no room for weights at -c %lld: caches take %s, compute buffers %s, the margin %s and "
                "the rest %s; "
                "shorten the context or give more memory",
                memory_describe(entry->capacity).text, device == DEVICE_CPU ? "RAM" : "VRAM",
                (long long)plan->settings.engine.context_length,
                memory_describe(entry->items[BUFFER_KV] + entry->items[BUFFER_RECURRENT]).text,
                memory_describe(entry->items[BUFFER_COMPUTE]).text, memory_describe(entry->items[ITEM_MARGIN]).text,
                memory_describe(entry->capacity - plan->rooms[device].bytes - entry->items[BUFFER_KV] -
                                entry->items[BUFFER_RECURRENT] - entry->items[BUFFER_COMPUTE] -
                                entry->items[ITEM_MARGIN])
                    .text);
}

static bool record_homes(planner *plan) {
    machine_budget *budget = plan->budget;
    const engine_sizer *sizer = &plan->subject.model;
    const engine_sizes *sizes = &plan->book.sizes;
    budget->homes = POOL_ARRAY(&budget->memory, budget_home, budget->model->tensor_count);
    for (size_t i = 0; budget->homes && i < sizes->weight_count; i++) {
        const placed_weight *weight = &sizes->weights[i];
        const model_tensor *tensor = &sizer->tensors[weight->tensor];
        budget_home *home = &budget->homes[weight->tensor];
        home->is_cpu_head = weight->is_tied_head && weight->device == DEVICE_CPU && home->on[BUDGET_CPU];
        home->on[weight->device] = true;
        home->gpu = MAX((int)home->gpu, weight->device);
        if (weight->device != DEVICE_CPU || weight->is_lookup)
            continue;
        bool is_routed = model_tensor_is_expert_stack(tensor) && sizer->experts;
        home->cpu_share = is_routed ? (double)sizer->experts_used / (double)sizer->experts : 1;
        budget->largest_streamed_bytes = MAX(budget->largest_streamed_bytes, tensor->bytes);
    }
    return budget->homes;
}

static bool pin_settings(planner *plan) {
    const engine_serving *engine = &plan->settings.engine;
    snug_serving *pinned = &plan->budget->serving;
    plan->budget->slot_length = plan->book.sizes.slot_length;
    *pinned = plan->settings.given;
    pinned->ram = settings_capacity(&plan->settings, DEVICE_CPU);
    if (!serving_vram_count(pinned))
        for (int gpu = 0; gpu < engine->gpu_count; gpu++)
            pinned->vram_by_gpu[gpu] = MAX(settings_capacity(&plan->settings, 1 + gpu), 1);
    if (engine->gpu_count > 1)
        pinned->tensor_split = gpus_split_word(&plan->budget->memory, engine);
    pinned->context_length = (snug_optional){true, engine->context_length};
    pinned->micro_batch = engine->micro_batch;
    pinned->gpu_layers = pool_format(&plan->budget->memory, "%lld", (long long)engine->gpu_layers);
    pinned->cpu_expert_layers = (snug_optional){true, engine->cpu_expert_layers};
    pinned->cache_ram = (snug_optional){true, plan->settings.cache_ram};
    pinned->checkpoints = (snug_optional){true, plan->settings.checkpoints};
    for (int device = 0; device <= engine->gpu_count; device++) {
        if (!check_room(plan, device))
            return false;
        plan->budget->bytes[device] = plan->rooms[device].bytes - SLACK_BYTES;
    }
    return pinned->gpu_layers;
}

static bool state_assumptions(planner *plan, const snug_serving *wanted) {
    pool *memory = &plan->budget->memory;
    const server_settings *settings = &plan->settings;
    const engine_serving *engine = &settings->engine;
    const snug_serving *pinned = &plan->budget->serving;
    const char **lines = POOL_ARRAY(memory, const char *, MAX_ASSUMPTIONS);
    size_t count = 0;
    if (!lines)
        return false;
    if (!wanted->ram)
        lines[count++] = pool_format(memory, "RAM is this machine's, or its container's limit: %s.",
                                     memory_describe(pinned->ram).text);
    if (!engine->gpu_count)
        lines[count++] = "No GPU is used; give --vram to plan for one.";
    for (int gpu = 0; gpu < engine->gpu_count && !serving_vram_count(wanted); gpu++)
        lines[count++] = pool_format(memory, "%s GPU is %s, with %s free.", engine->gpu_count > 1 ? "One" : "The",
                                     engine->gpus[gpu].name, memory_describe(engine->gpus[gpu].free_bytes).text);
    if (engine->gpu_count && engine->gpus[0].integrated)
        lines[count++] = "The GPU's memory is a part of the RAM, and counts against both limits.";
    if (!wanted->context_length.given)
        lines[count++] =
            pool_format(memory, "The context is %lld tokens; set it with -c.", (long long)engine->context_length);
    if (engine->gpu_count)
        lines[count++] = pool_format(memory, "The %s %lld of %lld layers, the head included.",
                                     engine->gpu_count > 1 ? "GPUs hold" : "GPU holds", (long long)engine->gpu_layers,
                                     (long long)plan->subject.model.layers + 1);
    if (engine->gpu_count && engine->cpu_expert_layers)
        lines[count++] = pool_format(memory, "The experts of the first %lld layers stay on the CPU.",
                                     (long long)engine->cpu_expert_layers);
    if (!wanted->micro_batch && engine->micro_batch != 512)
        lines[count++] = pool_format(memory, "The micro-batch is cut to %lld tokens, to leave room for weights.",
                                     (long long)engine->micro_batch);
    if (!wanted->cache_ram.given && !settings->cache_ram)
        lines[count++] = "The server's prompt cache is off, to leave room for weights; keep one with --cache-ram.";
    plan->budget->assumptions = (snug_strings){lines, count};
    return !memory->failed;
}

bool budget_plan(snug_context *context, const model_file *model, const snug_serving *wanted, machine_budget *budget) {
    *budget = (machine_budget){.memory = {.context = context}, .model = model};
    planner plan = {.budget = budget};
    const tensor_type *types = NULL;
    bool ok = choose_machine(&plan, wanted) && (types = planning_types(&plan)) &&
              ledger_subject_open(context, model, types, wanted, &plan.subject);
    if (!wanted->cache_ram.given)
        plan.settings.cache_ram = 0;
    if (!wanted->checkpoints.given)
        plan.settings.checkpoints = FEWEST_CHECKPOINTS;
    ok = ok && placement_choose(&plan.subject, &plan.settings) && resize(&plan) && choose_micro_batch(&plan);
    if (ok)
        choose_saved_states(&plan);
    ok = ok && pin_settings(&plan) && record_homes(&plan) && state_assumptions(&plan, wanted);
    ledger_free(&plan.book);
    ledger_subject_close(&plan.subject);
    return ok;
}
