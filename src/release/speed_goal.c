#include "release/speed_goal.h"

#include "format/model_writer.h"

#include <math.h>
#include <strings.h>

enum { MOST_PEERS = 64 };

static bool parse_family(snug_context *context, const char *name, cpu_family *family) {
    for (*family = 0; *family < CPU_FAMILIES; ++*family)
        if (name ? strcasecmp(name, cpu_family_name(*family)) == 0 : *family == cpu_family_of_host())
            return true;
    return fail(context, "--speed-on is avx2, avx512 or arm, not '%s'", name);
}

speed_goal *speed_goal_make(pool *memory, const model_file *model, const machine_budget *machine, double share,
                            const char *family) {
    speed_goal self = {memory, .share = share, .machine = machine, .peers = POOL_ARRAY(memory, speed_peer, MOST_PEERS)};
    cpu_family chosen = FAMILY_AVX2;
    bool ok = self.peers && parse_family(memory->context, family, &chosen) &&
              ((share >= 0 && share <= 10) ||
               fail(memory->context, "--speed needs a share of the preset's rates, such as 0.9, not %g", share)) &&
              pace_model_make(memory, model, machine, &self.pace);
    self.cpu = processor_of_family(chosen);
    return ok ? pool_copy(memory, &self, sizeof self) : NULL;
}

static const speed_peer *peer_of_kind(speed_goal *self, const preset *kind) {
    for (size_t i = 0; i < self->peer_count; i++)
        if (self->peers[i].kind == kind)
            return &self->peers[i];
    const model_file *model = self->pace.model;
    speed_peer peer = {kind, .tensors = engine_preset_types(self->memory, model, kind->file_type)};
    if (!peer.tensors)
        return NULL;
    for (const quantized_tensor *at = peer.tensors; at < peer.tensors + model->tensor_count; at++) {
        tensor_type type = tensor_type_of(at->type);
        peer.bytes += model_padded_bytes(model_tensor_bytes_as(at->source, &type));
    }
    self->peers[self->peer_count] = peer;
    return &self->peers[self->peer_count++];
}

/* A preset's size on this model may be far from its usual one. Sizing one takes a while, so this walks from the
 * usual nearest until it has passed `bytes`. */
const speed_peer *speed_goal_peer(speed_goal *self, const preset *like, uint64_t bytes) {
    if (like)
        return peer_of_kind(self, like);
    size_t count = 0;
    const preset *all = preset_labels(&count);
    ptrdiff_t at =
        preset_nearest(RUNTIME_LLAMA, 8.0 * (double)bytes / (double)model_parameters(self->pace.model)) - all;
    const speed_peer *nearest = peer_of_kind(self, &all[at]), *latest = nearest;
    int step = nearest && nearest->bytes > bytes ? -1 : 1;
    while (latest && (latest->bytes > bytes) == (step < 0) && (size_t)(at += step) < count) {
        latest = peer_of_kind(self, &all[at]);
        if (latest && llabs((int64_t)(latest->bytes - bytes)) < llabs((int64_t)(nearest->bytes - bytes)))
            nearest = latest;
    }
    return latest ? nearest : NULL;
}

token_time speed_peer_time(const speed_goal *self, const speed_peer *peer, processor cpu) {
    const model_file *model = self->pace.model;
    token_time total = pace_of_rest(&self->pace, cpu);
    for (const quantized_tensor *at = peer->tensors; at < peer->tensors + model->tensor_count; at++)
        token_time_add(&total, pace_of_tensor(&self->pace, cpu, at->source - model->tensors, at->type));
    return total;
}

/* A tied embedding may take room twice, so a file is smaller than the budgets. */
static uint64_t room_of_machine(const machine_budget *machine) {
    tensor_type usual = tensor_type_of(GGML_TYPE_Q8_0);
    double stored = 0, taken = 0;
    for (size_t i = 0; i < machine->model->tensor_count; i++) {
        const model_tensor *tensor = &machine->model->tensors[i];
        if (!tensor_type_fits(&usual, tensor->shape))
            continue;
        stored += (double)model_tensor_bytes_as(tensor, &usual);
        for (int device = 0; device < BUDGET_DEVICES; device++)
            taken += (double)budget_tensor_bytes(machine, i, usual.id, device);
    }
    return (uint64_t)((double)budget_total_bytes(machine, BUDGET_CPU) * fmin(stored / taken, 1));
}

