/* Placements are tried from the fastest down: all on the GPU, experts on the CPU, then whole layers there. The first
 * that affords enough bits on both devices wins; failing that, the one that affords the most. */
#include "ledger/placement.h"

#include "format/protected_tensor.h"

#include <math.h>

/* Fidelity falls steeply below about Q4_K's size. Experts on the CPU cost little speed, so once they must go there,
 * enough of them go to reach Q6_K's. */
#define ENOUGH_BITS 4.5
#define AMPLE_BITS 6.5

typedef struct {
    int64_t gpu_layers, cpu_expert_layers;
    double cpu_bits, gpu_bits;
} placement;

void placement_rooms(const ledger_subject *subject, const server_settings *settings, const ledger *book,
                     device_room rooms[BUDGET_DEVICES]) {
    const engine_sizes *sizes = &book->sizes;
    for (int device = 0; device < BUDGET_DEVICES; device++) {
        const device_ledger *entry = &book->devices[device];
        device_room *room = &rooms[device];
        *room = (device_room){entry->left + (int64_t)(entry->items[BUFFER_MODEL] + entry->items[ITEM_SECOND_HEAD]), 0,
                              INFINITY};
        double fixed_bytes = 0, weights = 0;
        for (const placed_weight *weight = sizes->weights; weight < sizes->weights + sizes->weight_count; weight++) {
            const model_tensor *tensor = &subject->model.model->tensors[weight->tensor];
            if (weight->device != device || (weight->is_shared && !settings->engine.gpu_count))
                continue;
            room->source_bytes += tensor->bytes;
            if (tensor_protection(tensor))
                fixed_bytes += (double)tensor->bytes;
            else
                weights += (double)model_tensor_weights(tensor);
        }
        if (room->bytes < (int64_t)room->source_bytes)
            room->bits = 8 * ((double)room->bytes - fixed_bytes) / fmax(weights, 1);
    }
}

static bool evaluate(const ledger_subject *subject, const server_settings *base, placement *choice) {
    server_settings settings = *base;
    settings.engine.gpu_layers = choice->gpu_layers;
    settings.engine.cpu_expert_layers = choice->cpu_expert_layers;
    ledger book;
    device_room rooms[BUDGET_DEVICES];
    bool ok = ledger_compute(subject, &settings, &book);
    if (ok) {
        placement_rooms(subject, &settings, &book, rooms);
        choice->cpu_bits = rooms[BUDGET_CPU].bits;
        choice->gpu_bits = rooms[BUDGET_GPU].bits;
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
    engine->gpu_layers = best.gpu_layers;
    engine->cpu_expert_layers = best.cpu_expert_layers;
    return true;
}
