/* The result's `speed`. */
#include "base/parallel.h"
#include "base/result.h"
#include "release/speed_goal.h"

static json_t *describe_shares(const speed_goal *self, const speed_peer *peer, const plan *choices, cpu_family family) {
    processor cpu = processor_of_family(family);
    token_time own = plan_time(choices, &self->pace, cpu), theirs = speed_peer_time(self, peer, cpu);
    return json_pack("{s:o, s:o, s:o}", "prompt", result_real(theirs.of[PACE_PROMPT] / own.of[PACE_PROMPT]),
                     "generation", result_real(theirs.of[PACE_GENERATION] / own.of[PACE_GENERATION]), "memory_bound",
                     result_real(theirs.of[PACE_MEMORY] / own.of[PACE_MEMORY]));
}

static bool describe_this_machine(const speed_goal *self, const plan *choices, json_t *speed) {
    snug_context *context = self->memory->context;
    double reading = plan_time(choices, &self->pace, self->cpu).of[PACE_MEMORY];
    processor here;
    if (!processor_probe(context, (uint64_t)(1e-12 * reading * self->cpu.bytes_per_second), &here))
        return false;
    token_time time = plan_time(choices, &self->pace, here);
    return result_set(context, speed, "this_machine",
                      json_pack("{s:i, s:o, s:o}", "threads", parallel_workers(context), "prompt",
                                result_real(1e12 / time.of[PACE_PROMPT]), "generation",
                                result_real(1e12 / time.of[PACE_GENERATION])));
}

bool speed_goal_describe(speed_goal *self, const preset *like, uint64_t room, const plan *choices, json_t *into) {
    snug_context *context = self->memory->context;
    if (!speed_goal_can_time(self, choices, false))
        return true;
    const speed_peer *peer = speed_goal_peer(self, like, speed_goal_peer_bytes(self, choices, room));
    /* A model that llama-quantize refuses has no peer, and its file is none the worse. */
    if (!peer) {
        bool goes_on = context_error_kind(context) == ERROR_ORDINARY;
        if (goes_on)
            context_forget_error(context);
        return goes_on;
    }
    json_t *speed =
        json_pack("{s:s, s:s, s:o, s:{}}", "preset", peer->kind->name, "cpu", cpu_family_name(self->cpu.family),
                  "asked", self->share > 0 ? json_real(self->share) : json_null(), "shares");
    bool ok = result_set(context, into, "speed", speed);
    for (cpu_family family = 0; ok && family < CPU_FAMILIES; family++)
        ok = result_set(context, json_object_get(speed, "shares"), cpu_family_name(family),
                        describe_shares(self, peer, choices, family));
    return ok && (!self->machine || describe_this_machine(self, choices, speed));
}