/* A limit must be known before the types are. */
uint64_t speed_goal_peer_bytes(const speed_goal *self, const plan *choices, uint64_t room) {
    plan_sizes sizes = plan_measure(choices);
    room = self->machine ? room_of_machine(self->machine) : room;
    return self->share > 0 ? MIN(room, sizes.most) : sizes.chosen;
}

bool speed_goal_can_time(const speed_goal *self, const plan *choices, bool all_options) {
    for (size_t i = 0; i < choices->model->tensor_count; i++) {
        const tensor_menu *menu = &choices->menus[i];
        for (int k = 0; self->pace.work[i].weights > 0 && k < menu->count; k++)
            if ((all_options || k == menu->chosen) && !type_is_timed(menu->types[k]))
                return false;
    }
    return self->pace.rest.of[PACE_GENERATION] > 0;
}

/* At the margin, one percent more time must buy one percent less KLD. Prompts and generation count alike. */
static bool trade_for_speed(speed_goal *self, const machine_budget *machine, plan *choices) {
    token_time before = plan_time(choices, &self->pace, self->cpu);
    double cost = plan_cost(choices), work = 0;
    pace_measure first = before.of[PACE_PROMPT] > 0 ? PACE_PROMPT : PACE_GENERATION;
    int count = PACE_GENERATION + 1 - (int)first;
    time_terms terms = {&self->pace, .cpu = self->cpu};
    for (pace_measure measure = first; measure <= PACE_GENERATION; measure++)
        terms.prices.of[measure] = cost / before.of[measure] / count;
    bool fits = false;
    if (!plan_allocate_timed(self->memory->context, choices, 0, machine, &terms, &fits))
        return false;
    token_time after = plan_time(choices, &self->pace, self->cpu);
    for (pace_measure measure = first; measure <= PACE_GENERATION; measure++)
        work += after.of[measure] / before.of[measure] / count;
    choices->trade = (speed_trade){work, plan_cost(choices) / cost};
    return true;
}

typedef struct {
    const speed_goal *goal;
    token_time peer;
    uint64_t room;
    const machine_budget *machine;
    plan *choices;
} attempt;

/* It leaves a choice that keeps the share as it is. */
static bool try_share(const attempt *self, double share, bool *is_kept) {
    const speed_goal *goal = self->goal;
    token_time limits, now = plan_time(self->choices, &goal->pace, goal->cpu);
    *is_kept = true;
    for (int measure = 0; measure < PACE_MEASURES; measure++) {
        limits.of[measure] = floor(self->peer.of[measure] / share);
        *is_kept &= now.of[measure] <= limits.of[measure];
    }
    return *is_kept || plan_allocate_timed(goal->memory->context, self->choices, self->room, self->machine,
                                           &(time_terms){&goal->pace, goal->cpu, .limits = &limits}, is_kept);
}

static bool refuse_share(const attempt *self, const preset *peer) {
    const speed_goal *goal = self->goal;
    int kept = 0, missed = (int)ceil(100 * goal->share);
    while (missed - kept > 1) {
        int middle = (kept + missed) / 2;
        bool is_kept = false;
        if (!try_share(self, middle / 100.0, &is_kept))
            return false;
        *(is_kept ? &kept : &missed) = middle;
    }
    return fail(goal->memory->context,
                "no file of this size and these types keeps %g of %s's prompt and generation rates on %s; the most "
                "that can be kept is --speed %.2f",
                goal->share, peer->name, cpu_family_name(goal->cpu.family), kept / 100.0);
}

bool speed_goal_allocate(speed_goal *self, const preset *like, uint64_t room, const machine_budget *machine,
                         plan *choices, bool *fits) {
    snug_context *context = self->memory->context;
    choices->trade = (speed_trade){1, 1};
    if (!plan_allocate(context, choices, room, machine, fits))
        return false;
    bool can_time = speed_goal_can_time(self, choices, true);
    if (!*fits || self->share == 0)
        return !*fits || !machine || !can_time || plan_cost(choices) <= 0 || trade_for_speed(self, machine, choices);
    if (!can_time)
        return fail(context, self->pace.rest.of[PACE_GENERATION] > 0
                                 ? "--speed knows the times of llama.cpp's standard types alone"
                                 : "--speed is about a CPU, and this machine multiplies every weight on a GPU");
    const speed_peer *peer = speed_goal_peer(self, like, speed_goal_peer_bytes(self, choices, room));
    if (!peer)
        return fail_within(context, "--speed");
    attempt trial = {self, speed_peer_time(self, peer, self->cpu), room, machine, choices};
    bool is_kept = false;
    return try_share(&trial, self->share, &is_kept) && (is_kept || refuse_share(&trial, peer->kind));
}
