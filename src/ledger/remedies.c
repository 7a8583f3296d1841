/* What would fit instead. Each remedy is the smallest step along one knob, and has been sized in full. */
#include "ledger/ledger.h"

#include "base/size.h"

#include <math.h>
#include <stdio.h>

enum { FLAGS_SIZE = 192, INTERPOLATIONS = 5 };

typedef struct {
    const ledger_subject *subject;
    server_settings settings;
    char shared_flags[64]; /* that every remedy needs beside its own */
    ledger start;          /* with those; it borrows its sizes */
    json_t *list;
} remedy_search;

/* Takes `step` steps from the settings, and spells the flags that do so. */
typedef void knob(server_settings *settings, int64_t step, char *flags);

static int64_t context_unit(const engine_serving *engine) {
    return CONTEXT_STEP * (engine->kv_unified ? 1 : engine->slots);
}

static void shorten_context(server_settings *settings, int64_t step, char *flags) {
    engine_serving *engine = &settings->engine;
    int64_t unit = context_unit(engine);
    engine->context_length = (divide_up(engine->context_length, unit) - step) * unit;
    snprintf(flags, FLAGS_SIZE, "-c %lld", (long long)engine->context_length);
}

static void shrink_cache_types(server_settings *settings, int64_t step, char *flags) {
    engine_serving *engine = &settings->engine;
    engine->cache_type_k = engine->cache_type_v = step == 1 ? GGML_TYPE_Q8_0 : GGML_TYPE_Q4_0;
    const char *name = ggml_type_name(engine->cache_type_k);
    snprintf(flags, FLAGS_SIZE, "-ctk %s -ctv %s%s", name, name, engine->flash_attention == FLASH_OFF ? " -fa on" : "");
    if (engine->flash_attention == FLASH_OFF)
        engine->flash_attention = FLASH_ON;
}

static void halve_micro_batch(server_settings *settings, int64_t step, char *flags) {
    settings->engine.micro_batch = MAX(settings->engine.micro_batch >> step, 1);
    snprintf(flags, FLAGS_SIZE, "-ub %lld", (long long)settings->engine.micro_batch);
}

static void move_experts(server_settings *settings, int64_t step, char *flags) {
    settings->engine.cpu_expert_layers += step;
    snprintf(flags, FLAGS_SIZE, "--n-cpu-moe %lld", (long long)settings->engine.cpu_expert_layers);
}

static void move_layers(server_settings *settings, int64_t step, char *flags) {
    settings->engine.gpu_layers -= step;
    snprintf(flags, FLAGS_SIZE, "-ngl %lld", (long long)settings->engine.gpu_layers);
}

typedef struct {
    int64_t step;
    bool sized, gpus_fit, all_fit;
    int64_t left[MAX_DEVICES];
} trial;

static trial trial_of(const ledger *book, int64_t step, bool sized) {
    trial outcome = {step, sized, sized, .all_fit = sized && book->fits};
    for (int device = 0; device < book->device_count; device++) {
        outcome.left[device] = book->devices[device].left;
        outcome.gpus_fit &= device == DEVICE_CPU || outcome.left[device] >= 0;
    }
    return outcome;
}

/* Settings that llama.cpp refuses, such as a cache type that a head's size does not allow, are no remedy. */
static trial try_step(const remedy_search *search, knob *turn, int64_t step, char *flags) {
    server_settings settings = search->settings;
    turn(&settings, step, flags);
    ledger book;
    bool sized = ledger_compute(search->subject, &settings, &book);
    trial outcome = trial_of(&book, step, sized);
    ledger_free(&book);
    context_forget_error(search->subject->model.memory.context);
    return outcome;
}

static void add_remedy(remedy_search *search, const char *kind, const char *flags) {
    json_array_append_new(search->list,
                          json_pack("{s:s, s:s++}", "kind", kind, "flags", flags,
                                    flags[0] && search->shared_flags[0] ? " " : "", search->shared_flags));
}

/* Memory is nearly linear in each knob, so this takes a third of the sizings that bisection would. */
static int64_t interpolate(const trial *too_few, const trial *enough) {
    double share = 0;
    for (int device = 0; device < MAX_DEVICES; device++)
        if (too_few->left[device] < 0 && enough->left[device] >= 0)
            share = fmax(share, (double)too_few->left[device] / (double)(too_few->left[device] - enough->left[device]));
    int64_t span = enough->step - too_few->step, ahead = (int64_t)ceil(share * (double)span);
    return too_few->step + MAX(MIN(ahead, span - 1), 1);
}

