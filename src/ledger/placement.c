/* Placements are tried from the fastest down: all on the GPU, experts on the CPU, then whole layers there. The first
 * that affords enough bits on all devices wins; failing that, the one that affords the most. */
#include "ledger/placement.h"

#include "base/size.h"
#include "format/protected_tensor.h"
#include "ledger/gpus.h"

#include <math.h>
#include <string.h>

/* Fidelity falls steeply below about Q4_K's size. Experts on the CPU cost little speed, so once they must go there,
 * enough of them go to reach Q6_K's. */
#define ENOUGH_BITS 4.5
#define AMPLE_BITS 6.5

typedef struct {
    int64_t gpu_layers, cpu_expert_layers;
    float split[MAX_GPUS];
    double cpu_bits, gpu_bits; /* of the tightest GPU */
    bool is_held_by_ram;       /* an integrated GPU has room of its own left, so moving weights off it gains nothing */
} placement;

static void apply(const placement *choice, engine_serving *engine) {
    engine->gpu_layers = choice->gpu_layers;
    engine->cpu_expert_layers = choice->cpu_expert_layers;
    memcpy(engine->split, choice->split, sizeof engine->split);
}

static int64_t weight_bytes(const device_ledger *entry) {
    return (int64_t)(entry->items[BUFFER_MODEL] + entry->items[ITEM_SECOND_HEAD]);
}

/* An integrated GPU and the CPU draw on one pool. The GPU gets its weights' share of that, within its own limit. */
static void share_one_pool(const ledger *book, device_room *cpu, device_room *gpu) {
    int64_t whole = cpu->bytes + weight_bytes(&book->devices[BUDGET_GPU]);
    double share = (double)gpu->source_bytes / (double)MAX(gpu->source_bytes + cpu->source_bytes, 1);
    /* Each keeps a little for alignment, however few its weights. */
    int64_t least = (int64_t)MEBIBYTE, shared = (int64_t)(share * (double)(whole - 2 * least));
    gpu->bytes = MIN(gpu->bytes, least + MIN(shared, (int64_t)gpu->source_bytes));
    cpu->bytes = whole - MAX(gpu->bytes, 0);
}

void placement_rooms(const ledger_subject *subject, const server_settings *settings, const ledger *book,
                     device_room rooms[BUDGET_DEVICES]) {
    const engine_sizes *sizes = &book->sizes;
    double fixed_bytes[BUDGET_DEVICES] = {0}, weights[BUDGET_DEVICES] = {0};
    for (int device = 0; device < book->device_count; device++)
        rooms[device] = (device_room){book->devices[device].left + weight_bytes(&book->devices[device]), 0, INFINITY};
    for (const placed_weight *weight = sizes->weights; weight < sizes->weights + sizes->weight_count; weight++) {
        const model_tensor *tensor = &subject->model.model->tensors[weight->tensor];
        if (weight->is_shared && !settings->engine.gpu_count)
            continue;
        rooms[weight->device].source_bytes += tensor->bytes;
        if (tensor_protection(tensor))
            fixed_bytes[weight->device] += (double)tensor->bytes;
        else
            weights[weight->device] += (double)model_tensor_weights(tensor);
    }
    if (settings->engine.gpu_count == 1 && settings->engine.gpus[0].integrated)
        share_one_pool(book, &rooms[BUDGET_CPU], &rooms[BUDGET_GPU]);
    for (int device = 0; device < book->device_count; device++)
        if (rooms[device].bytes < (int64_t)rooms[device].source_bytes)
            rooms[device].bits = 8 * ((double)rooms[device].bytes - fixed_bytes[device]) / fmax(weights[device], 1);
}

/* Sizes it. Call ledger_free whatever the outcome. */
static bool measure(const ledger_subject *subject, const server_settings *base, placement *choice, ledger *book) {
    server_settings settings = *base;
    apply(choice, &settings.engine);
    device_room rooms[BUDGET_DEVICES] = {0};
    if (!ledger_compute(subject, &settings, book))
        return false;
    placement_rooms(subject, &settings, book, rooms);
    choice->cpu_bits = rooms[BUDGET_CPU].bits;
    choice->is_held_by_ram =
        rooms[BUDGET_GPU].bytes < book->devices[BUDGET_GPU].left + weight_bytes(&book->devices[BUDGET_GPU]);
    choice->gpu_bits = INFINITY;
    for (int device = BUDGET_GPU; device < book->device_count; device++)
        choice->gpu_bits = fmin(choice->gpu_bits, rooms[device].bits);
    return true;
}

typedef struct {
    int64_t first, end;             /* the layers on GPUs */
    double weights[MAX_LAYERS + 1]; /* of each, on its GPU */
    double cache_bytes;             /* of a block, on average */
    double rooms[MAX_GPUS];         /* for weights and caches */
    int gpu_count;
} layer_load;

