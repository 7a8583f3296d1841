#include "report/baseline.h"

/* F16 takes 16 bits for a weight, and the widest quantized type 8.5. */
static const double LEAST_ORIGINAL_BITS = 15;

static bool is_fit(const json_t *result) {
    return result_kind_of(result) == RESULT_FIT;
}

bool baseline_is_quantized(const json_t *result) {
    const json_t *model = stored_input(result, "reference", NULL);
    return json_is_true(result_get(result, "reference.quantized")) ||
           json_is_true(json_object_get(model ? model : stored_input(result, "model", NULL), "quantized"));
}

/* Stored logits do not say what made them, and release 0.1.0 recorded only sizes. */
static bool is_original(const json_t *result) {
    double bits = is_fit(result)
                      ? 8 * snug_result_number(result, "model.bytes") / snug_result_number(result, "model.parameters")
                      : snug_result_number(result, "reference.bits_per_weight");
    return bits >= LEAST_ORIGINAL_BITS || json_is_false(result_get(result, "reference.quantized")) ||
           json_is_false(json_object_get(stored_input(result, "model", NULL), "quantized"));
}

const char *baseline_name(const json_t *result) {
    if (baseline_is_quantized(result))
        return is_fit(result) ? "the quantized source" : "the quantized reference";
    return is_original(result) ? "the original" : is_fit(result) ? "the source" : "the reference";
}

void baseline_add_warning(text *out, const json_t *result) {
    if (baseline_is_quantized(result))
        text_printf(out, BASELINE_WARNING "\n");
}
