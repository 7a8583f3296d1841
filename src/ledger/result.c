#include "ledger/ledger.h"

#include "base/result.h"

#include <stdio.h>

/* Takes `into`, which may be NULL. */
static json_t *with_items(json_t *into, const device_ledger *device) {
    json_t *estimated = json_array();
    int failures = 0;
    for (int item = 0; item < ITEM_COUNT; item++) {
        char key[48];
        snprintf(key, sizeof key, "%s_bytes", LEDGER_ITEMS[item].name);
        failures |= json_object_set_new(into, key, json_integer((json_int_t)device->items[item]));
        if (device->estimated[item])
            failures |= json_array_append_new(estimated, json_string(key));
    }
    failures |= json_object_set_new(into, "idle_mapped_bytes", json_integer((json_int_t)device->idle_mapped_bytes));
    failures |= json_object_set_new(into, "needed_bytes", json_integer((json_int_t)device->capacity - device->left));
    failures |= json_object_set_new(into, "estimated", estimated);
    return result_finish(into, !failures);
}

static json_t *buffers_on(const ledger *book, const engine_serving *serving, int device) {
    json_t *list = json_array();
    const buffer_list *buffers = &book->sizes.buffers;
    for (const engine_buffer *buffer = buffers->items; buffer < buffers->items + buffers->count; buffer++)
        if (buffer_device(buffer, serving) == device)
            json_array_append_new(list, json_pack("{s:s, s:o, s:I, s:b}", "kind", LEDGER_ITEMS[buffer->kind].name,
                                                  "name", result_text(buffer->name), "bytes", (json_int_t)buffer->bytes,
                                                  "estimated", buffer->estimated));
    return list;
}

static json_t *devices_json(const ledger_subject *subject, const server_settings *settings, const ledger *book) {
    const engine_serving *serving = &settings->engine;
    json_t *list = json_array();
    for (int index = 0; index < book->device_count; index++) {
        const device_ledger *device = &book->devices[index];
        const engine_gpu *gpu = index == DEVICE_CPU ? NULL : &serving->gpus[index - 1];
        json_t *entry =
            json_pack("{s:o, s:o, s:b, s:I, s:b, s:I, s:o}", "name", result_text(engine_device_name(serving, index)),
                      "description", result_text(gpu ? gpu->description : "RAM"), "present", !gpu || gpu->handle,
                      "capacity_bytes", (json_int_t)device->capacity, "capacity_given",
                      gpu ? serving_vram_count(&settings->given) > 0 : settings->given.ram != 0, "left_bytes",
                      (json_int_t)device->left, "buffers", buffers_on(book, serving, index));
        int64_t layers = 0;
        for (int64_t layer = 0; layer <= subject->model.layers; layer++)
            layers += engine_layer_device(serving, subject->model.layers, layer) == index;
        json_object_set_new(entry, "layers", json_integer(layers));
        if (json_array_append_new(list, with_items(entry, device)) != 0)
            return result_finish(list, false);
    }
    return list;
}

static json_t *total_json(const ledger *book) {
    device_ledger total = {0};
    for (const device_ledger *device = book->devices; device < book->devices + book->device_count; device++) {
        for (int item = 0; item < ITEM_COUNT; item++) {
            total.items[item] += item == ITEM_INTEGRATED_GPU ? 0 : device->items[item];
            total.estimated[item] |= device->estimated[item];
        }
        total.idle_mapped_bytes += device->idle_mapped_bytes;
        total.left += device->left - (int64_t)(device->capacity - device->items[ITEM_INTEGRATED_GPU]);
    }
    return with_items(json_object(), &total);
}

static json_t *notes_json(const ledger_subject *subject, const server_settings *settings, const ledger *book) {
    const engine_serving *serving = &settings->engine;
    const snug_serving *given = &settings->given;
    const struct {
        bool applies;
        const char *sentence;
    } notes[] = {
        {engine_gpu_is_absent(serving),
         serving->gpu_count > 1
             ? "The GPUs are not in this machine: their compute buffers are estimated from the CPU's."
             : "The GPU is not in this machine: its compute buffer is estimated from the CPU's."},
        {!serving->gpu_count && !given->devices &&
             (given->gpu_layers || serving->cpu_expert_layers || serving->override_count),
         "This machine has no GPU, so everything is on the CPU. Give --vram to plan for one."},
        {given->is_ik, "The command is for ik_llama.cpp's llama-server. Weights are exact, but other buffers are "
                       "mainline llama.cpp's."},
        {book->sizes.slot_length > subject->model.training_context,
         "A slot is longer than the model's training context. llama-server allocates all of it, but caps each "
         "request."},
        {settings->cache_ram < 0 && book->checkpoint_bytes,
         "With --cache-ram -1, many short prompts can grow this model's cache without bound."},
    };
    json_t *list = json_array();
    for (size_t i = 0; i < COUNT_OF(notes); i++)
        if (notes[i].applies)
            json_array_append_new(list, json_string(notes[i].sentence));
    return list;
}

json_t *ledger_result(const ledger_subject *subject, const server_settings *settings, const ledger *book,
                      const char *model_path) {
    snug_context *context = subject->model.memory.context;
    const engine_sizes *sizes = &book->sizes;
    pool memory = {.context = context};
    json_t *result = result_new(context, "snug.ledger/1");
    bool ok =
        result && model_add_header_input(context, subject->model.model, "model", result) &&
        (!subject->has_draft || model_add_header_input(context, &subject->draft_file, "draft", result)) &&
        (!subject->has_projector || model_add_header_input(context, &subject->projector_file, "projector", result)) &&
        result_set(context, result, "settings", settings_json(&settings->engine)) &&
        result_set(context, result, "settings.cache_ram", json_integer(settings->cache_ram)) &&
        result_set(context, result, "settings.checkpoints", json_integer(settings->checkpoints)) &&
        result_set(context, result, "context",
                   json_pack("{s:I, s:I, s:I, s:I, s:I}", "length", (json_int_t)sizes->context_length, "slot_length",
                             (json_int_t)sizes->slot_length, "kv_bytes_per_token",
                             (json_int_t)sizes->kv_bytes_per_token, "window_length", (json_int_t)sizes->window_length,
                             "window_bytes_per_token", (json_int_t)sizes->window_bytes_per_token)) &&
        result_set(context, result, "devices", devices_json(subject, settings, book)) &&
        result_set(context, result, "total", total_json(book)) &&
        result_set(context, result, "notes", notes_json(subject, settings, book)) &&
        result_set(context, result, "remedies", book->fits ? json_array() : ledger_remedies(subject, settings, book)) &&
        result_set(context, result, "command", settings_command(&memory, settings, model_path)) &&
        (!settings->given.passed_flags.count ||
         result_set(context, result, "passed_flags", settings_passed_flags(&memory, &settings->given))) &&
        result_set(context, result, "fits", json_boolean(book->fits)) &&
        result_set(context, result, "verdict", json_string(book->fits ? "PASS" : "FAIL"));
    pool_free(&memory);
    return result_finish(result, ok);
}
