#include "convert/weights.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

enum { MAX_NAME = 128 };

typedef struct {
    checkpoint *source;
    const architecture *model;
    model_writer *writer;
    tensor_origin *origins;
    char target_prefix[32], source_prefix[32]; /* of the layer at hand */
} planner;

typedef enum { WHOLE, FIRST_HALF, SECOND_HALF } row_span;

/* Names lack the layer's prefix. */
typedef struct {
    const char *target, *source;
    int64_t rows, columns;   /* a vector has no columns */
    int64_t matrices;        /* of experts, or 0 */
    const char *newer;       /* the source's name within transformers 5, which can save it so */
    const char *each_expert; /* if given, expert N is the tensor SOURCE.N.EACH_EXPERT */
    row_span span;
    bool rotated, exact; /* `exact` matrices become F32, as llama.cpp wants of routers */
} tensor_rule;

static const safetensors_tensor *take(planner *plan, const char *name) {
    char whole[2 * MAX_NAME];
    snprintf(whole, sizeof whole, "%s%s", plan->source_prefix, name);
    return checkpoint_take(plan->source, whole);
}

static bool check_source(planner *plan, const tensor_rule *rule, const safetensors_tensor *tensor, int64_t rows) {
    snug_context *context = plan->writer->memory.context;
    int64_t shape[3];
    int dimensions = 0;
    if (rule->matrices && !rule->each_expert)
        shape[dimensions++] = rule->matrices;
    shape[dimensions++] = rows;
    if (rule->columns)
        shape[dimensions++] = rule->columns;
    if (safetensors_ggml_type(tensor) < 0)
        return fail(context, "tensor %s is %s, and snug converts F32, F16 and BF16" USE_A_GGUF, tensor->name,
                    tensor->type_name);
    return (tensor->dimensions == dimensions && memcmp(tensor->shape, shape, dimensions * sizeof *shape) == 0) ||
           fail(context,
                "the shape of tensor %s disagrees with config.json, by which it has %" PRId64 " rows of %" PRId64,
                tensor->name, rows, MAX(rule->columns, 1));
}

static bool find_sources(planner *plan, const tensor_rule *rule, tensor_origin *origin) {
    snug_context *context = plan->writer->memory.context;
    int64_t count = rule->each_expert ? rule->matrices : 1;
    if (!(origin->sources = POOL_ARRAY(&plan->writer->memory, const safetensors_tensor *, count)))
        return false;
    for (int64_t i = 0; i < count; i++) {
        char name[MAX_NAME];
        if (rule->each_expert)
            snprintf(name, sizeof name, "%s.%d.%s", rule->source, (int)i, rule->each_expert);
        else
            snprintf(name, sizeof name, "%s", rule->source);
        const safetensors_tensor *tensor = take(plan, name);
        if (!tensor && !(rule->newer && (tensor = take(plan, rule->newer))))
            return fail(context, "the checkpoint lacks the tensor %s%s", plan->source_prefix, name);
        origin->sources[i] = tensor;
        if (!check_source(plan, rule, tensor, origin->source_rows))
            return false;
        if (tensor->type != origin->sources[0]->type)
            return fail(context, "tensor %s is of another type than its fellow experts", tensor->name);
    }
    return true;
}

static bool declare(planner *plan, const tensor_rule *rule, const tensor_origin *origin) {
    model_writer *writer = plan->writer;
    if (!(plan->origins = pool_grow(&writer->memory, plan->origins, writer->tensor_count, sizeof *origin)))
        return false;
    plan->origins[writer->tensor_count] = *origin;
    char name[MAX_NAME];
    snprintf(name, sizeof name, "%s%s", plan->target_prefix, rule->target);
    if (rule->columns)
        model_add_tensor(writer, name, rule->exact ? GGML_TYPE_F32 : safetensors_ggml_type(origin->sources[0]),
                         rule->matrices ? 3 : 2, (int64_t[]){rule->columns, rule->rows, rule->matrices});
    else
        model_add_tensor(writer, name, GGML_TYPE_F32, 1, &rule->rows);
    return !writer->memory.failed;
}

