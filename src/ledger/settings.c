#include "ledger/settings.h"

#include "base/text.h"
#include "ledger/gpus.h"
#include "os/host.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum {
    MAX_CONTEXT = 1 << 24,
    MAX_SLOTS = 256,
    MAX_BATCH = 1 << 20,
    MAX_MICRO_BATCH = 1 << 15,
    MAX_OVERRIDES = 4096,
    MAX_CACHE_RAM = 1 << 30,
    MAX_CHECKPOINTS = 1 << 16,
    MAX_MTP_TOKENS = 64, /* each takes a copy of recurrent state, which sizing allocates */
    AUTOMATIC_SLOTS = 4,
    DRAFT_TOKENS = 3,
};

static int64_t given_or(snug_optional number, int64_t fallback) {
    return number.given ? number.value : fallback;
}

static bool parse_layers(snug_context *context, const char *flag, const char *word, int64_t *layers) {
    *layers = ALL_LAYERS;
    if (!word || strcasecmp(word, "all") == 0 || strcasecmp(word, "auto") == 0)
        return true;
    char *end = NULL;
    int64_t number = strtoll(word, &end, 10);
    if (end == word || *end)
        return fail(context, "%s takes a number of layers, all or auto, not '%s'", flag, word);
    if (number >= 0)
        *layers = MIN(number, ALL_LAYERS);
    return true;
}

static bool parse_load_mode(snug_context *context, const char *word, bool *no_mmap) {
    static const struct {
        const char *word;
        bool maps;
    } MODES[] = {{"mmap", true},  {"mmap+mlock", true}, {"auto", true},
                 {"none", false}, {"mlock", false},     {"dio", false}};
    for (size_t i = 0; i < COUNT_OF(MODES); i++) {
        if (strcmp(word ? word : "mmap", MODES[i].word) == 0) {
            *no_mmap |= !MODES[i].maps;
            return true;
        }
    }
    return fail(context, "--load-mode takes mmap, mmap+mlock, auto, none, mlock or dio, not '%s'", word);
}

/* The other kinds change the model's own buffers, each in its own way. */
static bool check_draft_kind(snug_context *context, const snug_serving *given) {
    return !given->draft_kind || strcmp(given->draft_kind, given->draft ? DRAFT_KIND : "none") == 0 ||
           serving_drafts_with_mtp(given) ||
           fail(context,
                "snug cannot size --spec-type %s %s -md; it knows " DRAFT_KIND " with a draft, and " MTP_KIND
                " or none without",
                given->draft_kind, given->draft ? "with" : "without");
}

/* Early servers give an MTP context the model's cache types, whatever the draft's flags say. */
static bool parse_draft_caches(snug_context *context, server_settings *settings) {
    const snug_serving *given = &settings->given;
    bool follows_model = settings->engine.mtp && !engine_limits_outputs();
    return engine_parse_cache_type(context, "-ctkd", follows_model ? given->cache_type_k : given->draft_cache_type_k,
                                   &settings->draft_cache_type_k) &&
           engine_parse_cache_type(context, "-ctvd", follows_model ? given->cache_type_v : given->draft_cache_type_v,
                                   &settings->draft_cache_type_v);
}

static bool parse_override(pool *memory, const engine_serving *engine, const char *rule, engine_override *out) {
    const char *equals = strchr(rule, '=');
    if (!equals || equals == rule || !equals[1])
        return fail(memory->context, "-ot takes REGEX=DEVICE, not '%s'", rule);
    const char *device = equals + 1;
    *out = (engine_override){pool_string(memory, rule, equals - rule), DEVICE_CPU};
    if (strcmp(device, "CPU") == 0)
        return out->pattern;
    if (strncasecmp(device, "CPU", strlen("CPU")) == 0 || string_ends_with(device, "_Host"))
        return fail(memory->context, "-ot '%s': llama.cpp spells RAM as CPU", rule);
    /* The rule goes into the printed command as it is, and there case counts. */
    out->device = 1 + gpus_find(engine->gpus, engine->gpu_count, device, strlen(device));
    if (!out->device || strcmp(device, engine->gpus[out->device - 1].name) != 0 || gpus_are_unnamed(engine))
        return fail(memory->context, "-ot '%s': the device is neither CPU nor a GPU in use%s", rule,
                    engine_gpu_is_absent(engine) ? "; name the GPU, as in --device CUDA0" : "");
    return out->pattern;
}

static bool parse_overrides(pool *memory, snug_strings lists, engine_serving *engine) {
    engine_override *all = NULL;
    for (size_t i = 0; i < lists.count; i++) {
        for (const char *rule = lists.items[i]; *rule;) {
            size_t length = strcspn(rule, ",");
            const char *copy = pool_string(memory, rule, length);
            if (engine->override_count == MAX_OVERRIDES)
                return fail(memory->context, "-ot takes at most %d rules", MAX_OVERRIDES);
            engine->overrides = all = pool_grow(memory, all, engine->override_count, sizeof *all);
            if (memory->failed || !parse_override(memory, engine, copy, &all[engine->override_count++]))
                return false;
            rule += length + (rule[length] == ',');
        }
    }
    return true;
}

