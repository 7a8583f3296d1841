#include "ledger/settings.h"

#include "base/result.h"
#include "base/text.h"
#include "ledger/gpus.h"

#include <string.h>

static const char *const FLASH_WORDS[] = {[FLASH_AUTO] = "auto", [FLASH_ON] = "on", [FLASH_OFF] = "off"};

typedef struct {
    pool *memory;
    const char **words;
    size_t count;
} word_list;

static void add_word(word_list *list, const char *word) {
    const char **words = pool_grow(list->memory, (void *)list->words, list->count, sizeof *words);
    if (words && word) {
        list->words = words;
        words[list->count++] = word;
    }
}

static void add_value(word_list *list, const char *flag, const char *value) {
    add_word(list, flag);
    add_word(list, value);
}

static void add_number(word_list *list, const char *flag, int64_t value) {
    add_value(list, flag, pool_format(list->memory, "%lld", (long long)value));
}

static void add_memory(word_list *list, const char *flag, uint64_t bytes) {
    int shift = bytes % (1024 * MEBIBYTE) == 0 ? 30 : bytes % MEBIBYTE == 0 ? 20 : 0;
    const char *unit = shift == 30 ? "GiB" : shift == 20 ? "MiB" : "B";
    add_value(list, flag, pool_format(list->memory, "%llu%s", (unsigned long long)(bytes >> shift), unit));
}

static void add_switch(word_list *list, const char *flag, bool on) {
    if (on)
        add_word(list, flag);
}

const char *settings_device_names(pool *memory, const server_settings *settings) {
    const engine_serving *engine = &settings->engine;
    return gpus_are_unnamed(engine) ? NULL : gpus_names(memory, engine->gpus, engine->gpu_count);
}

static void add_drafting(word_list *list, const server_settings *settings) {
    const engine_serving *engine = &settings->engine;
    if (settings->given.is_ik) {
        add_value(
            list, "--spec-type",
            pool_format(list->memory, "%s:n_max=%lld", engine->mtp ? "mtp" : "draft", (long long)engine->draft_tokens));
        return;
    }
    add_value(list, "--spec-type", engine->mtp ? MTP_KIND : DRAFT_KIND);
    if (engine->mtp || settings->given.draft_tokens || engine_limits_outputs())
        add_number(list, "--spec-draft-n-max", engine->draft_tokens);
}

static void add_placement(word_list *list, const server_settings *settings) {
    const engine_serving *engine = &settings->engine;
    const snug_serving *given = &settings->given;
    /* ik_llama.cpp has no name for no device. */
    const char *devices = given->is_ik && !engine->gpu_count ? NULL : settings_device_names(list->memory, settings);
    if (devices)
        add_value(list, "--device", devices);
    add_number(list, "-ngl", engine->gpu_layers);
    if (engine->gpu_count > 1)
        add_value(list, "-ts", gpus_split_word(list->memory, engine));
    else if (!devices && given->split_mode)
        add_value(list, "-sm", given->split_mode);
    for (size_t i = 0; i < given->tensor_overrides.count; i++)
        add_value(list, "-ot", given->tensor_overrides.items[i]);
    if (engine->cpu_expert_layers)
        add_number(list, "--n-cpu-moe", engine->cpu_expert_layers);
    add_switch(list, "--no-kv-offload", engine->no_kv_offload);
    if (given->projector) {
        add_value(list, "--mmproj", given->projector);
        add_switch(list, "--no-mmproj-offload", given->no_projector_offload || !engine->gpu_count);
    }
    if (given->draft) {
        add_value(list, "-md", given->draft);
        add_drafting(list, settings);
        add_number(list, "-ngld", engine->gpu_count ? settings->draft_gpu_layers : 0);
        if (devices)
            add_value(list, "-devd", devices);
    }
    if (engine->mtp)
        add_drafting(list, settings);
    if (engine->mtp || (given->draft && (given->draft_cache_type_k || given->draft_cache_type_v))) {
        add_value(list, "-ctkd", ggml_type_name(settings->draft_cache_type_k));
        add_value(list, "-ctvd", ggml_type_name(settings->draft_cache_type_v));
    }
}

snug_strings settings_arguments(pool *memory, const server_settings *settings, const char *model) {
    const engine_serving *engine = &settings->engine;
    bool is_ik = settings->given.is_ik;
    word_list list = {.memory = memory};
    if (settings->repository)
        add_value(&list, is_ik ? "-hfr" : "-hf", settings->repository);
    add_value(&list, settings->repository ? "-hff" : "-m", model);
    /* With -hf the server would load a projector that is not counted. */
    add_switch(&list, "--no-mmproj", settings->repository && !settings->given.projector && !is_ik);
    add_number(&list, "-c", engine->context_length);
    add_number(&list, "--parallel", engine->slots);
    add_switch(&list, "--kv-unified", engine->kv_unified);
    add_number(&list, "-b", engine->batch);
    add_number(&list, "-ub", engine->micro_batch);
    add_value(&list, "-ctk", ggml_type_name(engine->cache_type_k));
    add_value(&list, "-ctv", ggml_type_name(engine->cache_type_v));
    add_value(&list, "-fa", FLASH_WORDS[engine->flash_attention]);
    add_switch(&list, is_ik ? "--swa-compress" : "--swa-full", is_ik != engine->swa_full);
    add_placement(&list, settings);
    if (engine_has_load_mode() && !is_ik) {
        static const char *const MODES[2][2] = {{"mmap", "mmap+mlock"}, {"none", "mlock"}};
        add_value(&list, "--load-mode", MODES[engine->no_mmap][settings->given.locks_memory]);
    } else {
        add_switch(&list, "--no-mmap", engine->no_mmap);
        add_switch(&list, "--mlock", settings->given.locks_memory);
    }
    add_switch(&list, "--no-repack", engine->no_repack && !is_ik);
    add_number(&list, "--cache-ram", settings->cache_ram);
    add_number(&list, "--ctx-checkpoints", settings->checkpoints);
    if (!is_ik)
        add_value(&list, "--fit", "off");
    return (snug_strings){list.words, list.count};
}

