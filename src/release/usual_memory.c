#include "release/usual_memory.h"

#include "ledger/ledger.h"

enum { USUAL_CONTEXT = 8192 };

bool usual_memory_project(snug_context *context, const model_file *model, const tensor_type *types, usual_memory *out) {
    pool memory = {.context = context};
    snug_serving serving = {.ram = UINT64_C(1) << 50, .parallel = {true, 1}, .devices = "none", .cache_ram = {true, 0}};
    for (size_t i = 0; !serving.is_ik && i < model->tensor_count; i++)
        if (!types[i].standard)
            serving_turn_to_ik(model, &serving);
    ledger_subject subject;
    server_settings settings;
    ledger book = {0};
    bool ok = ledger_subject_open(context, model, types, &serving, &subject);
    if (ok)
        serving.context_length = (snug_optional){true, MIN(USUAL_CONTEXT, subject.model.training_context)};
    ok = ok && settings_resolve(&memory, &serving, subject.model.training_context, subject.model.layers, &settings) &&
         ledger_compute(&subject, &settings, &book);
    const device_ledger *cpu = &book.devices[DEVICE_CPU];
    *out = (usual_memory){serving.context_length.value, cpu->capacity - cpu->left - cpu->items[ITEM_MARGIN]};
    ledger_free(&book);
    ledger_subject_close(&subject);
    pool_free(&memory);
    return ok;
}
