#include "ledger/ledger.h"

#include "base/result.h"
#include "base/size.h"
#include "ledger/boot.h"
#include "ledger/gpus.h"
#include "os/host.h"

#include <stdio.h>
#include <stdlib.h>

typedef struct {
    json_t *rows, *notes;
    uint64_t largest_difference; /* among the figures that are not estimates */
    bool failed;
} comparison;

static void add_row(comparison *out, log_role role, const engine_buffer *projected, const engine_buffer *measured) {
    static const char *const ROLES[ROLE_COUNT] = {"model", "draft", "projector"};
    const engine_buffer *named = projected ? projected : measured;
    int64_t expected = projected ? (int64_t)projected->bytes : 0, found = measured ? (int64_t)measured->bytes : 0;
    bool estimated = named->estimated || (role == ROLE_PROJECTOR && named->kind == BUFFER_COMPUTE);
    if (!estimated)
        out->largest_difference = MAX(out->largest_difference, (uint64_t)llabs(found - expected));
    out->failed |=
        json_array_append_new(out->rows, json_pack("{s:s, s:s, s:o, s:I, s:I, s:b}", "of", ROLES[role], "kind",
                                                   LEDGER_ITEMS[named->kind].name, "name", result_text(named->name),
                                                   "projected_bytes", (json_int_t)expected, "measured_bytes",
                                                   (json_int_t)found, "estimated", estimated)) != 0;
}

/* A GPU's buffers of one kind are one. Only its back end knows which host buffers it pins, so without it they are one
 * too. A buffer of no known device keeps its name. */
static buffer_list merge_by_device(const buffer_list *list, const engine_serving *serving) {
    buffer_list merged = {0};
    for (const engine_buffer *buffer = list->items; buffer < list->items + list->count; buffer++) {
        int device = buffer_device(buffer, serving);
        bool keeps_name = device == DEVICE_UNKNOWN || (device == DEVICE_CPU && !engine_gpu_is_absent(serving));
        engine_buffer *into =
            buffer_named(&merged, buffer->kind, keeps_name ? buffer->name : engine_device_name(serving, device));
        into->bytes += buffer->bytes;
        into->estimated |= buffer->estimated;
    }
    return merged;
}

static void note_unplaced(comparison *out, const buffer_list *measured, const engine_serving *serving) {
    for (const engine_buffer *buffer = measured->items; buffer < measured->items + measured->count; buffer++) {
        if (buffer_device(buffer, serving) != DEVICE_UNKNOWN)
            continue;
        char note[256];
        snprintf(note, sizeof note,
                 "snug cannot tell which device holds the log's buffer %s (%s, %s), so it is counted on none.",
                 buffer->name, LEDGER_ITEMS[buffer->kind].label, size_describe(buffer->bytes).text);
        out->failed |= json_array_append_new(out->notes, result_text(note)) != 0;
    }
}

static void compare_lists(comparison *out, log_role role, const buffer_list *projected, const buffer_list *measured) {
    for (buffer_kind kind = 0; kind < BUFFER_KINDS; kind++) {
        for (const engine_buffer *buffer = projected->items; buffer < projected->items + projected->count; buffer++)
            if (buffer->kind == kind)
                add_row(out, role, buffer, buffer_find(measured, kind, buffer->name));
        for (const engine_buffer *buffer = measured->items; buffer < measured->items + measured->count; buffer++)
            if (buffer->kind == kind && !buffer_find(projected, kind, buffer->name))
                add_row(out, role, NULL, buffer);
    }
}

static void compare_model(comparison *out, log_role role, const engine_serving *serving, const engine_sizes *sizes,
                          const server_log *log) {
    buffer_list projected = merge_by_device(&sizes->buffers, serving),
                measured = merge_by_device(&log->buffers[role], serving);
    note_unplaced(out, &measured, serving);
    compare_lists(out, role, &projected, &measured);
}

static void compare_projector(comparison *out, const engine_serving *serving, const ledger *book,
                              const server_log *log) {
    buffer_list projected = {0};
    for (int device = 0; device < book->device_count; device++) {
        const uint64_t *items = book->devices[device].items;
        if (!items[ITEM_PROJECTOR])
            continue;
        buffer_named(&projected, BUFFER_MODEL, "all")->bytes = items[ITEM_PROJECTOR];
        buffer_named(&projected, BUFFER_COMPUTE, engine_device_name(serving, device))->bytes =
            items[ITEM_PROJECTOR_WORK];
    }
    compare_lists(out, ROLE_PROJECTOR, &projected, &log->buffers[ROLE_PROJECTOR]);
}

