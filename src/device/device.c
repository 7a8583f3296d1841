/* Choosing a device, opening and closing it, and saying what it did. */
#include "base/size.h"
#include "base/text.h"
#include "device/state.h"
#include "engine/backend_guard.h"
#include "engine/serving.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_SLAB_FLOATS = 64 << 20 };
/* A stage reaches less of a device's peak than of the CPU's, since its other ops pass through memory one by one. */
static const double LEAST_GAIN = 2;

static bool start_backend(device *self, void *user) {
    (void)user;
    size_t bytes = ggml_tensor_overhead() * MOST_TERMS + ggml_graph_overhead_custom(MOST_TERMS, false);
    self->pending.terms = ggml_init((struct ggml_init_params){bytes, NULL, true});
    self->backend = ggml_backend_dev_init(self->handle, NULL);
    if (!self->pending.terms || !self->backend)
        return fail(self->context, "llama.cpp cannot start device %s; --device cpu works without it", self->name);
    pending_reset(self);
    return true;
}

static void stop_backend(void *user) {
    device *self = user;
    device_free_buffers(self);
    ggml_backend_free(self->backend);
}

/* A lost device keeps its buffers, since ggml may hang or abort on freeing them. */
static void close_device(device *self) {
    if (!self->is_lost)
        engine_guard_device(stop_backend, self);
    ggml_free(self->pending.terms);
    pool_free(&self->pending.memory);
    free(self->slabs);
    free(self);
}

static bool does_any_work(const device *self) {
    return self->does[WORK_EXACT] || self->does[WORK_APPROXIMATE] || self->does[WORK_SUMS];
}

static bool is_software(const char *description) {
    static const char *const NAMES[] = {"llvmpipe", "lavapipe", "SwiftShader", "Microsoft Basic Render"};
    for (size_t i = 0; i < COUNT_OF(NAMES); i++)
        if (strcasestr(description, NAMES[i]))
            return true;
    return false;
}

/* Work of a kind that it does not do takes the CPU's time. */
static bool outruns_the_cpu(snug_context *context) {
    product_speeds cpu, own;
    if (!cpu_speeds(context, &cpu) || !device_speeds(context, &own))
        return false;
    double gain =
        (1 / cpu.exact + 1 / cpu.approximate) /
        (1 / (own.exact > 0 ? own.exact : cpu.exact) + 1 / (own.approximate > 0 ? own.approximate : cpu.approximate));
    return gain >= LEAST_GAIN || fail(context, "it multiplies only %.2g times as fast as the CPU", gain);
}

static bool open_device(snug_context *context, const engine_gpu *gpu, bool must_be_faster) {
    device *self = malloc(sizeof *self);
    if (!self)
        return fail_out_of_memory(context);
    uint64_t cap = context->settings.device_memory ? context->settings.device_memory : UINT64_MAX;
    *self = (device){context,
                     gpu->handle,
                     ggml_backend_dev_name(gpu->handle),
                     .capacity = MIN(gpu->total_bytes, cap),
                     .is_software = is_software(ggml_backend_dev_description(gpu->handle)),
                     .lock = PTHREAD_MUTEX_INITIALIZER,
                     .pending.memory.context = context};
    const char *back_end = ggml_backend_reg_name(ggml_backend_dev_backend_reg(gpu->handle));
    self->prefers_bf16 = strcmp(back_end, "CUDA") == 0;
    self->slab_floats = (int64_t)MIN(self->capacity / 256, MOST_SLAB_FLOATS);
    /* The rest is for ggml's own buffers. An integrated GPU's memory is the machine's. */
    self->budget = MIN(self->capacity, gpu->free_bytes / 8 * 7);
    /* Ranks on one host may all have chosen this card. */
    if (context->settings.team && !context->settings.device_memory)
        self->budget /= MAX(context->settings.team->sharing_memory, 1);
    if (gpu->integrated)
        self->budget = MIN(self->budget, context->memory / 4);
    context->device = self;
    context->close_device = close_device;
    if (!device_run(self, start_backend, NULL) || !device_probe(self) ||
        !(does_any_work(self) || fail(context, "device %s can do none of the work; use --device cpu", self->name)) ||
        (must_be_faster && !outruns_the_cpu(context))) {
        context_close_device(context);
        return false;
    }
    /* Without its number, which two cards of one make differ in. */
    snprintf(self->identity, sizeof self->identity, "%s, %.160s, %" PRIu64 " bytes, work %d%d%d", back_end,
             gpu->description, self->capacity, self->does[WORK_EXACT], self->does[WORK_APPROXIMATE],
             self->does[WORK_SUMS]);
    context_note(context, "Multiplying on %s (%s), within %s.", self->name, gpu->description,
                 size_describe(self->budget).text);
    return true;
}