/* Fills one GPU after another with layers of so many bits. False if some are left over. */
static bool fill_gpus(const layer_load *load, double bits, float *split) {
    int64_t layer = load->first;
    for (int gpu = 0; gpu < load->gpu_count; gpu++) {
        int64_t first = layer;
        for (double left = load->rooms[gpu]; layer < load->end; layer++) {
            left -= load->weights[layer] * bits / 8 + (layer + 1 < load->end ? load->cache_bytes : 0);
            if (left < 0)
                break;
        }
        split[gpu] = (float)(layer - first);
    }
    return layer == load->end;
}

/* The numbers of layers that leave the tightest GPU the most bits. False if none leave it any. */
static bool balance(const engine_sizer *sizer, const ledger *book, placement *choice) {
    enum { HALVINGS = 40 };
    layer_load load = {sizer->layers + 1 - choice->gpu_layers, sizer->layers + 1, .gpu_count = book->device_count - 1};
    for (const placed_weight *weight = book->sizes.weights; weight < book->sizes.weights + book->sizes.weight_count;
         weight++)
        if (weight->device != DEVICE_CPU)
            load.weights[gpus_layer_of(sizer, weight)] += (double)model_tensor_weights(&sizer->tensors[weight->tensor]);
    for (int gpu = 0; gpu < load.gpu_count; gpu++) {
        const device_ledger *device = &book->devices[1 + gpu];
        double caches = (double)(device->items[BUFFER_KV] + device->items[BUFFER_RECURRENT]);
        load.rooms[gpu] = (double)device->left + (double)device->items[BUFFER_MODEL] + caches;
        load.cache_bytes += caches / (double)MAX(choice->gpu_layers - 1, 1);
    }
    double enough = 0, too_many = 1 << 20;
    for (int i = 0; i < HALVINGS; i++) {
        double bits = (enough + too_many) / 2;
        *(fill_gpus(&load, bits, choice->split) ? &enough : &too_many) = bits;
    }
    return fill_gpus(&load, enough, choice->split);
}

/* llama.cpp divides layers by memory alone, though the head is larger than a block, and buffers take their part. */
static bool evaluate(const ledger_subject *subject, const server_settings *base, placement *choice) {
    ledger book;
    memcpy(choice->split, base->engine.split, sizeof choice->split);
    bool ok = measure(subject, base, choice, &book);
    placement balanced = *choice;
    if (ok && base->engine.gpu_count > 1 && choice->gpu_layers && !base->given.tensor_split &&
        balance(&subject->model, &book, &balanced)) {
        ledger_free(&book);
        ok = measure(subject, base, &balanced, &book);
        if (balanced.gpu_bits > choice->gpu_bits)
            *choice = balanced;
    }
    ledger_free(&book);
    return ok;
}

static double bits_of(const placement *choice) {
    return fmin(choice->cpu_bits, choice->gpu_bits);
}

/* Each step gives the GPU more bits and the CPU fewer, so bisection finds where the GPU first has `target`, or as many
 * as the CPU. `best` takes any better placement that is met before that point or at it. */
static bool search(const ledger_subject *subject, const server_settings *settings, placement start, bool moves_experts,
                   double target, placement *best) {
    int64_t too_few = 0,
            enough = 1 + (moves_experts ? subject->model.layers - start.cpu_expert_layers : start.gpu_layers);
    placement below = *best, above = *best;
    while (enough - too_few > 1) {
        int64_t step = (too_few + enough) / 2;
        placement trial = {.gpu_layers = start.gpu_layers - (moves_experts ? 0 : step),
                           .cpu_expert_layers = start.cpu_expert_layers + (moves_experts ? step : 0)};
        if (!evaluate(subject, settings, &trial))
            return false;
        bool reached = trial.gpu_bits >= fmin(target, trial.cpu_bits);
        *(reached ? &above : &below) = trial;
        *(reached ? &enough : &too_few) = step;
    }
    if (bits_of(&below) > bits_of(best))
        *best = below;
    if (bits_of(&above) > bits_of(best))
        *best = above;
    return true;
}

bool placement_choose(const ledger_subject *subject, server_settings *settings) {
    engine_serving *engine = &settings->engine;
    const snug_serving *given = &settings->given;
    if (!engine->gpu_count)
        return true;
    placement start = {.gpu_layers = engine->gpu_layers, .cpu_expert_layers = engine->cpu_expert_layers};
    if (!evaluate(subject, settings, &start))
        return false;
    if (start.is_held_by_ram)
        return true;
    placement best = start;
    if (bits_of(&best) < ENOUGH_BITS && subject->model.experts && !given->cpu_experts &&
        !given->cpu_expert_layers.given) {
        if (!search(subject, settings, start, true, AMPLE_BITS, &best))
            return false;
        start.cpu_expert_layers = subject->model.layers;
    }
    if (bits_of(&best) < ENOUGH_BITS && !given->gpu_layers &&
        !search(subject, settings, start, false, ENOUGH_BITS, &best))
        return false;
    apply(&best, engine);
    return true;
}
