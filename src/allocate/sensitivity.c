/* `inspect --sensitivity`: the first half of `fit`, for one type. */
#include "allocate/plan.h"
#include "base/input_watch.h"
#include "curvature/calibration.h"
#include "device/device.h"
#include "source/source.h"

snug_result *snug_sensitivity(snug_context *context, const char *model, const snug_calibration *settings) {
    BEGIN_COMMAND(context);
    pool memory = {.context = context};
    model_file source = {0};
    calibration measuring = {0};
    plan choices;
    tensor_type type = tensor_type_of(SENSITIVITY_TYPE);
    json_t *result = result_new(context, "snug.sensitivity/1");
    bool ok = result && source_open(context, model, MODEL_WITH_DATA, &source) &&
              calibration_read(context, &source, settings ? settings : &(snug_calibration){0}, CALIBRATION_TOKENS,
                               &measuring) &&
              calibration_start(&measuring) &&
              plan_make(&memory, &source, &measuring.measured, &(plan_limits){.types = type.name}, &choices) &&
              model_add_inputs(context, &source, "model", result) && calibration_finish(&measuring, result) &&
              plan_price(context, &choices, &measuring.measured) &&
              plan_probe(context, &choices, &measuring.measured, measuring.run, &measuring.text) &&
              device_record(context, result) && result_set(context, result, "type", json_string(type.name)) &&
              result_set(context, result, "tensors", plan_describe_tensors(&choices, false));
    ok = inputs_held(context, ok);
    calibration_close(&measuring, ok);
    model_close(&source);
    pool_free(&memory);
    return result_finish(result, ok);
}
