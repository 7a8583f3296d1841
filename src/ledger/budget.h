/* From a machine to byte budgets for `fit`: where each tensor will live, and how much room each device has for tensors
 * once everything else in the ledger is paid for. */
#pragma once

#include "format/model_file.h"
#include "snug/machine.h"

#include <jansson.h>

/* BUDGET_GPU is the first GPU, and the others follow it. */
typedef enum { BUDGET_CPU, BUDGET_GPU, BUDGET_DEVICES = BUDGET_GPU + SNUG_MAX_GPUS } budget_device;

/* Where a tensor lives. */
typedef struct {
    bool on[BUDGET_DEVICES];
    budget_device gpu; /* the one that it is on, or BUDGET_CPU */
    bool is_cpu_head;  /* an embedding that is also the head, both on the CPU */
    double cpu_share;  /* of its weights, which the CPU multiplies for one token */
} budget_home;

typedef struct {
    pool memory;
    const model_file *model;
    uint64_t bytes[BUDGET_DEVICES]; /* for all the tensors on it, norms included; 0 for a GPU that is not used */
    snug_serving serving;           /* with every choice pinned */
    snug_strings assumptions;       /* sentences for the user: the memory, context and placement that were chosen */
    int64_t slot_length;            /* the context of one request */
    budget_home *homes;
    uint64_t largest_streamed_bytes;
} machine_budget;

/* Needs only the header. What `wanted` sets is kept; the rest is chosen. `ram` without `vram` means no GPU; with
 * neither it is this machine. Fails if nothing is left for tensors. Call budget_free whatever the outcome. */
bool budget_plan(snug_context *context, const model_file *model, const snug_serving *wanted, machine_budget *budget);
void budget_free(machine_budget *budget);

bool budget_has_gpu(const machine_budget *budget);
/* Of all devices together, from `first` on. */
uint64_t budget_total_bytes(const machine_budget *budget, budget_device first);

/* In both, `tensor` indexes model->tensors. */

/* What it takes of bytes[device] when stored as `type`. A tied embedding takes room on both devices, or twice on the
 * CPU if llama.cpp repacks that type. A tensor that llama.cpp does not load takes none. */
uint64_t budget_tensor_bytes(const machine_budget *budget, size_t tensor, int type, budget_device device);
/* False for a type without GPU kernels there, or one too large for the room kept to stream CPU weights to the GPU. */
bool budget_allows(const machine_budget *budget, size_t tensor, int type);

/* The bytes that each device would lack with one of `types` for each tensor, by a full ledger. */
bool budget_shortfalls(const machine_budget *budget, const tensor_type *types, uint64_t missing[BUDGET_DEVICES]);
/* Whether a file of these types fits. False too after a failure. */
bool budget_holds(const machine_budget *budget, const tensor_type *types);

/* The result of `snug ledger` for the written file, with the llama-server line in "command" and the sentences above in
 * "assumptions". ledger_text (report/text/ledger.c) prints it. */
json_t *budget_ledger(snug_context *context, const machine_budget *budget, const char *path);
