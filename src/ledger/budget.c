#include "ledger/budget.h"

#include "base/size.h"
#include "ledger/ledger.h"
#include "types/table.h"

#include <string.h>

enum {
    TENSOR_PADDING = 256,   /* the widest alignment of any back end */
    GPU_ROW_PADDING = 1024, /* CUDA pads a matrix's last row to 512 weights */
};

bool budget_has_gpu(const machine_budget *budget) {
    return !budget->serving.devices || strcmp(budget->serving.devices, "none") != 0;
}

void budget_free(machine_budget *budget) {
    pool_free(&budget->memory);
}

uint64_t budget_total_bytes(const machine_budget *budget, budget_device first) {
    uint64_t bytes = 0;
    for (int device = first; device < BUDGET_DEVICES; device++)
        bytes += MIN(budget->bytes[device], UINT64_MAX / 4 / BUDGET_DEVICES);
    return bytes;
}

static uint64_t bytes_as(const machine_budget *budget, size_t tensor, int type) {
    tensor_type layout = tensor_type_of(type);
    return model_tensor_bytes_as(&budget->model->tensors[tensor], &layout);
}

uint64_t budget_tensor_bytes(const machine_budget *budget, size_t tensor, int type, budget_device device) {
    const budget_home *home = &budget->homes[tensor];
    if (!home->on[device])
        return 0;
    uint64_t bytes = round_up((int64_t)bytes_as(budget, tensor, type), TENSOR_PADDING);
    if (device != BUDGET_CPU)
        return bytes + GPU_ROW_PADDING;
    engine_serving engine = {
        .gpu_count = budget_has_gpu(budget), .no_mmap = true, .no_repack = budget->serving.no_repack};
    return home->is_cpu_head && ledger_head_may_double(&engine, type) ? 2 * bytes : bytes;
}

bool budget_allows(const machine_budget *budget, size_t tensor, int type) {
    const budget_home *home = &budget->homes[tensor];
    if (home->gpu && !type_kernels_of(type).runs_on_gpus)
        return false;
    return !budget_has_gpu(budget) || home->cpu_share == 0 ||
           bytes_as(budget, tensor, type) <= budget->largest_streamed_bytes;
}

bool budget_shortfalls(const machine_budget *budget, const tensor_type *types, uint64_t missing[BUDGET_DEVICES]) {
    pool memory = {.context = budget->memory.context};
    ledger_subject subject;
    server_settings settings;
    ledger book = {0};
    bool ok =
        ledger_subject_open(memory.context, budget->model, types, &budget->serving, &subject) &&
        settings_resolve(&memory, &budget->serving, subject.model.training_context, subject.model.layers, &settings) &&
        ledger_compute(&subject, &settings, &book);
    for (int device = 0; device < BUDGET_DEVICES; device++)
        missing[device] = MAX(-book.devices[device].left, 0);
    ledger_free(&book);
    ledger_subject_close(&subject);
    pool_free(&memory);
    return ok;
}

bool budget_holds(const machine_budget *budget, const tensor_type *types) {
    uint64_t missing[BUDGET_DEVICES];
    for (int device = 0; device < BUDGET_DEVICES; device++) {
        uint64_t used = 0;
        for (size_t i = 0; i < budget->model->tensor_count; i++)
            used += budget_tensor_bytes(budget, i, types[i].id, device);
        if (used > budget->bytes[device])
            return false;
    }
    return budget_shortfalls(budget, types, missing) &&
           memcmp(missing, (uint64_t[BUDGET_DEVICES]){0}, sizeof missing) == 0;
}
