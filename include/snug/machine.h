/* Serving memory and speed. */
#ifndef SNUG_MACHINE_H
#define SNUG_MACHINE_H

#include "core.h"

enum { SNUG_MAX_GPUS = 16 };

/* A machine, and how llama-server is to run on it. Zero means llama-server's default. */
typedef struct {
    uint64_t ram;    /* 0: this machine's, or its container's limit */
    uint64_t vram;   /* of each GPU; 0: what is free on those in this machine */
    uint64_t margin; /* to leave on each device; 0: a tenth of RAM up to 4 GiB, a quarter of VRAM up to 1 GiB */

    snug_optional context_length; /* -c */
    snug_optional parallel;
    int64_t batch, micro_batch; /* -b, -ub */
    const char *cache_type_k, *cache_type_v;
    const char *flash_attention; /* on, off or auto */
    bool kv_unified, swa_full, no_kv_offload;

    const char *devices;    /* GPUs by name, joined by commas, or "none" */
    const char *gpu_layers; /* a number, "all" or "auto" */
    snug_optional cpu_expert_layers;
    bool cpu_experts;              /* of every layer */
    snug_strings tensor_overrides; /* REGEX=DEVICE, joined by commas */
    bool no_mmap, no_repack;

    snug_optional cache_ram; /* MiB; -1 is without limit */
    snug_optional checkpoints;

    const char *projector; /* --mmproj */
    bool no_projector_offload;
    const char *draft, *draft_gpu_layers;
    const char *draft_devices; /* -devd: the same as `devices` */
    const char *draft_kind;    /* --spec-type: draft-simple with a draft; draft-mtp or none without */
    int64_t draft_tokens;      /* --spec-draft-n-max */
    const char *load_mode; /* later servers' word for no_mmap: none, mlock or dio; or else mmap, mmap+mlock or auto */

    uint64_t vram_by_gpu[SNUG_MAX_GPUS]; /* in place of `vram`: that of each GPU in turn, up to the first 0 */
    const char *tensor_split;            /* -ts: each GPU's share of the layers; NULL: by their memory */
    const char *split_mode;              /* -sm: layer, or none for `main_gpu` alone */
    snug_optional main_gpu;
    const char *draft_cache_type_k, *draft_cache_type_v;
    bool locks_memory;         /* --mlock */
    snug_strings passed_flags; /* words that change no buffer. They end the printed command, and are never run */
    bool is_ik;                /* the server is ik_llama.cpp's, as it is anyway for a file with its types */
} snug_serving;

typedef struct {
    const char *model;  /* its header is enough, except to verify */
    const char *recipe; /* size the file that this recipe would make of it */
    snug_serving serving;
    bool verify;        /* boot llama-server, and set what it takes beside the projection */
    const char *server; /* the program to boot; NULL: the llama-server that came with the linked libllama */
    const char *log;    /* the same from a llama-server log, which also fills the settings that were not given */
} snug_ledger_options;

/* The memory that llama-server will take, item by item. The verdict is FAIL if it does not fit, or if a measured buffer
 * is over 1 MiB from its projection. */
snug_result *snug_ledger(snug_context *context, const snug_ledger_options *options);

typedef struct {
    snug_strings targets; /* a GGUF, two to compare, or a server's URL */
    int64_t rounds;       /* measurements of each figure: 3 for a server, 4 of each side in a comparison, else 1 */
    int64_t generate;     /* tokens to decode in each: 128 for a server, else a quarter of a micro-batch */

    /* For models. The context is 4096 tokens at most, unless given. */
    snug_serving serving;
    /* Either one makes a comparison, whose second side has it in place of the first's. */
    const snug_serving *second;
    int64_t second_threads;

    /* For a server. */
    const char *model_name;   /* NULL: the first that it lists */
    const char *key_variable; /* the environment variable with its API key; NULL: LLAMA_API_KEY */
    int64_t streams;          /* at once; 0: its slots, from 2 to 4 */
    int64_t prompt_tokens;    /* for prefill; 0: 2048, or what a slot holds */
    int64_t depth;            /* for decoding at depth; 0: 8192, or what a slot holds */
    double stall_seconds;     /* of silence before giving up; 0: 120, and more for a long prompt */
} snug_bench_options;

/* Speed of a model over depth, or of a running server. If a server fails after some arms have finished, the result
 * keeps them, and has the verdict ERROR with the cause in `error`. */
snug_result *snug_bench(snug_context *context, const snug_bench_options *options);

#endif
