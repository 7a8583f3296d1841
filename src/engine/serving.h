/* How libllama is to hold and run a model: llama-server's settings, with nothing left to default. */
#pragma once

#include "base/pool.h"
#include "snug/machine.h"

enum { MAX_GPUS = SNUG_MAX_GPUS, MAX_DEVICES = MAX_GPUS + 1, DEVICE_CPU = 0, DEVICE_NAME_SIZE = 40 };

typedef struct {
    char name[DEVICE_NAME_SIZE];
    const char *description;
    const char *card; /* its address on the bus; may be NULL */
    uint64_t free_bytes, total_bytes;
    bool integrated;                    /* its memory is the machine's RAM */
    struct ggml_backend_device *handle; /* NULL for a GPU that is not in this machine */
} engine_gpu;

typedef struct {
    const char *pattern;
    int device; /* DEVICE_CPU, or 1 + the index of a GPU */
} engine_override;

typedef enum { FLASH_AUTO, FLASH_ON, FLASH_OFF } flash_mode;

/* With --spec-type draft-mtp, the model has a second context, in which its multi-token prediction layers draft. */
typedef enum { MTP_OFF, MTP_TARGET, MTP_DRAFT } mtp_role;

typedef struct {
    int64_t context_length, slots, batch, micro_batch;
    int64_t draft_tokens; /* that a slot checks in one step, beside its own next token */
    mtp_role mtp;
    int cache_type_k, cache_type_v;
    flash_mode flash_attention;
    bool kv_unified, swa_full, no_kv_offload, no_mmap, no_repack;
    engine_gpu gpus[MAX_GPUS];
    int gpu_count;
    float split[MAX_GPUS]; /* of the layers, as -ts gives it; with several GPUs, not all 0 */
    int64_t gpu_layers;    /* counted from the head, which is one of them */
    int64_t cpu_expert_layers;
    const engine_override *overrides; /* the first that matches decides, before cpu_expert_layers */
    size_t override_count;
} engine_serving;

/* As llama.cpp's tools spell them. NULL means f16, or auto. `flag` is for the error. */
bool engine_parse_cache_type(snug_context *context, const char *flag, const char *name, int *type);
bool engine_parse_flash(snug_context *context, const char *word, flash_mode *mode);

/* This machine's GPUs, and how many. With `all` false, those that llama.cpp takes by default. */
int engine_find_gpus(engine_gpu gpus[MAX_GPUS], bool all);
/* ggml lists Apple's GPU as a discrete one. But it is integrated, and its `total_bytes` are the part of the RAM that
 * Metal lets it use: recommendedMaxWorkingSetSize. */
bool engine_is_metal(const char *gpu_name);
bool engine_gpu_is_absent(const engine_serving *serving);
/* Where llama.cpp puts a layer of a model with so many. The head is the one after the last. */
int engine_layer_device(const engine_serving *serving, int64_t layers, int64_t layer);
const char *engine_device_name(const engine_serving *serving, int device);
/* The folder that holds the linked libllama, or NULL. */
char *engine_library_folder(pool *memory);
/* Whether the linked llama-server spells --no-mmap as --load-mode none. */
bool engine_has_load_mode(void);
/* Whether it makes room only for the logits that its slots can ask for, so that draft_tokens counts. */
bool engine_limits_outputs(void);
/* Whether the build has a back end for BLAS or GPUs, used or not. */
bool engine_has_more_than_cpu(void);
/* Whether prompts on the CPU go through a BLAS library, which expands each matrix to floats. */
bool engine_uses_blas(void);
