/* Questions about the flags as a user gave them. */
#include "ledger/settings.h"

#include <string.h>

bool settings_within(snug_context *context, const char *flag, int64_t value, int64_t least, int64_t most) {
    return (value >= least && value <= most) || fail(context, "%s must lie between %lld and %lld, not %lld", flag,
                                                     (long long)least, (long long)most, (long long)value);
}

bool serving_drafts_with_mtp(const snug_serving *flags) {
    return !flags->draft && flags->draft_kind && strcmp(flags->draft_kind, MTP_KIND) == 0;
}

int serving_vram_count(const snug_serving *flags) {
    int count = 0;
    while (count < MAX_GPUS && flags->vram_by_gpu[count])
        count++;
    return count ? count : flags->vram != 0;
}

uint64_t serving_vram(const snug_serving *flags, int gpu) {
    return flags->vram_by_gpu[0] ? flags->vram_by_gpu[flags->vram_by_gpu[1] ? gpu : 0] : flags->vram;
}

/* It has one slot by default, shares no cache between slots, and repacks only on request. A sliding window's layers
 * hold the whole context, except those of DeepSeek V4 with one slot. */
void serving_turn_to_ik(const model_file *model, snug_serving *flags) {
    if (!flags->parallel.given || flags->parallel.value < 0)
        flags->parallel = (snug_optional){true, 1};
    flags->is_ik = flags->no_repack = true;
    flags->kv_unified = false;
    flags->swa_full |= flags->parallel.value > 1 || !model_find_entry(model, "deepseek4.block_count");
}

bool serving_is_given(const snug_serving *flags) {
    return flags->ram || serving_vram_count(flags) || flags->margin || flags->context_length.given ||
           flags->parallel.given || flags->batch || flags->micro_batch || flags->cache_type_k || flags->cache_type_v ||
           flags->flash_attention || flags->kv_unified || flags->swa_full || flags->no_kv_offload || flags->devices ||
           flags->gpu_layers || flags->cpu_expert_layers.given || flags->cpu_experts || flags->tensor_overrides.count ||
           flags->no_mmap || flags->no_repack || flags->cache_ram.given || flags->checkpoints.given ||
           flags->projector || flags->no_projector_offload || flags->draft || flags->draft_gpu_layers ||
           flags->draft_devices || flags->draft_kind || flags->draft_tokens || flags->load_mode ||
           flags->tensor_split || flags->split_mode || flags->main_gpu.given || flags->draft_cache_type_k ||
           flags->draft_cache_type_v || flags->locks_memory || flags->passed_flags.count;
}
