/* The tensors of the plainest decoder, which most families name alike. */
#include "convert/families/family.h"

/* clang-format off */
const tensor_rule FINAL_NORM[] = {{"output_norm.weight", {"model.norm.weight"}, {N_WIDTH}}, {0}};
const tensor_rule INPUT_NORM[] = {{"attn_norm.weight", {"input_layernorm.weight"}, {N_WIDTH}}, {0}};

const tensor_rule QUERIES[] = {
    {"attn_q.weight", {"self_attn.q_proj.weight"}, {N_QUERIES, N_WIDTH}, ROTATED},
    {"attn_q.bias", {"self_attn.q_proj.bias"}, {N_QUERIES}, ROTATED, IF_QKV_BIAS},
    {0}};
const tensor_rule KEYS[] = {
    {"attn_k.weight", {"self_attn.k_proj.weight"}, {N_KEYS, N_WIDTH}, ROTATED},
    {"attn_k.bias", {"self_attn.k_proj.bias"}, {N_KEYS}, ROTATED, IF_QKV_BIAS},
    {0}};
const tensor_rule VALUES[] = {
    {"attn_v.weight", {"self_attn.v_proj.weight"}, {N_KEYS, N_WIDTH}},
    {"attn_v.bias", {"self_attn.v_proj.bias"}, {N_KEYS}, .when = IF_QKV_BIAS},
    {0}};
const tensor_rule HEAD_NORMS[] = {
    {"attn_q_norm.weight", {"self_attn.q_norm.weight", "self_attn.q_layernorm.weight"}, {N_HEAD_WIDTH}, .when = IF_ATTENTION},
    {"attn_k_norm.weight", {"self_attn.k_norm.weight", "self_attn.k_layernorm.weight"}, {N_HEAD_WIDTH}, .when = IF_ATTENTION},
    {0}};
const tensor_rule ATTENTION_OUTPUT[] = {
    {"attn_output.weight", {"self_attn.o_proj.weight", "self_attn.out_proj.weight"}, {N_WIDTH, N_QUERIES}},
    {"attn_output.bias", {"self_attn.o_proj.bias"}, {N_WIDTH}, .when = IF_OUTPUT_BIAS},
    {0}};

/* llama.cpp has two names for the same tensor, by family. */
const tensor_rule MIDDLE_NORM[] = {{"ffn_norm.weight", {"post_attention_layernorm.weight"}, {N_WIDTH}}, {0}};
const tensor_rule POST_ATTENTION_NORM[] = {
    {"post_attention_norm.weight", {"post_attention_layernorm.weight"}, {N_WIDTH}}, {0}};
const tensor_rule POST_FEED_FORWARD_NORM[] = {
    {"post_ffw_norm.weight", {"post_feedforward_layernorm.weight"}, {N_WIDTH}}, {0}};

const tensor_rule FEED_FORWARD[] = {
    {"ffn_gate.weight", {"mlp.gate_proj.weight"}, {N_HIDDEN, N_WIDTH}},
    {"ffn_gate.bias", {"mlp.gate_proj.bias"}, {N_HIDDEN}, .when = IF_MLP_BIAS},
    {"ffn_up.weight", {"mlp.up_proj.weight"}, {N_HIDDEN, N_WIDTH}},
    {"ffn_up.bias", {"mlp.up_proj.bias"}, {N_HIDDEN}, .when = IF_MLP_BIAS},
    {"ffn_down.weight", {"mlp.down_proj.weight"}, {N_WIDTH, N_HIDDEN}},
    {"ffn_down.bias", {"mlp.down_proj.bias"}, {N_WIDTH}, .when = IF_MLP_BIAS},
    {0}};

/* As Qwen and Mixtral publish them, or stacked as transformers 5 holds them. */
const tensor_rule EXPERTS[] = {
    {"ffn_gate_inp.weight", {"mlp.gate.weight", "block_sparse_moe.gate.weight"}, {N_EXPERTS, N_WIDTH}, AS_F32},
    {"ffn_gate_exps.weight",
     {"mlp.experts.#.gate_proj.weight", "block_sparse_moe.experts.#.w1.weight", "mlp.experts.gate_up_proj"},
     {N_EXPERT_HIDDEN, N_WIDTH, N_EXPERTS}, FIRST_HALF},
    {"ffn_up_exps.weight",
     {"mlp.experts.#.up_proj.weight", "block_sparse_moe.experts.#.w3.weight", "mlp.experts.gate_up_proj"},
     {N_EXPERT_HIDDEN, N_WIDTH, N_EXPERTS}, SECOND_HALF},
    {"ffn_down_exps.weight",
     {"mlp.experts.#.down_proj.weight", "block_sparse_moe.experts.#.w2.weight", "mlp.experts.down_proj"},
     {N_WIDTH, N_EXPERT_HIDDEN, N_EXPERTS}},
    {0}};
/* clang-format on */