/* Results get published, so they name a variable in place of a key. The shell stops if that is not set. */
static void add_passed_flags(text *line, snug_strings words) {
    for (size_t i = 0; i < words.count; i++) {
        text_add(line, " ", 1);
        if (i && (strcmp(words.items[i - 1], "--api-key") == 0 || strcmp(words.items[i - 1], "--api_key") == 0))
            text_printf(line, "\"${LLAMA_API_KEY:?}\"");
        else
            text_add_shell_word(line, words.items[i]);
    }
}

static json_t *shell_line(const pool *memory, const char *program, snug_strings words, snug_strings passed) {
    text line = {0};
    text_printf(&line, "%s", program);
    for (size_t i = 0; i < words.count; i++) {
        text_add(&line, " ", 1);
        text_add_shell_word(&line, words.items[i]);
    }
    add_passed_flags(&line, passed);
    json_t *command = line.failed || memory->failed ? NULL : result_text(line.length ? line.bytes : "");
    text_free(&line);
    return command;
}

json_t *settings_passed_flags(pool *memory, const snug_serving *given) {
    return shell_line(memory, "", (snug_strings){0}, given->passed_flags);
}

json_t *settings_command(pool *memory, const server_settings *settings, const char *model) {
    return shell_line(memory, "llama-server", settings_arguments(memory, settings, model),
                      settings->given.passed_flags);
}

json_t *settings_fit_command(pool *memory, const snug_serving *given, const char *model) {
    const struct {
        const char *flag;
        snug_optional number;
    } numbers[] = {
        {"--margin", {given->margin != 0, (int64_t)MIN(given->margin, INT64_MAX)}},
        {"-c", given->context_length},
        {"--parallel", given->parallel},
        {"-b", {given->batch != 0, given->batch}},
        {"-ub", {given->micro_batch != 0, given->micro_batch}},
        {"--n-cpu-moe", given->cpu_expert_layers},
        {"--spec-draft-n-max", {given->draft_tokens != 0, given->draft_tokens}},
        {"--cache-ram", given->cache_ram},
        {"--ctx-checkpoints", given->checkpoints},
        {"-mg", given->main_gpu},
    };
    const char *const values[][2] = {
        {"-ctk", given->cache_type_k},
        {"-ctv", given->cache_type_v},
        {"-fa", given->flash_attention},
        {"-dev", given->devices},
        {"-ngl", given->gpu_layers},
        {"--mmproj", given->projector},
        {"-md", given->draft},
        {"-ngld", given->draft_gpu_layers},
        {"-ts", given->tensor_split},
        {"-sm", given->split_mode},
        {"--spec-type", given->draft_kind},
        {"-ctkd", given->draft_cache_type_k},
        {"-ctvd", given->draft_cache_type_v},
    };
    word_list list = {.memory = memory};
    add_word(&list, model[0] == '-' ? pool_format(memory, "./%s", model) : model);
    if (given->ram)
        add_memory(&list, "--ram", given->ram);
    for (int gpu = 0; gpu < serving_vram_count(given); gpu++)
        add_memory(&list, "--vram", serving_vram(given, gpu));
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        if (numbers[i].number.given)
            add_number(&list, numbers[i].flag, numbers[i].number.value);
    for (size_t i = 0; i < COUNT_OF(values); i++)
        if (values[i][1])
            add_value(&list, values[i][0], values[i][1]);
    for (size_t i = 0; i < given->tensor_overrides.count; i++)
        add_value(&list, "-ot", given->tensor_overrides.items[i]);
    add_switch(&list, "--kv-unified", given->kv_unified);
    add_switch(&list, "--swa-full", given->swa_full);
    add_switch(&list, "--no-kv-offload", given->no_kv_offload);
    add_switch(&list, "--cpu-moe", given->cpu_experts);
    add_switch(&list, "--no-repack", given->no_repack);
    add_switch(&list, "--no-mmproj-offload", given->no_projector_offload);
    add_switch(&list, "--mlock", given->locks_memory);
    return shell_line(memory, "snug fit", (snug_strings){list.words, list.count}, given->passed_flags);
}

json_t *settings_json(const engine_serving *serving) {
    json_t *overrides = json_array();
    for (size_t i = 0; i < serving->override_count; i++)
        json_array_append_new(overrides,
                              json_pack("{s:o, s:o}", "pattern", result_text(serving->overrides[i].pattern), "device",
                                        result_text(engine_device_name(serving, serving->overrides[i].device))));
    return json_pack("{s:I, s:I, s:b, s:I, s:I, s:s, s:s, s:s, s:b, s:I, s:I, s:o, s:b, s:b, s:b}", "context_length",
                     (json_int_t)serving->context_length, "parallel", (json_int_t)serving->slots, "kv_unified",
                     serving->kv_unified, "batch", (json_int_t)serving->batch, "micro_batch",
                     (json_int_t)serving->micro_batch, "cache_type_k", ggml_type_name(serving->cache_type_k),
                     "cache_type_v", ggml_type_name(serving->cache_type_v), "flash_attention",
                     FLASH_WORDS[serving->flash_attention], "swa_full", serving->swa_full, "gpu_layers",
                     (json_int_t)serving->gpu_layers, "cpu_expert_layers", (json_int_t)serving->cpu_expert_layers,
                     "tensor_overrides", overrides, "kv_offload", !serving->no_kv_offload, "mmap", !serving->no_mmap,
                     "repack", !serving->no_repack);
}
