#include "format/protected_tensor.h"

#include "format/model_layout.h"

#include <fnmatch.h>
#include <string.h>

enum { BY_NEITHER = 0, BY_LLAMA = 1 << QUANTIZER_LLAMA, BY_IK = 1 << QUANTIZER_IK, BY_BOTH = BY_LLAMA | BY_IK };

typedef struct {
    const char *names; /* a shell wildcard */
    const char *what;  /* NULL where quantizing is safe, though a tool declines */
    int skipped_by;
} protection;

static const protection BY_NAME[] = {
    {"*_norm.weight*", "a norm", BY_BOTH},
    {"*ffn_gate_inp.weight*", "a router", BY_BOTH},
    {"*ssm_conv1d*", "a convolution", BY_BOTH},
    {"*shortconv.conv.weight*", "a convolution", BY_LLAMA},
    {"*.patch_embd*", "a convolution", BY_LLAMA},
    {"*.patch_merger*", "a convolution", BY_LLAMA},
    {"*sam.neck.*", "a convolution", BY_LLAMA},
    {"*sam.net_*", "a convolution", BY_LLAMA},
    {"position_embd.weight", "a position table", BY_BOTH},
    {"*attn_rel_b.weight*", "a position table", BY_BOTH},
    {"*.position_embd*", "a position table", BY_LLAMA},
    {"*sam.pos_embd*", "a position table", BY_LLAMA},
    {"*.rel_pos*", "a position table", BY_LLAMA},
    {"*_ape.weight", "a position table", BY_NEITHER},
    {"token_types.weight", "a table of token types", BY_BOTH},
    {"*.hc_*_fn.weight", "a small mixing matrix", BY_NEITHER},
    {"output_hc_fn.weight", "a small mixing matrix", BY_NEITHER},
    {"*altup*", "a small mixing matrix", BY_LLAMA},
    {"*laurel*", "a small mixing matrix", BY_LLAMA},
    {"*per_layer_model_proj*", "a small mixing matrix", BY_LLAMA},
    {"*time_mix_first.weight*", "a small mixing matrix", BY_LLAMA},
    {"*time_mix_[wva][012].weight*", "a small mixing matrix", BY_LLAMA},
    {"*time_mix_g[12].weight*", "a small mixing matrix", BY_LLAMA},
    {"*time_mix_decay_w[12].weight*", "a small mixing matrix", BY_LLAMA},
    {"*time_mix_lerp_fused.weight*", "a small mixing matrix", BY_LLAMA},
    {"*ssm_x.weight*", NULL, BY_IK},
    {"*ssm_dt.weight*", NULL, BY_IK},
};

static protection find_protection(const model_tensor *tensor) {
    if (!tensor_type_holds_weights(tensor->type.id))
        return (protection){NULL, "a table of integers", BY_BOTH};
    if (fnmatch("*weight", tensor->name, 0) != 0)
        return (protection){NULL, "a bias or another parameter that is no weight", BY_BOTH};
    /* With a head of any other type, llama.cpp refuses a file that has output.scale. */
    if (tensor->type.id == GGML_TYPE_NVFP4 && strcmp(tensor->name, "output.weight") == 0)
        return (protection){NULL, "an NVFP4 head", BY_NEITHER};
    protection found = {0};
    for (size_t i = 0; i < COUNT_OF(BY_NAME) && !found.names; i++)
        if (fnmatch(BY_NAME[i].names, tensor->name, 0) == 0)
            found = BY_NAME[i];
    if (model_tensor_rows(tensor) == 1)
        return (protection){NULL, found.what ? found.what : "a vector", BY_BOTH};
    return found;
}

const char *tensor_protection(const model_tensor *tensor) {
    return find_protection(tensor).what;
}

quantizer quantizer_for(const model_tensor *tensors, size_t count) {
    return tensors_runtime(tensors, count) == RUNTIME_IK ? QUANTIZER_IK : QUANTIZER_LLAMA;
}

bool quantizer_skips(quantizer tool, const model_tensor *tensor) {
    return find_protection(tensor).skipped_by & (1 << tool);
}
