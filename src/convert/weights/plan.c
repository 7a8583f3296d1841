/* Follows a family's table through the checkpoint. */
#include "convert/weights/weights.h"

#include "base/text.h"

#include <stdio.h>
#include <string.h>

static const char EMBEDDING[] = CHECKPOINT_EMBEDDING, HEAD[] = CHECKPOINT_HEAD;

typedef struct {
    checkpoint *source;
    const architecture *model;
    model_writer *writer;
    tensor_origin *origins;
    /* Of the layer at hand. */
    const int64_t *sizes;
    char target_prefix[32], source_prefix[32];
} planner;

typedef struct {
    char text[CHECKPOINT_MAX_NAME];
} source_name;

static source_name name_source(const planner *plan, const char *pattern, int64_t expert) {
    source_name name;
    const char *mark = strchr(pattern, '#');
    if (mark)
        snprintf(name.text, sizeof name.text, "%s%.*s%d%s", plan->source_prefix, (int)(mark - pattern), pattern,
                 (int)expert, mark + 1);
    else
        snprintf(name.text, sizeof name.text, "%s%s", plan->source_prefix, pattern);
    return name;
}

static const char *choose_source(const planner *plan, const tensor_rule *rule) {
    for (size_t i = 0; i < COUNT_OF(rule->sources) && rule->sources[i]; i++)
        if (stored_exists(plan->source, name_source(plan, rule->sources[i], 0).text))
            return rule->sources[i];
    return NULL;
}

/* The value heads are the last rows or columns: one for each head, or a head's width for each. */
static tiling tile_value_heads(const int64_t *sizes, int64_t length) {
    int64_t heads = sizes[N_STATE_HEADS], groups = sizes[N_STATE_KEY_HEADS],
            width = length == heads ? 1 : sizes[N_STATE];
    return (tiling){length - heads * width, groups, heads / groups, width};
}

static tensor_origin arrange(const planner *plan, const tensor_rule *rule, const char *pattern) {
    const int64_t *sizes = plan->sizes;
    tensor_origin origin = {.source_per_matrix = strchr(pattern, '#'),
                            .matrices = MAX(sizes[rule->shape[2]], 1),
                            .rows = sizes[rule->shape[0]],
                            .columns = MAX(sizes[rule->shape[1]], 1),
                            .traits = rule->traits};
    if (origin.source_per_matrix)
        origin.traits &= ~(FIRST_HALF | SECOND_HALF);
    origin.first_row = origin.traits & SECOND_HALF ? origin.rows : origin.traits & ODD_ROWS ? 1 : 0;
    origin.row_step = origin.traits & (EVEN_ROWS | ODD_ROWS) ? 2 : 1;
    if (origin.traits & ROTATED && plan->model->family->traits & INTERLEAVES_HEADS)
        origin.interleaved_head = sizes[N_HEAD_WIDTH];
    if (origin.traits & TILED_ROWS)
        origin.row_order = tile_value_heads(sizes, origin.rows);
    if (origin.traits & TILED_COLUMNS)
        origin.column_order = tile_value_heads(sizes, origin.columns);
    return origin;
}

static bool fail_missing(const planner *plan, const char *name) {
    return fail(plan->source->memory.context, "the checkpoint lacks the tensor %s", name);
}

static bool take_sources(planner *plan, const tensor_rule *rule, const char *pattern, tensor_origin *origin) {
    int64_t count = origin->source_per_matrix ? origin->matrices : 1;
    bool is_half = origin->traits & (FIRST_HALF | SECOND_HALF | EVEN_ROWS | ODD_ROWS);
    if (!(origin->sources = POOL_ARRAY(&plan->writer->memory, stored_tensor, count)))
        return false;
    for (int64_t i = 0; i < count; i++) {
        source_name name = name_source(plan, pattern, i);
        stored_tensor *stored = &origin->sources[i];
        *stored = (stored_tensor){origin->matrices / count, origin->rows * (is_half ? 2 : 1), origin->columns,
                                  origin->traits & TRANSPOSED};
        if (!stored_exists(plan->source, name.text))
            return fail_missing(plan, name.text);
        /* Outside the layers, a second source is the tensor that this one is tied to. */
        if (!stored_take(plan->source, plan->model, name.text, *plan->target_prefix ? name.text : rule->sources[0],
                         stored))
            return false;
        if (stored->type != origin->sources->type)
            return fail(plan->source->memory.context, "tensor %s is of another type than its fellow experts",
                        name.text);
    }
    return true;
}

