/* How to divide a model that is yet to be quantized between GPUs and the CPU. */
#pragma once

#include "ledger/budget.h"
#include "ledger/ledger.h"

typedef struct {
    int64_t bytes;         /* for its tensors; below 0 if the rest does not fit */
    uint64_t source_bytes; /* of those tensors, unquantized */
    double bits;           /* that it affords each weight of its matrices; infinite if it holds them as they are */
} device_room;

void placement_rooms(const ledger_subject *subject, const server_settings *settings, const ledger *book,
                     device_room rooms[BUDGET_DEVICES]);
/* Sets gpu_layers, split and cpu_expert_layers, except where the user gave them. */
bool placement_choose(const ledger_subject *subject, server_settings *settings);