static bool check_draft_devices(pool *memory, const server_settings *settings) {
    const char *wanted = settings->given.draft_devices, *used = wanted ? settings_device_names(memory, settings) : NULL;
    return !wanted || (used && strcasecmp(wanted, used) == 0) ||
           fail(memory->context, "snug sizes a draft only on the model's own devices; give --device %s too", wanted);
}

static bool check_ranges(snug_context *context, const server_settings *settings) {
    const engine_serving *engine = &settings->engine;
    if (!settings_within(context, "-c", engine->context_length, 1, MAX_CONTEXT) ||
        !settings_within(context, "--parallel", engine->slots, 1, MAX_SLOTS) ||
        !settings_within(context, "-b", engine->batch, 1, MAX_BATCH) ||
        !settings_within(context, "-ub", engine->micro_batch, 1, MAX_MICRO_BATCH) ||
        !settings_within(context, "--spec-draft-n-max", engine->draft_tokens, 0,
                         engine->mtp ? MAX_MTP_TOKENS : MAX_BATCH) ||
        !settings_within(context, "--n-cpu-moe", engine->cpu_expert_layers, 0, MAX_LAYERS) ||
        !settings_within(context, "--cache-ram", settings->cache_ram, -1, MAX_CACHE_RAM) ||
        !settings_within(context, "--ctx-checkpoints", settings->checkpoints, 0, MAX_CHECKPOINTS))
        return false;
    return engine->slots <= MIN(engine->batch, engine->context_length) ||
           fail(context, "%lld slots need a context and a batch of at least that many tokens",
                (long long)engine->slots);
}

bool settings_resolve(pool *memory, const snug_serving *given, int64_t training_context, int64_t layers,
                      server_settings *settings) {
    snug_context *context = memory->context;
    int64_t slots = given_or(given->parallel, -1), length = given_or(given->context_length, 0);
    bool has_mtp = serving_drafts_with_mtp(given);
    *settings = (server_settings){
        .engine = {.context_length = length ? length : training_context,
                   .slots = slots < 0 ? AUTOMATIC_SLOTS : slots,
                   .kv_unified = slots < 0 || given->kv_unified,
                   .batch = given->batch ? given->batch : 2048,
                   .micro_batch = given->micro_batch ? given->micro_batch : 512,
                   .draft_tokens =
                       given->draft || has_mtp ? (given->draft_tokens ? given->draft_tokens : DRAFT_TOKENS) : 0,
                   .mtp = has_mtp ? MTP_TARGET : MTP_OFF,
                   .swa_full = given->swa_full,
                   .no_kv_offload = given->no_kv_offload,
                   .no_mmap = given->no_mmap,
                   .no_repack = given->no_repack,
                   .cpu_expert_layers =
                       given->cpu_experts ? layers : MIN(given_or(given->cpu_expert_layers, 0), layers)},
        .given = *given,
        .cache_ram = given_or(given->cache_ram, DEFAULT_CACHE_RAM),
        .checkpoints = given_or(given->checkpoints, DEFAULT_CHECKPOINTS),
    };
    engine_serving *engine = &settings->engine;
    bool ok = check_ranges(context, settings) && check_draft_kind(context, given) &&
              parse_load_mode(context, given->load_mode, &engine->no_mmap) &&
              engine_parse_cache_type(context, "--cache-type-k", given->cache_type_k, &engine->cache_type_k) &&
              engine_parse_cache_type(context, "--cache-type-v", given->cache_type_v, &engine->cache_type_v) &&
              engine_parse_flash(context, given->flash_attention, &engine->flash_attention) &&
              parse_layers(context, "-ngl", given->gpu_layers, &engine->gpu_layers) &&
              parse_layers(context, "-ngld", given->draft_gpu_layers, &settings->draft_gpu_layers) &&
              parse_draft_caches(context, settings) && gpus_choose(context, given, engine) &&
              parse_overrides(memory, given->tensor_overrides, engine) && check_draft_devices(memory, settings);
    engine->gpu_layers = engine->gpu_count ? MIN(engine->gpu_layers, layers + 1) : 0;
    return ok;
}

uint64_t settings_capacity(const server_settings *settings, int device) {
    const uint64_t limit = UINT64_C(1) << 60; /* so that what is left may be negative */
    if (device == DEVICE_CPU)
        return settings->given.ram ? MIN(settings->given.ram, limit) : host_total_memory();
    return MIN(settings->engine.gpus[device - 1].free_bytes, limit);
}

uint64_t settings_margin(const server_settings *settings, int device) {
    uint64_t capacity = settings_capacity(settings, device);
    if (settings->given.margin)
        return MIN(settings->given.margin, capacity);
    return device == DEVICE_CPU ? MIN(capacity / 10, 4096 * MEBIBYTE) : MIN(capacity / 4, 1024 * MEBIBYTE);
}
