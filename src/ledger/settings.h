/* From the flags that a user gave to everything that llama-server would assume, and back to a command. */
#pragma once

#include "engine/sizes.h"

#include <jansson.h>

enum { DEFAULT_CACHE_RAM = 8192, DEFAULT_CHECKPOINTS = 32, ALL_LAYERS = 999, CONTEXT_STEP = 256 };
#define DRAFT_KIND "draft-simple"
#define MTP_KIND "draft-mtp"

typedef struct {
    engine_serving engine;
    snug_serving given; /* for its files, overrides and memory */
    int64_t cache_ram;  /* MiB; -1 is without limit */
    int64_t checkpoints;
    int64_t draft_gpu_layers;
    int draft_cache_type_k, draft_cache_type_v;
    const char *repository; /* if given, the server fetches the model from the hub, and its path is one within this */
} server_settings;

/* What `settings` points to is in `memory` or `given`. */
bool settings_resolve(pool *memory, const snug_serving *given, int64_t training_context, int64_t layers,
                      server_settings *settings);
uint64_t settings_capacity(const server_settings *settings, int device);
uint64_t settings_margin(const server_settings *settings, int device);
bool serving_drafts_with_mtp(const snug_serving *flags);
/* How many sizes of VRAM were given, and that of a GPU. A single one holds for each. */
int serving_vram_count(const snug_serving *flags);
uint64_t serving_vram(const snug_serving *flags, int gpu);
/* Sets `is_ik`, and the flags that make mainline's buffers as near as they come to ik_llama.cpp's. */
void serving_turn_to_ik(const model_file *model, snug_serving *flags);
/* Whether any of it is set. */
bool serving_is_given(const snug_serving *flags);
/* Fails with the flag's name if its value is out of range. */
bool settings_within(snug_context *context, const char *flag, int64_t value, int64_t least, int64_t most);

/* As --device takes them. NULL for absent GPUs whose names are not known. */
const char *settings_device_names(pool *memory, const server_settings *settings);
/* llama-server's arguments, with nothing left for it to choose. Check memory->failed. */
snug_strings settings_arguments(pool *memory, const server_settings *settings, const char *model);
/* The flags that were passed through, for a shell, each word after a space. */
json_t *settings_passed_flags(pool *memory, const snug_serving *given);
/* Both as a line for a shell. */
json_t *settings_command(pool *memory, const server_settings *settings, const char *model);
/* The `snug fit` line that has the flags which were given, and no others. */
json_t *settings_fit_command(pool *memory, const snug_serving *given, const char *model);
json_t *settings_json(const engine_serving *serving);
