/* Qwen3.5, and later models of its classes: gated delta networks between layers of gated attention. */
#include "convert/architecture.h"

static void size_recurrent_layers(config_reader *config, architecture *model) {
    const int64_t *sizes = model->sizes;
    config_refuse_if(config,
                     config_count(config, "linear_value_head_dim", CONFIG_REQUIRED, INT32_MAX) != sizes[N_STATE],
                     "linear_value_head_dim other than linear_key_head_dim", NULL);
    if (sizes[N_STATE_HEADS] % sizes[N_STATE_KEY_HEADS])
        config->ok = fail(config->context, "config.json needs linear value heads in whole groups per key head");
    architecture_set_size(model, N_STATE_VALUES, sizes[N_STATE_HEADS] * sizes[N_STATE]);
    architecture_set_size(model, N_CONVOLVED, (2 * sizes[N_STATE_KEY_HEADS] + sizes[N_STATE_HEADS]) * sizes[N_STATE]);
}

static void add_keys(config_reader *config, model_writer *writer, const architecture *model) {
    const json_t *rope = config_value(config, "rope_parameters");
    const json_t *given = json_object_get(rope ? rope : config_value(config, "rope_scaling"), "mrope_section");
    int32_t sections[] = {11, 11, 10, 0};
    for (size_t i = 0; given && i < COUNT_OF(sections); i++)
        sections[i] = (int32_t)fmin(fmax(json_number_value(json_array_get(given, i)), 0), INT16_MAX);
    model_set_array(writer, architecture_key(writer, model, "rope.dimension_sections"), GGUF_TYPE_INT32, sections,
                    COUNT_OF(sections), sizeof *sections);
    architecture_set_count(writer, model, "ssm.inner_size", model->sizes[N_STATE_VALUES]);
    architecture_set_count(writer, model, "full_attention_interval", model->sizes[N_PERIOD]);
}

/* clang-format off */
static const tensor_rule GATED_QUERIES[] = {
    {"attn_q.weight", {"self_attn.q_proj.weight"}, {N_GATED_QUERIES, N_WIDTH}}, {0}};

static const tensor_rule DELTA_NETWORK[] = {
    {"attn_qkv.weight", {"linear_attn.in_proj_qkv.weight"}, {N_CONVOLVED, N_WIDTH}, TILED_ROWS},
    {"attn_gate.weight", {"linear_attn.in_proj_z.weight"}, {N_STATE_VALUES, N_WIDTH}, TILED_ROWS},
    {"ssm_alpha.weight", {"linear_attn.in_proj_a.weight"}, {N_STATE_HEADS, N_WIDTH}, TILED_ROWS},
    {"ssm_beta.weight", {"linear_attn.in_proj_b.weight"}, {N_STATE_HEADS, N_WIDTH}, TILED_ROWS},
    {"ssm_conv1d.weight", {"linear_attn.conv1d.weight"}, {N_CONVOLVED, N_KERNEL}, TILED_ROWS | AS_F32},
    {"ssm_dt.bias", {"linear_attn.dt_bias"}, {N_STATE_HEADS}, TILED_ROWS},
    {"ssm_a", {"linear_attn.A_log"}, {N_STATE_HEADS}, TILED_ROWS | MINUS_EXP},
    {"ssm_norm.weight", {"linear_attn.norm.weight"}, {N_STATE}},
    {"ssm_out.weight", {"linear_attn.out_proj.weight"}, {N_WIDTH, N_STATE_VALUES}, TILED_COLUMNS},
    {0}};

static const tensor_rule SHARED_EXPERT[] = {
    {"ffn_gate_inp_shexp.weight", {"mlp.shared_expert_gate.weight"}, {N_ONE, N_WIDTH}, AS_F32},
    {"ffn_gate_shexp.weight", {"mlp.shared_expert.gate_proj.weight"}, {N_SHARED_HIDDEN, N_WIDTH}},
    {"ffn_up_shexp.weight", {"mlp.shared_expert.up_proj.weight"}, {N_SHARED_HIDDEN, N_WIDTH}},
    {"ffn_down_shexp.weight", {"mlp.shared_expert.down_proj.weight"}, {N_WIDTH, N_SHARED_HIDDEN}},
    {0}};

static const tensor_rule PREDICTION[] = {
    {"nextn.eh_proj.weight", {"mtp.fc.weight"}, {N_WIDTH, N_DOUBLE_WIDTH}},
    {"nextn.enorm.weight", {"mtp.pre_fc_norm_embedding.weight"}, {N_WIDTH}, PLUS_ONE},
    {"nextn.hnorm.weight", {"mtp.pre_fc_norm_hidden.weight"}, {N_WIDTH}, PLUS_ONE},
    {"nextn.shared_head_norm.weight", {"mtp.norm.weight"}, {N_WIDTH}, PLUS_ONE},
    {0}};

#define COMMON \
    .traits = ROTATES_PART, \
    .defaults = JSON({"head_dim": 256, "partial_rotary_factor": 0.25, "full_attention_interval": 4}), \
    .allowed = JSON({"attention_bias": [false], "attn_output_gate": [true], "mlp_only_layers": [[]]}), \
    .others = {"linear_attention", IF_RECURRENT, "full_attention_interval", .needs_period = true}, \
    .outer = {{FINAL_NORM, PLUS_ONE}}, \
    .prediction = PREDICTION, \
    .adjust_sizes = size_recurrent_layers, \
    .add_keys = add_keys
#define STATE_SIZES \
    {N_KERNEL, {"linear_conv_kernel_dim"}, "ssm.conv_kernel"}, {N_STATE, {"linear_key_head_dim"}, "ssm.state_size"}, \
    {N_STATE_KEY_HEADS, {"linear_num_key_heads"}, "ssm.group_count"}, \
    {N_STATE_HEADS, {"linear_num_value_heads"}, "ssm.time_step_rank"}
#define MIXERS \
    {INPUT_NORM, PLUS_ONE}, {GATED_QUERIES}, {KEYS}, {VALUES}, {HEAD_NORMS, PLUS_ONE}, {ATTENTION_OUTPUT}, \
    {DELTA_NETWORK, .when = IF_RECURRENT}, {POST_ATTENTION_NORM, PLUS_ONE}

const model_family QWEN35_FAMILY = {
    .classes = {{"Qwen3_5ForConditionalGeneration", "qwen3_5_text"}, {"Qwen3_5ForCausalLM", "qwen3_5_text"}},
    .dense_name = "qwen35",
    .sizes = {STATE_SIZES, {N_HIDDEN, {"intermediate_size"}}},
    .layer = {MIXERS, {FEED_FORWARD}},
    COMMON,
};

const model_family QWEN35_EXPERTS_FAMILY = {
    .classes = {{"Qwen3_5MoeForConditionalGeneration", "qwen3_5_moe_text"},
                {"Qwen3_5MoeForCausalLM", "qwen3_5_moe_text"}},
    .experts_name = "qwen35moe",
    .sizes = {STATE_SIZES, {N_HIDDEN, {"intermediate_size"}, .need = SIZE_OPTIONAL},
              {N_EXPERTS, {"num_experts", "num_local_experts"}}, {N_EXPERTS_USED, {"num_experts_per_tok"}},
              {N_EXPERT_HIDDEN, {"moe_intermediate_size"}, "expert_feed_forward_length"},
              {N_SHARED_HIDDEN, {"shared_expert_intermediate_size"}, "expert_shared_feed_forward_length"}},
    .layer = {MIXERS, {EXPERTS}, {SHARED_EXPERT}},
    COMMON,
};
/* clang-format on */
