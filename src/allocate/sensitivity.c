/* `inspect --sensitivity`: the first half of `fit`, for one type. */
#include "allocate/plan.h"
#include "base/input_watch.h"
#include "curvature/provider.h"
#include "device/device.h"
#include "source/source.h"

snug_result *snug_sensitivity(snug_context *context, const char *model, const snug_calibration *settings) {
    BEGIN_COMMAND(context);
    pool memory = {.context = context};
    model_file opened = {0};
    curvature_provider provider = {0};
    matrix_rounder rounder = {context, .curvature = &provider.curvature};
    const digest *hashes = NULL;
    plan choices;
    tensor_type type = tensor_type_of(SENSITIVITY_TYPE);
    json_t *result = result_new(context, "snug.sensitivity/1");
    bool ok = result && source_open_with_work(context, model, settings ? settings->work : NULL, &opened) &&
              provider_from_text(context, &opened, settings ? settings : &(snug_calibration){0}, CALIBRATION_TOKENS,
                                 &provider) &&
              provider.start(&provider) &&
              plan_make(&memory, &opened, &provider.curvature, &(plan_limits){.types = type.name}, &choices) &&
              (hashes = model_hash_inputs(&memory, &opened, "model", result)) &&
              provider.plan(&provider, hashes, result) && provider.finish(&provider) &&
              plan_price(&rounder, &choices) && plan_probe(&rounder, provider.run, &provider.text, &choices) &&
              device_record(context, result) && result_set(context, result, "type", json_string(type.name)) &&
              result_set(context, result, "tensors", plan_describe_tensors(&choices, false));
    ok = inputs_held(context, ok);
    provider_close(&provider, ok);
    model_close(&opened);
    pool_free(&memory);
    return result_finish(result, ok);
}
