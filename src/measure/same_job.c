#include "measure/same_job.h"

#include "base/team.h"
#include "base/team_files.h"
#include "device/device.h"
#include "kernel/dense.h"
#include "os/host.h"

#include <stdlib.h>

static bool require_same_json(snug_context *context, const char *what, const json_t *value) {
    char *text = json_dumps(value, JSON_COMPACT);
    bool ok = text ? team_require_same(context, what, text) : fail_out_of_memory(context);
    free(text);
    return ok;
}

static bool require_same_arithmetic(pool *memory) {
    snug_context *context = memory->context;
    const char *kernels =
        pool_format(memory, "%s%s", cpu_level_name(context->cpu), dense_has_bf16(context) ? " with bf16" : "");
    return kernels && team_require_same(context, "kind of processor (--cpu avx2 evens that out)", kernels) &&
           device_start(context) &&
           team_require_same(context, "kind of device (--device sets it)",
                             *device_identity(context) ? device_identity(context) : "cpu");
}

bool ranks_require_same_job(snug_context *context, const snug_result *result, const panel *rows) {
    if (team_size(context) == 1)
        return true;
    pool memory = {.context = context};
    const json_t *inputs = result_get(result, "inputs");
    const char *count = pool_format(&memory, "%zu", json_array_size(inputs));
    bool ok = count && require_same_json(context, "build", result_get(result, "versions")) &&
              require_same_arithmetic(&memory) && team_require_same(context, "number of input files", count);
    for (size_t i = 0; ok && i < json_array_size(inputs); i++) {
        const json_t *input = json_array_get(inputs, i);
        const char *what = pool_format(&memory, "SHA-256 of %s", snug_result_string(input, "path"));
        ok = what && team_require_same(context, what, snug_result_string(input, "sha256"));
    }
    pool_free(&memory);
    return ok && team_require_same(context, "hash of the rows to score", rows->hash.hex) &&
           require_same_json(context, "choice of settings", result_get(result, "settings"));
}