/* A knob that `fills_ram` relieves the GPUs at RAM's cost, so only they tell which way to look. */
static void search_knob(remedy_search *search, const char *kind, knob *turn, int64_t steps, bool fills_ram) {
    char flags[FLAGS_SIZE];
    trial too_few = trial_of(&search->start, 0, true), enough = {.step = steps + 1};
    for (int tries = 0; enough.step - too_few.step > 1; tries++) {
        int64_t step = (too_few.step + enough.step) / 2;
        if (too_few.sized && tries <= INTERPOLATIONS)
            step = tries ? interpolate(&too_few, &enough) : steps;
        trial outcome = try_step(search, turn, step, flags);
        *((fills_ram ? outcome.gpus_fit : outcome.all_fit) ? &enough : &too_few) = outcome;
    }
    if (!enough.all_fit)
        return;
    server_settings settings = search->settings;
    turn(&settings, enough.step, flags);
    add_remedy(search, kind, flags);
}

/* The prompt cache and the checkpoints go first, since they change no answer. True if that is enough. */
static bool trim_saved_states(remedy_search *search) {
    server_settings *settings = &search->settings;
    ledger *trimmed = &search->start;
    if (trimmed->devices[DEVICE_CPU].left >= 0)
        return false;
    int length = 0;
    if (settings->cache_ram) {
        settings->cache_ram = 0;
        ledger_total(search->subject, settings, trimmed);
        int64_t room = trimmed->devices[DEVICE_CPU].left - (int64_t)trimmed->saved_prompt_bytes;
        if (trimmed->fits && room >= (int64_t)trimmed->saved_prompt_bytes)
            settings->cache_ram = room / (int64_t)MEBIBYTE;
        length = snprintf(search->shared_flags, sizeof search->shared_flags, "--cache-ram %lld",
                          (long long)settings->cache_ram);
    }
    const device_ledger *cpu = &trimmed->devices[DEVICE_CPU];
    if (cpu->left < 0 && cpu->items[ITEM_CHECKPOINTS]) {
        int64_t room = MAX(cpu->left + (int64_t)cpu->items[ITEM_CHECKPOINTS], 0);
        settings->checkpoints = room / (int64_t)(trimmed->checkpoint_bytes * settings->engine.slots);
        snprintf(search->shared_flags + length, sizeof search->shared_flags - length, "%s--ctx-checkpoints %lld",
                 length ? " " : "", (long long)settings->checkpoints);
    }
    ledger_total(search->subject, settings, trimmed);
    return trimmed->fits;
}

/* True if it found one. */
static bool search_placements(remedy_search *search) {
    const engine_serving *engine = &search->settings.engine;
    size_t before = json_array_size(search->list);
    if (engine->gpu_count && search->subject->model.experts)
        search_knob(search, "cpu_experts", move_experts, search->subject->model.layers - engine->cpu_expert_layers,
                    true);
    search_knob(search, "gpu_layers", move_layers, engine->gpu_layers, true);
    return json_array_size(search->list) > before;
}

json_t *ledger_remedies(const ledger_subject *subject, const server_settings *settings, const ledger *book) {
    const engine_serving *engine = &settings->engine;
    remedy_search search = {.subject = subject, .settings = *settings, .start = *book, .list = json_array()};
    if (trim_saved_states(&search)) {
        add_remedy(&search, "saved_states", "");
        return search.list;
    }
    int64_t unit = context_unit(engine);
    search_knob(&search, "context", shorten_context, divide_up(engine->context_length, unit) - 1, false);
    search_knob(&search, "cache_type", shrink_cache_types, 2, false);
    search_knob(&search, "micro_batch", halve_micro_batch, engine->micro_batch >= 256 ? 2 : 0, false);
    /* What leaves the GPU may need the prompt cache's room. */
    if (!search_placements(&search) && engine->gpu_count && search.settings.cache_ram) {
        search.settings.cache_ram = 0;
        snprintf(search.shared_flags, sizeof search.shared_flags, "--cache-ram 0");
        ledger_total(subject, &search.settings, &search.start);
        search_placements(&search);
    }
    if (context_running(subject->model.memory.context))
        return search.list;
    json_decref(search.list);
    return NULL;
}
