#include "ledger/server_log.h"

#include "ledger/settings.h"

#include <stdio.h>
#include <string.h>

static void read_optional(const char *line, const char *label, snug_optional *number) {
    double value = 0;
    if (log_number(line, label, &value))
        *number = (snug_optional){true, (int64_t)value};
}

static void read_count(const char *line, const char *label, int64_t *count) {
    double value = 0;
    if (log_number(line, label, &value))
        *count = (int64_t)value;
}

static void read_switch(const char *line, const char *label, const char *word_for_on, bool *on) {
    char word[16];
    if (log_word(line, label, word, sizeof word))
        *on = strcmp(word, word_for_on) == 0;
}

static bool lists_device(const server_log *log, const char *name) {
    for (const char *at = log->devices; *at; at += *at == ',') {
        size_t length = strcspn(at, ",");
        if (length == strlen(name) && strncmp(at, name, length) == 0)
            return true;
        at += length;
    }
    return false;
}

static void read_device(const char *line, server_log *log) {
    char name[DEVICE_NAME_SIZE];
    double mebibytes = 0;
    if (!log_word(line, ": using device ", name, sizeof name) || lists_device(log, name) || log->gpu_count == MAX_GPUS)
        return;
    size_t length = strlen(log->devices);
    snprintf(log->devices + length, sizeof log->devices - length, "%s%s", length ? "," : "", name);
    /* A full GPU is still one, and 0 would end the list. */
    if (log_number(line, ") - ", &mebibytes) && mebibytes >= 0 && mebibytes < 1e9)
        log->serving.vram_by_gpu[log->gpu_count] = MAX((uint64_t)mebibytes * MEBIBYTE, 1);
    log->gpu_count++;
}

static void read_model_setting(const char *line, server_log *log) {
    snug_serving *serving = &log->serving;
    double layers = 0;
    read_optional(line, ": n_ctx  ", &serving->context_length);
    read_optional(line, ": n_seq_max ", &serving->parallel);
    read_count(line, ": n_batch ", &serving->batch);
    read_count(line, ": n_ubatch ", &serving->micro_batch);
    read_count(line, ": n_rs_seq ", &serving->draft_tokens);
    read_switch(line, ": kv_unified ", "true", &serving->kv_unified);
    read_switch(line, "(mmap ", "false", &serving->no_mmap);
    if (log_word(line, "(load_mode ", log->load_mode, sizeof log->load_mode))
        serving->load_mode = log->load_mode;
    serving->swa_full |= strstr(line, "using full-size SWA cache") != NULL;
    if (log_word(line, ": flash_attn ", log->flash_attention, sizeof log->flash_attention))
        serving->flash_attention = log->flash_attention;
    if (log_word(line, "seqs), K (", log->cache_type_k, sizeof log->cache_type_k))
        serving->cache_type_k = log->cache_type_k;
    if (log_word(line, "MiB, V (", log->cache_type_v, sizeof log->cache_type_v))
        serving->cache_type_v = log->cache_type_v;
    if (strstr(line, "layers to GPU") && log_number(line, ": offloaded ", &layers)) {
        snprintf(log->gpu_layers, sizeof log->gpu_layers, "%lld", (long long)layers);
        serving->gpu_layers = log->gpu_layers;
    }
    read_device(line, log);
}

static void read_line(const char *line, server_log *log, log_role *role) {
    double mebibytes = 0;
    if (strstr(line, ": loading model '")) {
        *log = (server_log){0};
        *role = ROLE_MODEL;
    } else if (strstr(line, ": loading draft model '")) {
        *role = ROLE_DRAFT;
    } else if (strstr(line, ": creating MTP draft context")) {
        *role = ROLE_DRAFT;
        log->serving.draft_kind = MTP_KIND;
    } else if (strstr(line, "clip_model_loader:")) {
        *role = ROLE_PROJECTOR;
    }
    /* With --fit on, trial loads come before the real one. */
    if (strstr(line, ": loading model tensors"))
        log->buffers[*role].count = 0;
    buffer_read_line(&log->buffers[*role], line);
    if (*role == ROLE_MODEL)
        read_model_setting(line, log);
    if (*role == ROLE_PROJECTOR && log_number(line, ": model size:", &mebibytes) && mebibytes > 0 && mebibytes < 1e9)
        buffer_named(&log->buffers[*role], BUFFER_MODEL, "all")->bytes = (uint64_t)(mebibytes * MEBIBYTE);
    read_optional(line, "prompt cache is enabled, size limit:", &log->serving.cache_ram);
    if (strstr(line, "prompt cache is disabled") || strstr(line, "size limit: no limit"))
        log->serving.cache_ram = (snug_optional){true, strstr(line, "disabled") ? 0 : -1};
}

bool server_log_parse(snug_context *context, const char *label, const char *bytes, uint64_t size, server_log *log) {
    log_role role = ROLE_MODEL;
    *log = (server_log){0};
    /* As Windows PowerShell saves redirected output. */
    if (size >= 2 && memcmp(bytes, "\xff\xfe", 2) == 0)
        return fail(context, "%s is UTF-16; save it as UTF-8", label);
    for (log_reader reader = {.next = bytes, .end = size ? bytes + size : bytes}; log_next_line(&reader);)
        read_line(reader.line, log, &role);
    for (role = 0; role < ROLE_COUNT; role++)
        if (log->buffers[role].is_overfull)
            return fail(context, "%s names more buffers than snug can count", label);
    return log->buffers[ROLE_MODEL].count ||
           fail(context, "%s gives no buffer sizes; llama-server logs them when started with -lv 4", label);
}

void server_log_fill(const server_log *log, snug_serving *given) {
    const snug_serving *shown = &log->serving;
    if (!given->parallel.given) {
        given->parallel = shown->parallel;
        given->kv_unified |= shown->kv_unified;
    }
    given->context_length = given->context_length.given ? given->context_length : shown->context_length;
    given->cache_ram = given->cache_ram.given ? given->cache_ram : shown->cache_ram;
    given->batch = given->batch ? given->batch : shown->batch;
    given->micro_batch = given->micro_batch ? given->micro_batch : shown->micro_batch;
    given->cache_type_k = given->cache_type_k ? given->cache_type_k : shown->cache_type_k;
    given->cache_type_v = given->cache_type_v ? given->cache_type_v : shown->cache_type_v;
    given->flash_attention = given->flash_attention ? given->flash_attention : shown->flash_attention;
    given->swa_full |= shown->swa_full;
    given->no_mmap |= shown->no_mmap && !given->load_mode;
    given->load_mode = given->load_mode ? given->load_mode : shown->load_mode;
    given->draft_kind = given->draft_kind ? given->draft_kind : shown->draft_kind;
    given->draft_tokens = given->draft_tokens ? given->draft_tokens : shown->draft_tokens;
    if (!log->devices[0]) {
        given->devices = given->devices || serving_vram_count(given) ? given->devices : "none";
        return;
    }
    /* The log names only the GPU that -sm none has left. */
    if (!given->devices && log->gpu_count == 1)
        given->main_gpu = (snug_optional){0};
    given->devices = given->devices ? given->devices : log->devices;
    given->gpu_layers = given->gpu_layers ? given->gpu_layers : shown->gpu_layers;
    if (!serving_vram_count(given))
        memcpy(given->vram_by_gpu, shown->vram_by_gpu, sizeof given->vram_by_gpu);
}