static bool declare(planner *plan, const char *target, int type, const int64_t *shape, int dimensions,
                    const tensor_origin *origin) {
    model_writer *writer = plan->writer;
    if (!(plan->origins = pool_grow(&writer->memory, plan->origins, writer->tensor_count, sizeof *origin)))
        return false;
    plan->origins[writer->tensor_count] = *origin;
    char name[CHECKPOINT_MAX_NAME];
    snprintf(name, sizeof name, "%s%s", plan->target_prefix, target);
    model_add_tensor(writer, name, type, dimensions, shape);
    return !writer->memory.failed;
}

static bool add(planner *plan, const tensor_rule *rule) {
    const size_name needed[] = {rule->shape[0], rule->shape[1], rule->shape[2], rule->when};
    for (size_t i = 0; i < COUNT_OF(needed); i++)
        if (needed[i] && !plan->sizes[needed[i]])
            return true;
    const char *pattern = choose_source(plan, rule);
    if (!pattern)
        return rule->traits & MAY_BE_ABSENT || fail_missing(plan, name_source(plan, rule->sources[0], 0).text);
    tensor_origin origin = arrange(plan, rule, pattern);
    if (!take_sources(plan, rule, pattern, &origin))
        return false;
    bool is_vector = !rule->shape[1];
    int type = is_vector || rule->traits & AS_F32 ? GGML_TYPE_F32 : origin.sources->type;
    if (origin.sources->type == GGML_TYPE_MXFP4 &&
        (type != GGML_TYPE_MXFP4 || origin.column_order.width % ggml_blck_size(type)))
        return fail(plan->source->memory.context, "llama.cpp cannot take tensor %s as MXFP4",
                    origin.sources->values->name);
    const int64_t shape[] = {origin.columns, origin.rows, origin.matrices};
    return declare(plan, rule->target, type, shape + is_vector, (rule->shape[2] ? 3 : 2) - is_vector, &origin);
}

static bool add_groups(planner *plan, const tensor_group *groups, size_t count) {
    for (const tensor_group *group = groups; group < groups + count && group->rules; group++) {
        for (const tensor_rule *rule = group->rules; rule->target && (!group->when || plan->sizes[group->when]);
             rule++) {
            tensor_rule own = *rule;
            own.traits |= group->traits;
            if (!add(plan, &own))
                return false;
        }
    }
    return true;
}

static bool hold_same_bytes(const safetensors_tensor *a, const safetensors_tensor *b) {
    bool same = a->type == b->type && a->bytes == b->bytes && safetensors_ggml_type(a) >= 0;
    for (uint64_t at = 0; same && at < a->bytes; at += MAPPED_STEP) {
        uint64_t length = MIN(MAPPED_STEP, a->bytes - at);
        same = memcmp(a->data + at, b->data + at, length) == 0;
        file_release_pages(a->data + at, length);
        file_release_pages(b->data + at, length);
    }
    return same;
}

/* A tied model may be saved with either tensor or with both. A head that differs is kept, as transformers keeps it. */
static bool add_embedding_and_head(planner *plan) {
    const architecture *model = plan->model;
    checkpoint *source = plan->source;
    const safetensors_tensor *embedding = checkpoint_take(source, EMBEDDING), *head = checkpoint_take(source, HEAD);
    bool tied = embedding && stored_exists(source, HEAD) ? model->must_tie && head && hold_same_bytes(embedding, head)
                                                         : model->may_tie;
    /* An adapter of either leaves the other as it was, unless it says that they stay tied. */
    bool stays_tied = json_is_true(json_object_get(source->json[CHECKPOINT_ADAPTER_CONFIG], "ensure_weight_tying"));
    bool parted = adapter_updates(source, HEAD) || (adapter_updates(source, EMBEDDING) && !stays_tied);
    tensor_rule input = {"token_embd.weight", {EMBEDDING, tied ? HEAD : NULL}, {N_VOCABULARY, N_WIDTH}};
    tensor_rule output = {"output.weight", {HEAD, tied ? EMBEDDING : NULL}, {N_VOCABULARY, N_WIDTH}};
    return add(plan, &input) && ((tied && !parted && !(model->family->traits & NEVER_TIED)) || add(plan, &output));
}