static bool add(planner *plan, tensor_rule rule) {
    tensor_origin origin = {
        .source_per_matrix = rule.each_expert != NULL,
        .matrices = MAX(rule.matrices, 1),
        .rows = rule.rows,
        .columns = MAX(rule.columns, 1),
        .source_rows = rule.span == WHOLE ? rule.rows : 2 * rule.rows,
        .first_row = rule.span == SECOND_HALF ? rule.rows : 0,
        .interleaved_head = rule.rotated && plan->model->family->interleaves_heads ? plan->model->head_width : 0,
    };
    return find_sources(plan, &rule, &origin) && declare(plan, &rule, &origin);
}

static bool add_vector(planner *plan, const char *target, const char *source, int64_t length) {
    return add(plan, (tensor_rule){.target = target, .source = source, .rows = length});
}

/* The rule's names lack ".weight" and ".bias". */
static bool add_linear(planner *plan, tensor_rule rule, bool has_bias) {
    for (int is_bias = 0; is_bias <= has_bias; is_bias++) {
        char target[MAX_NAME / 2], source[MAX_NAME / 2];
        snprintf(target, sizeof target, "%s.%s", rule.target, is_bias ? "bias" : "weight");
        snprintf(source, sizeof source, "%s.%s", rule.source, is_bias ? "bias" : "weight");
        tensor_rule part = rule;
        part.target = target;
        part.source = source;
        part.columns = is_bias ? 0 : rule.columns;
        if (!add(plan, part))
            return false;
    }
    return true;
}

static tensor_rule matrix(const char *target, const char *source, int64_t rows, int64_t columns) {
    return (tensor_rule){.target = target, .source = source, .rows = rows, .columns = columns};
}

static bool add_attention(planner *plan) {
    const architecture *model = plan->model;
    int64_t queries = model->heads * model->head_width, keys = model->key_heads * model->head_width;
    tensor_rule query = matrix("attn_q", "self_attn.q_proj", queries, model->width);
    tensor_rule key = matrix("attn_k", "self_attn.k_proj", keys, model->width);
    query.rotated = key.rotated = true;
    bool bias = model->attention_bias;
    return add_vector(plan, "attn_norm.weight", "input_layernorm.weight", model->width) &&
           add_linear(plan, query, bias) && add_linear(plan, key, bias) &&
           add_linear(plan, matrix("attn_v", "self_attn.v_proj", keys, model->width), bias) &&
           (!model->family->norms_heads ||
            (add_vector(plan, "attn_q_norm.weight", "self_attn.q_norm.weight", model->head_width) &&
             add_vector(plan, "attn_k_norm.weight", "self_attn.k_norm.weight", model->head_width))) &&
           add_linear(plan, matrix("attn_output", "self_attn.o_proj", model->width, queries),
                      bias && model->family->attention_bias != BIAS_ON_QKV_ALWAYS);
}

static bool add_dense(planner *plan) {
    int64_t hidden = plan->model->hidden, width = plan->model->width;
    bool bias = plan->model->feed_forward_bias;
    return add_linear(plan, matrix("ffn_gate", "mlp.gate_proj", hidden, width), bias) &&
           add_linear(plan, matrix("ffn_up", "mlp.up_proj", hidden, width), bias) &&
           add_linear(plan, matrix("ffn_down", "mlp.down_proj", width, hidden), bias);
}

static bool add_halves(planner *plan, tensor_rule gate, const char *up_target) {
    tensor_rule up = gate;
    up.target = up_target;
    gate.span = FIRST_HALF;
    up.span = SECOND_HALF;
    return add(plan, gate) && add(plan, up);
}

static bool add_shared(planner *plan, int64_t hidden, const char *gate, const char *up, const char *down) {
    int64_t width = plan->model->width;
    return add_halves(plan, matrix(gate, "shared_mlp.input_linear.weight", hidden, width), up) &&
           add(plan, matrix(down, "shared_mlp.output_linear.weight", width, hidden));
}

