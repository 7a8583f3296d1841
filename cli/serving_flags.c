/* llama-server's flags, in its own spellings, for `ledger`, `bench` and `fit`. */
#include "serving_flags.h"

#define AT(field) offsetof(snug_serving, field)

const flag SERVING_FLAGS[] = {
    {"--device", "NAMES", FLAG_STRING, AT(devices), "GPUs to serve on, the same as -dev"},
    {"--ram", "SIZE", FLAG_SIZE, AT(ram), "RAM of the machine that will serve it (default: this one's)"},
    {"--vram", "SIZE", FLAG_SIZE, AT(vram), "memory of its GPU, which need not be in this machine"},
    {"--margin", "SIZE", FLAG_SIZE, AT(margin),
     "to leave free on each device (default: 10% of RAM, to 4GiB; 25% of VRAM, to 1GiB)"},
    {"-c --ctx-size", "N", FLAG_OPTIONAL, AT(context_length), "context length, of all slots together"},
    {"-np --parallel", "N", FLAG_OPTIONAL, AT(parallel), "slots (default: 4 that share one cache)"},
    {"-kvu --kv-unified", NULL, FLAG_SWITCH, AT(kv_unified), "the slots share one cache"},
    {"-b --batch-size", "N", FLAG_COUNT, AT(batch), "batch (default: 2048)"},
    {"-ub --ubatch-size", "N", FLAG_COUNT, AT(micro_batch), "micro-batch (default: 512)"},
    {"-ctk --cache-type-k", "TYPE", FLAG_STRING, AT(cache_type_k), "type of the K cache (default: f16)"},
    {"-ctv --cache-type-v", "TYPE", FLAG_STRING, AT(cache_type_v), "type of the V cache (default: f16)"},
    {"-fa --flash-attn", "MODE", FLAG_STRING, AT(flash_attention), "flash attention: on, off or auto (default)"},
    {"--swa-full", NULL, FLAG_SWITCH, AT(swa_full), "a full-size cache for sliding-window layers"},
    {"-dev", "NAMES", FLAG_STRING, AT(devices), "GPUs to serve on, or none"},
    {"-ngl --gpu-layers --n-gpu-layers", "N", FLAG_STRING, AT(gpu_layers), "layers on the GPU, or all"},
    {"-ncmoe --n-cpu-moe", "N", FLAG_OPTIONAL, AT(cpu_expert_layers), "keep the first N layers' experts on the CPU"},
    {"-cmoe --cpu-moe", NULL, FLAG_SWITCH, AT(cpu_experts), "keep all experts on the CPU"},
    {"-ot --override-tensor", "REGEX=DEVICE", FLAG_STRINGS, AT(tensor_overrides), "place tensors by name"},
    {"-nkvo --no-kv-offload", NULL, FLAG_SWITCH, AT(no_kv_offload), "keep the caches on the CPU"},
    {"--no-mmap", NULL, FLAG_SWITCH, AT(no_mmap), "read the weights instead of mapping them"},
    {"-nr --no-repack", NULL, FLAG_SWITCH, AT(no_repack), "do not repack weights for the CPU"},
    {"-cram --cache-ram", "MIB", FLAG_OPTIONAL, AT(cache_ram), "the server's prompt cache (its default: 8192)"},
    {"-ctxcp --ctx-checkpoints --swa-checkpoints", "N", FLAG_OPTIONAL, AT(checkpoints),
     "context checkpoints of each slot (its default: 32)"},
    {"-mm --mmproj", "FILE", FLAG_STRING, AT(projector), "a multimodal projector"},
    {"--no-mmproj-offload", NULL, FLAG_SWITCH, AT(no_projector_offload), "keep the projector on the CPU"},
    {"-md --model-draft --spec-draft-model", "FILE", FLAG_STRING, AT(draft), "a draft model"},
    {"-ngld --gpu-layers-draft --spec-draft-ngl", "N", FLAG_STRING, AT(draft_gpu_layers), "its layers on the GPU"},
    {0},
};