bool ledger_follow_split(const ledger_subject *subject, const server_log *log, server_settings *settings,
                         ledger *book) {
    engine_serving *serving = &settings->engine;
    const engine_sizer *sizer = &subject->model;
    if (serving->gpu_count < 2 || !serving->gpu_layers || settings->given.tensor_split)
        return true;
    int64_t layer_bytes[MAX_LAYERS + 1] = {0}, layer = sizer->layers + 1 - serving->gpu_layers;
    for (const placed_weight *weight = book->sizes.weights; weight < book->sizes.weights + book->sizes.weight_count;
         weight++)
        if (weight->device != DEVICE_CPU)
            layer_bytes[gpus_layer_of(sizer, weight)] += (int64_t)sizer->tensors[weight->tensor].bytes;
    buffer_list logged = merge_by_device(&log->buffers[ROLE_MODEL], serving);
    for (int gpu = 0; gpu < serving->gpu_count; gpu++) {
        const engine_buffer *weights = buffer_find(&logged, BUFFER_MODEL, serving->gpus[gpu].name);
        int64_t left = weights ? (int64_t)weights->bytes : 0, first = layer;
        while (layer <= sizer->layers && (gpu == serving->gpu_count - 1 || left > layer_bytes[layer] / 2))
            left -= layer_bytes[layer++];
        serving->split[gpu] = (float)(layer - first);
    }
    ledger_free(book);
    return ledger_compute(subject, settings, book);
}

bool verify_against_log(const ledger_subject *subject, const server_settings *settings, const ledger *book,
                        const server_log *log, json_t *result) {
    snug_context *context = subject->model.memory.context;
    comparison out = {.rows = json_array(), .notes = json_object_get(result, "notes")};
    compare_model(&out, ROLE_MODEL, &settings->engine, &book->sizes, log);
    compare_model(&out, ROLE_DRAFT, &settings->engine, &book->draft_sizes, log);
    compare_projector(&out, &settings->engine, book, log);
    bool agrees = out.largest_difference <= MEBIBYTE;
    return result_set(context, result, "measured",
                      json_pack("{s:o, s:I, s:b}", "buffers", out.rows, "largest_difference_bytes",
                                (json_int_t)out.largest_difference, "agrees", agrees)) &&
           (!out.failed || fail_out_of_memory(context)) &&
           (agrees || result_set(context, result, "verdict", json_string("FAIL")));
}

/* What may be resident after one request: all but the room for saved prompts, and the margin. */
static uint64_t projected_resident_bytes(const ledger *book) {
    uint64_t bytes = 0;
    for (int item = 0; item < ITEM_COUNT; item++)
        if (item != ITEM_PROMPT_CACHE && item != ITEM_PROMPT_CACHE_OVERSHOOT && item != ITEM_CHECKPOINTS &&
            item != ITEM_MARGIN)
            bytes += book->devices[DEVICE_CPU].items[item];
    return bytes;
}

static json_t *resident_json(const ledger *book, const boot_record *record, int64_t prompt_tokens) {
    json_t *samples = json_array();
    for (const memory_sample *sample = record->samples; sample < record->samples + record->sample_count; sample++)
        json_array_append_new(
            samples, json_pack("{s:f, s:I}", "seconds", sample->seconds, "bytes", (json_int_t)sample->resident_bytes));
    return json_pack("{s:I, s:I, s:I, s:I, s:f, s:I, s:o}", "projected_bytes",
                     (json_int_t)projected_resident_bytes(book), "booted_bytes", (json_int_t)record->booted_bytes,
                     "settled_bytes", (json_int_t)record->settled_bytes, "peak_bytes", (json_int_t)record->peak_bytes,
                     "boot_seconds", record->boot_seconds, "prompt_tokens", (json_int_t)prompt_tokens, "samples",
                     samples);
}

static bool check_bootable(const ledger_subject *subject, const server_settings *settings, const ledger *book) {
    snug_context *context = subject->model.memory.context;
    if (engine_gpu_is_absent(&settings->engine))
        return fail(context,
                    "--verify needs the GPU, and it is not in this machine; boot there, and pass the log to --log");
    uint64_t needed = projected_resident_bytes(book) - book->devices[DEVICE_CPU].idle_mapped_bytes,
             free = host_free_memory();
    return needed <= free || fail(context, "--verify would take %s of RAM, and this machine has %s free",
                                  size_describe(needed).text, size_describe(free).text);
}

bool verify_by_booting(const ledger_subject *subject, const server_settings *settings, const ledger *book,
                       const char *program, json_t *result) {
    snug_context *context = subject->model.memory.context;
    pool memory = {.context = context};
    boot_record *record = POOL_ARRAY(&memory, boot_record, 1);
    snug_strings arguments = settings_arguments(&memory, settings, subject->model.model->paths[0]);
    int64_t usable = MIN(book->sizes.slot_length, subject->model.training_context);
    int64_t prompt_tokens = MAX(MIN(settings->engine.micro_batch, usable - 8), 1);
    bool ok = !memory.failed && check_bootable(subject, settings, book) &&
              boot_server(context, program, arguments, prompt_tokens, record) &&
              verify_against_log(subject, settings, book, &record->log, result) &&
              result_set(context, result, "measured.resident", resident_json(book, record, prompt_tokens));
    pool_free(&memory);
    return ok;
}