static bool add_rope_factors(planner *plan) {
    return declare(plan, "rope_freqs.weight", GGML_TYPE_F32, &(int64_t){plan->sizes[N_HEAD_WIDTH] / 2}, 1,
                   &(tensor_origin){.computed = plan->model->rope_factors});
}

static bool add_layer(planner *plan, const int64_t *sizes, int block, const char *list, int index) {
    const model_family *family = plan->model->family;
    plan->sizes = sizes;
    snprintf(plan->target_prefix, sizeof plan->target_prefix, "blk.%d.", block);
    snprintf(plan->source_prefix, sizeof plan->source_prefix, "%s.layers.%d.", list, index);
    return add_groups(plan, family->layer, COUNT_OF(family->layer));
}

/* They are counted by their tensors: transformers drops those when it saves, and leaves config.json as it was. */
static bool add_prediction_layers(planner *plan) {
    const architecture *model = plan->model;
    int layers = (int)model->sizes[N_LAYERS], count = 0;
    for (; layers + count < MAX_LAYERS; count++) {
        char first[CHECKPOINT_MAX_NAME];
        snprintf(first, sizeof first, "mtp.layers.%d.input_layernorm.weight", count);
        if (!checkpoint_find(plan->source, first))
            break;
        if (!add_layer(plan, model->sizes, layers + count, "mtp", count))
            return false;
        plan->source_prefix[0] = '\0';
        if (!add_groups(plan, &(tensor_group){model->family->prediction}, 1))
            return false;
    }
    architecture_set_count(plan->writer, model, "block_count", layers + count);
    if (count)
        architecture_set_count(plan->writer, model, "nextn_predict_layers", count);
    return true;
}

static bool is_of_no_use(const checkpoint *source, const char *name) {
    /* What config.json determines, and the scales of activations and of the cache. */
    static const char *const ENDINGS[] = {"rotary_emb.inv_freq",
                                          "input_scale",
                                          "input_scale_ub",
                                          "activation_scale",
                                          ".k_scale",
                                          ".v_scale",
                                          ".kv_scale"};
    static const char *const OTHER_SENSES[] = {"vision", "visual", "audio", "multi_modal_projector"};
    bool useless = false, has_senses = json_object_get(source->json[CHECKPOINT_CONFIG], "text_config");
    for (size_t i = 0; i < COUNT_OF(ENDINGS); i++)
        useless = useless || string_ends_with(name, ENDINGS[i]);
    for (size_t i = 0; has_senses && i < COUNT_OF(OTHER_SENSES); i++)
        useless = useless || strstr(name, OTHER_SENSES[i]);
    return useless;
}

static bool refuse_leftovers(const checkpoint *source) {
    for (size_t i = 0; i < source->tensor_count; i++) {
        const checkpoint_tensor *left = &source->tensors[i];
        if (!left->used && !is_of_no_use(source, left->name))
            return fail(source->memory.context, "%stensor %s has no place in the model that config.json describes",
                        left->is_adapters ? "the adapter's " : "", left->tensor->name);
    }
    return true;
}

bool weights_plan(checkpoint *source, const architecture *model, model_writer *writer, tensor_origin **origins) {
    const model_family *family = model->family;
    planner plan = {.source = source, .model = model, .writer = writer, .sizes = model->sizes};
    bool ok = add_embedding_and_head(&plan) && add_groups(&plan, family->outer, COUNT_OF(family->outer)) &&
              (!model->rope_factors || add_rope_factors(&plan));
    for (int layer = 0; ok && layer < model->sizes[N_LAYERS]; layer++)
        ok = add_layer(&plan, model->layers[layer], layer, "model", layer);
    ok = ok && (!family->prediction || add_prediction_layers(&plan));
    *origins = plan.origins;
    return ok && refuse_leftovers(source);
}
