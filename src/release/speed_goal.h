/* A file's speed on a CPU beside that of a preset of llama-quantize, its peer: as a limit on the choice of types, and
 * as a part of the result. */
#pragma once

#include "allocate/timed.h"
#include "engine/quantizer.h"
#include "format/preset.h"

typedef struct {
    const preset *kind;
    const quantized_tensor *tensors;
    uint64_t bytes; /* of the tensors */
} speed_peer;

typedef struct {
    pool *memory;
    pace_model pace;
    processor cpu;
    double share;                  /* of the peer's rates that the file must keep; 0 for none */
    const machine_budget *machine; /* may be NULL */
    speed_peer *peers;             /* those met so far, with room for every preset */
    size_t peer_count;
} speed_goal;

/* `family` is a name of cpu_family_name, or NULL for this machine's. `machine` may be NULL. */
speed_goal *speed_goal_make(pool *memory, const model_file *model, const machine_budget *machine, double share,
                            const char *family);

/* `like` itself; or if that is NULL, the preset whose tensors come nearest to `bytes` on this model. */
const speed_peer *speed_goal_peer(speed_goal *self, const preset *like, uint64_t bytes);
token_time speed_peer_time(const speed_goal *self, const speed_peer *peer, processor cpu);
/* The size that a plan's peer is chosen by. `room` is what its tensors may take, unless there is a machine. */
uint64_t speed_goal_peer_bytes(const speed_goal *self, const plan *choices, uint64_t room);
/* Whether the CPU has work, and times are known for the types that were chosen; or for all that could be. */
bool speed_goal_can_time(const speed_goal *self, const plan *choices, bool all_options);

/* As plan_allocate. A share that does not fit is an error.
 * Without a share, a machine's file gives up fidelity for speed where that is cheap. */
bool speed_goal_allocate(speed_goal *self, const preset *like, uint64_t room, const machine_budget *machine,
                         plan *choices, bool *fits);
/* Sets `speed`, unless it cannot be predicted. */
bool speed_goal_describe(speed_goal *self, const preset *like, uint64_t room, const plan *choices, json_t *into);