/* Nobody asked for it, so a GPU that is busy, is slow or will not work is no reason to stop. */
static bool open_default(snug_context *context) {
    engine_gpu gpus[MAX_GPUS];
    int count = engine_find_gpus(gpus, false);
    for (const engine_gpu *gpu = gpus; gpu < gpus + count; gpu++) {
        if (is_software(gpu->description))
            continue;
        if (gpu->free_bytes < gpu->total_bytes / 4) {
            context_note(context, "Passing over %s, which has only %s free. Work begun on it cannot go on elsewhere.",
                         gpu->name, size_describe(gpu->free_bytes).text);
            continue;
        }
        if (open_device(context, gpu, true))
            return true;
        if (!context_running(context))
            return false;
        context_note(context, "Passing over %s: %s.", gpu->name, context->error);
        context_forget_error(context);
    }
    return true;
}

/* Of a list such as llama-server takes, the first does the work. */
static bool open_named(snug_context *context, const char *name) {
    engine_gpu gpus[MAX_GPUS];
    int count = engine_find_gpus(gpus, true), length = (int)strcspn(name, ",");
    for (const engine_gpu *gpu = gpus; gpu < gpus + count; gpu++)
        if (strncasecmp(gpu->name, name, length) == 0 && !gpu->name[length])
            return open_device(context, gpu, false);
    text names = {0};
    text_printf(&names, "cpu");
    for (const engine_gpu *gpu = gpus; gpu < gpus + count; gpu++)
        text_printf(&names, ", %s (%s)", gpu->name, gpu->description);
    char *listed = text_finish(&names);
    context_record_error(context, "this llama.cpp has no device called '%.*s'; it has %s", length, name,
                         listed ? listed : "cpu");
    free(listed);
    return false;
}

bool device_start(snug_context *context) {
    const char *name = context->device_name;
    if (!context->device_is_chosen && strcasecmp(name, "cpu") != 0 && strcasecmp(name, "none") != 0 &&
        !(*name ? open_named(context, name) : open_default(context)))
        return false;
    return context->device_is_chosen = true;
}

const char *device_identity(const snug_context *context) {
    return context->device ? context->device->identity : "";
}

const char *device_calibrates(const snug_context *context) {
    return !device_multiplies(context, true) ? NULL : context->device->prefers_bf16 ? "bf16" : "f16";
}

static json_t *describe(const device *self) {
    return json_pack("{s:o, s:I, s:{s:b, s:b, s:b}, s:o, s:I, s:I, s:f, s:{s:I, s:I, s:I, s:I}, s:I}", "description",
                     result_text(ggml_backend_dev_description(self->handle)), "memory_bytes",
                     (json_int_t)self->capacity, "does", "exact", self->does[WORK_EXACT], "approximate",
                     self->does[WORK_APPROXIMATE], "sums", self->does[WORK_SUMS], "probe_error",
                     result_real(self->probe_error), "trips", (json_int_t)self->done.trips, "ops_on_cpu",
                     (json_int_t)self->done.ops_on_cpu, "operations", self->done.operations, "moved_bytes", "weights",
                     (json_int_t)self->done.moved[TRAFFIC_WEIGHTS], "sums", (json_int_t)self->done.moved[TRAFFIC_SUMS],
                     "activations", (json_int_t)self->done.moved[TRAFFIC_ACTIVATIONS], "products",
                     (json_int_t)self->done.moved[TRAFFIC_PRODUCTS], "peak_bytes", (json_int_t)self->done.peak_bytes);
}

bool device_record(snug_context *context, json_t *result) {
    device *self = context->device;
    if (!self)
        return result_set(context, result, "settings.device", json_string("cpu"));
    bool ok = result_set(context, result, "settings.device", result_text(self->name)) &&
              result_set(context, result, "device", describe(self));
    device_empty(context);
    memset(&self->done, 0, sizeof self->done);
    return ok;
}
