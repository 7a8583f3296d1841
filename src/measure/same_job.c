#include "measure/same_job.h"

#include "base/noted_file.h"
#include "base/team.h"
#include "base/team_files.h"
#include "device/device.h"
#include "kernel/packed.h"
#include "os/host.h"

#include <stdlib.h>

/* As one text, so that a new setting is compared without being named here. */
static bool require_same_settings(snug_context *context, const snug_result *result) {
    char *text = json_dumps(result_get(result, "settings"), JSON_COMPACT);
    bool ok = text ? team_require_same(context, "choice of settings", text) : fail_out_of_memory(context);
    free(text);
    return ok;
}

static bool require_same_inputs(pool *memory) {
    snug_context *context = memory->context;
    size_t count = 0;
    for (const noted_file *input = context->files; input; input = input->earlier)
        count += input->role == NOTED_INPUT && input->size;
    const char *what = pool_format(memory, "%zu", count);
    bool ok = what && team_require_same(context, "number of input files", what);
    for (const noted_file *input = context->files; ok && input; input = input->earlier)
        if (input->role == NOTED_INPUT && input->size)
            ok = (what = pool_format(memory, "SHA-256 of %s", input->path)) &&
                 team_require_same(context, what, input->bytes);
    return ok;
}

static bool require_same_arithmetic(pool *memory) {
    snug_context *context = memory->context;
    const char *kernels = pool_format(memory, "%s with %s", cpu_level_name(context->cpu), rough_products_name(context));
    return kernels && team_require_same(context, "kind of processor (--cpu avx2 evens that out)", kernels) &&
           device_start(context) &&
           team_require_same(context, "kind of device (--device sets it)",
                             *device_identity(context) ? device_identity(context) : "cpu");
}

bool ranks_require_same_job(snug_context *context, const snug_result *result, const panel *rows) {
    if (team_size(context) == 1)
        return true;
    pool memory = {.context = context};
    const char *build = pool_format(&memory, "%s %s", snug_version(), snug_llama_version());
    bool ok = build && team_require_same(context, "build", build) && require_same_arithmetic(&memory) &&
              require_same_inputs(&memory);
    pool_free(&memory);
    return ok && team_require_same(context, "hash of the rows to score", rows->hash.hex) &&
           require_same_settings(context, result);
}