static bool add_experts(planner *plan) {
    const architecture *model = plan->model;
    tensor_rule router = matrix("ffn_gate_inp.weight", "mlp.gate.weight", model->experts, model->width);
    tensor_rule gate = matrix("ffn_gate_exps.weight", "mlp.experts.gate_up_proj", model->hidden, model->width);
    tensor_rule down = matrix("ffn_down_exps.weight", "mlp.experts.down_proj", model->width, model->hidden);
    router.exact = true;
    gate.matrices = down.matrices = model->experts;
    if (model->family->experts == EXPERTS_AS_GRANITE) {
        router.source = "block_sparse_moe.router.layer.weight";
        router.newer = "block_sparse_moe.router.weight";
        gate.source = "block_sparse_moe.input_linear.weight";
        gate.newer = "block_sparse_moe.experts.gate_up_proj";
        down.source = "block_sparse_moe.output_linear.weight";
        down.newer = "block_sparse_moe.experts.down_proj";
    } else if (!take(plan, gate.source)) {
        gate.source = down.source = "mlp.experts";
        tensor_rule up = gate;
        up.target = "ffn_up_exps.weight";
        gate.each_expert = "gate_proj.weight";
        up.each_expert = "up_proj.weight";
        down.each_expert = "down_proj.weight";
        return add(plan, router) && add(plan, gate) && add(plan, up) && add(plan, down);
    }
    return add(plan, router) && add_halves(plan, gate, "ffn_up_exps.weight") && add(plan, down);
}

static bool add_feed_forward(planner *plan) {
    const architecture *model = plan->model;
    if (!add_vector(plan, "ffn_norm.weight", "post_attention_layernorm.weight", model->width))
        return false;
    if (model->fused_dense)
        return add_shared(plan, model->hidden, "ffn_gate.weight", "ffn_up.weight", "ffn_down.weight");
    if (!model->experts)
        return add_dense(plan);
    return add_experts(plan) &&
           (!model->shared_hidden || add_shared(plan, model->shared_hidden, "ffn_gate_shexp.weight",
                                                "ffn_up_shexp.weight", "ffn_down_shexp.weight"));
}

static bool hold_same_bytes(const safetensors_tensor *a, const safetensors_tensor *b) {
    const uint64_t step = 4 << 20;
    bool same = a->type == b->type && a->bytes == b->bytes;
    for (uint64_t at = 0; same && at < a->bytes; at += step) {
        uint64_t length = MIN(step, a->bytes - at);
        same = memcmp(a->data + at, b->data + at, length) == 0;
        file_release_pages(a->data + at, length);
        file_release_pages(b->data + at, length);
    }
    return same;
}

/* A tied model may be saved with either tensor or with both. A head that differs is kept, as transformers keeps it. */
static bool add_embedding_and_head(planner *plan) {
    const architecture *model = plan->model;
    tensor_rule input = matrix("token_embd.weight", "model.embed_tokens.weight", model->vocabulary, model->width);
    tensor_rule output = matrix("output.weight", "lm_head.weight", model->vocabulary, model->width);
    const safetensors_tensor *embedding = take(plan, input.source), *head = take(plan, output.source);
    bool tied = embedding && head ? model->must_tie && hold_same_bytes(embedding, head) : model->may_tie;
    input.newer = tied ? output.source : NULL;
    return add(plan, input) && (tied || add(plan, output));
}

static bool add_rope_factors(planner *plan) {
    tensor_rule rule = {.target = "rope_freqs.weight", .rows = plan->model->head_width / 2};
    return declare(plan, &rule, &(tensor_origin){.computed = plan->model->rope_factors});
}

/* Old checkpoints store the rotary frequencies, which config.json determines. */
static bool refuse_leftovers(const checkpoint *source) {
    for (size_t i = 0; i < source->tensor_count; i++) {
        const char *name = source->tensors[i].tensor->name;
        if (!source->tensors[i].used && !strstr(name, "rotary_emb.inv_freq"))
            return fail(source->memory.context, "tensor %s has no place in the model that config.json describes", name);
    }
    return true;
}

bool weights_plan(checkpoint *source, const architecture *model, model_writer *writer, tensor_origin **origins) {
    planner plan = {.source = source, .model = model, .writer = writer};
    bool ok = add_embedding_and_head(&plan) &&
              add_vector(&plan, "output_norm.weight", "model.norm.weight", model->width) &&
              (!model->rope_factors || add_rope_factors(&plan));
    for (int layer = 0; ok && layer < model->layers; layer++) {
        snprintf(plan.target_prefix, sizeof plan.target_prefix, "blk.%d.", layer);
        snprintf(plan.source_prefix, sizeof plan.source_prefix, "model.layers.%d.", layer);
        ok = add_attention(&plan) && add_feed_forward(&plan);
    }
    *origins = plan.origins;
    return ok && refuse_leftovers(source);
}
