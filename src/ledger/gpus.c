#include "ledger/gpus.h"

#include "format/model_layout.h"
#include "ledger/settings.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

/* With a number after it if there are several. */
#define UNNAMED "GPU"

int gpus_find(const engine_gpu *gpus, int count, const char *name, size_t length) {
    for (int i = 0; i < count; i++)
        if (strlen(gpus[i].name) == length && strncasecmp(gpus[i].name, name, length) == 0)
            return i;
    return -1;
}

bool gpus_are_unnamed(const engine_serving *engine) {
    const char *name = engine->gpus[0].name, *number = name + strlen(UNNAMED);
    return engine_gpu_is_absent(engine) && strncmp(name, UNNAMED, strlen(UNNAMED)) == 0 &&
           !number[strspn(number, "0123456789")];
}

static void make_absent(engine_serving *engine) {
    for (engine_gpu *gpu = engine->gpus; gpu < engine->gpus + engine->gpu_count; gpu++) {
        engine_gpu absent = {.description = "not in this machine", .integrated = engine_is_metal(gpu->name)};
        memcpy(absent.name, gpu->name, sizeof absent.name);
        *gpu = absent;
    }
}

static void take_default_gpus(int sizes, engine_serving *engine) {
    int present = engine_find_gpus(engine->gpus, false);
    engine->gpu_count = sizes > 1 ? sizes : present;
    if (!sizes || (present >= sizes && !engine->gpus[0].integrated))
        return;
    engine->gpu_count = sizes;
    for (int i = 0; i < sizes; i++)
        snprintf(engine->gpus[i].name, DEVICE_NAME_SIZE, sizes > 1 ? UNNAMED "%d" : UNNAMED, i);
    make_absent(engine);
}

static bool take_named_gpus(snug_context *context, const char *names, int sizes, engine_serving *engine) {
    engine_gpu present[MAX_GPUS];
    int count = engine_find_gpus(present, true);
    bool lacks_one = false;
    for (size_t length = 0; *names; names += length + (names[length] == ',')) {
        length = strcspn(names, ",");
        int index = gpus_find(present, count, names, length);
        if (!length || (length == strlen("CPU") && strncasecmp(names, "CPU", length) == 0))
            return fail(context, "--device takes GPUs, or none");
        if (index < 0 && !sizes)
            return fail(context, "this machine has no GPU called '%.*s'; for a GPU that is elsewhere, give its --vram",
                        (int)length, names);
        if (gpus_find(engine->gpus, engine->gpu_count, names, length) >= 0)
            continue;
        if (engine->gpu_count == MAX_GPUS)
            return fail(context, "llama.cpp takes at most %d GPUs", MAX_GPUS);
        engine_gpu *gpu = &engine->gpus[engine->gpu_count++];
        lacks_one |= index < 0;
        if (index < 0)
            snprintf(gpu->name, DEVICE_NAME_SIZE, "%.*s", (int)length, names);
        else
            *gpu = present[index];
    }
    if (lacks_one)
        make_absent(engine);
    return sizes <= 1 || sizes == engine->gpu_count ||
           fail(context, "--vram is given %d times, and --device names %d; give one for each GPU", sizes,
                engine->gpu_count);
}

/* llama.cpp's own default is by free memory. */
static bool parse_split(snug_context *context, const char *word, engine_serving *engine) {
    float total = 0;
    int count = 0;
    for (const char *at = word; at && *at; count++) {
        char *end = NULL;
        float share = strtof(at, &end);
        if (end == at || !(share >= 0 && share < 1e18F) || (*end && !strchr(",/", *end)))
            return fail(context, "-ts takes each GPU's share of the layers, as in 3,1, not '%s'", word);
        if (count < engine->gpu_count)
            total += engine->split[count] = share;
        else if (share > 0 && engine->gpu_count)
            return fail(context, "-ts %s has more shares than there are GPUs; repeat --vram for each GPU", word);
        at = end + (*end != '\0');
    }
    for (int i = 0; total == 0 && i < engine->gpu_count; i++) {
        uint64_t mebibytes = MAX(engine->gpus[i].free_bytes / MEBIBYTE, 1);
        engine->split[i] = (float)mebibytes;
    }
    return true;
}

static bool apply_split_mode(snug_context *context, const snug_serving *given, engine_serving *engine) {
    const char *mode = given->split_mode ? given->split_mode : "layer";
    if (strcmp(mode, "none") != 0)
        return strcmp(mode, "layer") == 0 || fail(context, "snug sizes -sm layer and -sm none, not '%s'", mode);
    int64_t chosen = given->main_gpu.value;
    if (!engine->gpu_count)
        return true;
    if (!settings_within(context, "--main-gpu", chosen, 0, engine->gpu_count - 1))
        return false;
    if (chosen && gpus_are_unnamed(engine))
        return fail(context, "--main-gpu needs the GPUs' names, as in --device CUDA0,CUDA1");
    engine->gpus[0] = engine->gpus[chosen];
    engine->gpu_count = 1;
    engine->split[0] = 1;
    return true;
}

bool gpus_choose(snug_context *context, const snug_serving *given, engine_serving *engine) {
    int sizes = serving_vram_count(given);
    if (given->devices && strcasecmp(given->devices, "none") == 0)
        return !sizes || fail(context, "--vram describes a GPU, but --device none forbids one");
    if (!given->devices)
        take_default_gpus(sizes, engine);
    else if (!take_named_gpus(context, given->devices, sizes, engine))
        return false;
    for (int i = 0; sizes && i < engine->gpu_count; i++)
        engine->gpus[i].free_bytes = serving_vram(given, i);
    return parse_split(context, given->tensor_split, engine) && apply_split_mode(context, given, engine);
}

const char *gpus_names(pool *memory, const engine_gpu *gpus, int count) {
    const char *names = count ? "" : "none";
    for (int i = 0; names && i < count; i++)
        names = pool_format(memory, "%s%s%s", names, i ? "," : "", gpus[i].name);
    return names;
}

const char *gpus_split_word(pool *memory, const engine_serving *engine) {
    const char *word = "";
    for (int i = 0; word && i < engine->gpu_count; i++) {
        const char *share = pool_format(memory, "%g", (double)engine->split[i]);
        if (share && strtof(share, NULL) != engine->split[i])
            share = pool_format(memory, "%.9g", (double)engine->split[i]);
        word = share ? pool_format(memory, "%s%s%s", word, i ? "," : "", share) : NULL;
    }
    return word;
}

int64_t gpus_layer_of(const engine_sizer *sizer, const placed_weight *weight) {
    int layer = model_tensor_role(sizer->tensors[weight->tensor].name).layer;
    return layer >= 0 && layer < sizer->layers ? layer : sizer->layers;
}
