#include "types/runtime.h"

#include "types/tensor_type.h"

const char *runtime_name(runtime_kind runtime) {
    return runtime == RUNTIME_IK ? "ik_llama.cpp" : "llama.cpp";
}

const int *runtime_rounding_types(runtime_kind runtime, size_t *count) {
    return runtime == RUNTIME_IK ? rounding_types_with_ik(count) : rounding_types(count);
}

/* ik_llama.cpp gives three K types blocks of 32. On ARM it keeps their scales in F16, and for two of them the sums. */
int runtime_rounds_like(runtime_kind runtime, int type) {
    if (runtime == RUNTIME_IK && (type == GGML_TYPE_Q4_K || type == GGML_TYPE_Q5_K))
        return GGML_TYPE_Q4_1;
    return runtime == RUNTIME_IK && type == GGML_TYPE_Q6_K ? GGML_TYPE_Q8_0 : type;
}

int runtime_activation_block(runtime_kind runtime, int type) {
    return tensor_type_activation_block(runtime_rounds_like(runtime, type));
}
