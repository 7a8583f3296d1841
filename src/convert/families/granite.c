/* Granite 3, and those of Granite 4 that have attention in every layer. */
#include "convert/architecture.h"

#include <string.h>

static void size_hybrid(config_reader *config, architecture *model) {
    bool has_mamba = !config_value(config, "layer_types") && !config_value(config, "layers_block_type");
    for (int64_t i = 0; i < model->sizes[N_LAYERS]; i++)
        has_mamba = has_mamba || model->layers[i][IF_RECURRENT];
    config_defer_if(config, has_mamba, "the model has layers of the type", "mamba");
    /* Without experts, the shared one is an ordinary feed-forward network. */
    int64_t shared = config_value(config, "shared_intermediate_size") ? model->sizes[N_SHARED_HIDDEN] : 1024;
    architecture_set_size(model, N_SHARED_HIDDEN, model->sizes[N_EXPERTS] ? shared : 0);
    if (!model->sizes[N_EXPERTS])
        architecture_set_size(model, N_HIDDEN, shared);
}

/* For Granite, llama.cpp takes this key to mean whether positions are rotated at all. */
static void say_whether_rotated(config_reader *config, model_writer *writer, const architecture *model) {
    model_set_bool(writer, architecture_key(writer, model, "rope.scaling.finetuned"),
                   strcmp(config_string(config, "position_embedding_type", ""), "rope") == 0);
}

/* clang-format off */
static const tensor_rule STACKED_EXPERTS[] = {
    {"ffn_gate_inp.weight", {"block_sparse_moe.router.layer.weight", "block_sparse_moe.router.weight"},
     {N_EXPERTS, N_WIDTH}, AS_F32},
    {"ffn_gate_exps.weight", {"block_sparse_moe.input_linear.weight", "block_sparse_moe.experts.gate_up_proj"},
     {N_HIDDEN, N_WIDTH, N_EXPERTS}, FIRST_HALF},
    {"ffn_up_exps.weight", {"block_sparse_moe.input_linear.weight", "block_sparse_moe.experts.gate_up_proj"},
     {N_HIDDEN, N_WIDTH, N_EXPERTS}, SECOND_HALF},
    {"ffn_down_exps.weight", {"block_sparse_moe.output_linear.weight", "block_sparse_moe.experts.down_proj"},
     {N_WIDTH, N_HIDDEN, N_EXPERTS}},
    {"ffn_gate_shexp.weight", {"shared_mlp.input_linear.weight"}, {N_SHARED_HIDDEN, N_WIDTH}, FIRST_HALF},
    {"ffn_up_shexp.weight", {"shared_mlp.input_linear.weight"}, {N_SHARED_HIDDEN, N_WIDTH}, SECOND_HALF},
    {"ffn_down_shexp.weight", {"shared_mlp.output_linear.weight"}, {N_WIDTH, N_SHARED_HIDDEN}},
    {0}};

static const tensor_rule FUSED_FEED_FORWARD[] = {
    {"ffn_gate.weight", {"shared_mlp.input_linear.weight"}, {N_HIDDEN, N_WIDTH}, FIRST_HALF},
    {"ffn_up.weight", {"shared_mlp.input_linear.weight"}, {N_HIDDEN, N_WIDTH}, SECOND_HALF},
    {"ffn_down.weight", {"shared_mlp.output_linear.weight"}, {N_WIDTH, N_HIDDEN}},
    {0}};

#define COMMON \
    .traits = INTERLEAVES_HEADS | TAKES_ROPE_FACTORS, \
    .defaults = JSON({"attention_multiplier": 1, "embedding_multiplier": 1, "residual_multiplier": 1, "logits_scaling": 1}), \
    .reals = {{"attention_multiplier", "attention.scale"}, {"embedding_multiplier", "embedding_scale"}, \
              {"residual_multiplier", "residual_scale"}, {"logits_scaling", "logit_scale"}}, \
    .outer = {{FINAL_NORM}}
#define SIZES {N_HIDDEN, {"intermediate_size"}}, {IF_QKV_BIAS, {"attention_bias"}}, {IF_OUTPUT_BIAS, {"attention_bias"}}
#define SHARED_SIZE {N_SHARED_HIDDEN, {"shared_intermediate_size"}, "expert_shared_feed_forward_length", SIZE_OPTIONAL}
#define ATTENTION {INPUT_NORM}, {QUERIES}, {KEYS}, {VALUES}, {ATTENTION_OUTPUT}, {MIDDLE_NORM}

const model_family GRANITE_FAMILY = {
    .classes = {{"GraniteForCausalLM", "granite"}},
    .dense_name = "granite",
    .sizes = {SIZES, {IF_MLP_BIAS, {"mlp_bias"}}},
    .layer = {ATTENTION, {FEED_FORWARD}},
    COMMON,
};

const model_family GRANITE_EXPERTS_FAMILY = {
    .classes = {{"GraniteMoeForCausalLM", "granitemoe"}, {"GraniteMoeSharedForCausalLM", "granitemoeshared"}},
    .experts_name = "granitemoe",
    .sizes = {SIZES, SHARED_SIZE, {N_EXPERTS, {"num_experts", "num_local_experts"}},
              {N_EXPERTS_USED, {"num_experts_per_tok"}}},
    .layer = {ATTENTION, {STACKED_EXPERTS}},
    COMMON,
};

const model_family GRANITE_HYBRID_FAMILY = {
    .classes = {{"GraniteMoeHybridForCausalLM", "granitemoehybrid"}},
    .dense_name = "granite", .experts_name = "granitemoe",
    .sizes = {SIZES, SHARED_SIZE, {N_EXPERTS, {"num_experts", "num_local_experts"}, .need = SIZE_OPTIONAL},
              {N_EXPERTS_USED, {"num_experts_per_tok"}, .need = SIZE_OPTIONAL}},
    .others = {"linear_attention", IF_RECURRENT},
    .layer = {ATTENTION, {STACKED_EXPERTS}, {FUSED_FEED_FORWARD, .when = IF_DENSE}},
    .adjust_sizes = size_hybrid,
    .add_keys = say_whether_rotated,
    COMMON,
};
/* clang-format on */
