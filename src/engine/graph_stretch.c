/* Three short rows are recorded. Every extent in their graphs must be linear in the length, and every index linear in
 * the length and the position, so two rows give each law and the third tests it. What short rows cannot show is asked
 * of libllama far into the row: wide windows, and factors that change with the position. */
#include "engine/graph_stretch.h"

#include "base/size.h"
#include "os/host.h"

#include <math.h>
#include <string.h>

/* libllama pads its caches to a multiple of the step. */
enum { SAMPLES = 3, STEP = 256, LONGEST_SAMPLE = SAMPLES * STEP };

typedef struct {
    pool *memory;
    const stand_in_row *from;
    int64_t length;
    recording samples[SAMPLES];
    recording whole;
} stretch;

typedef struct {
    int64_t at[SAMPLES];
} series;

#define SERIES(job, index, field)                                                                                      \
    ((series){{(int64_t)(job)->samples[0].nodes[index].field, (int64_t)(job)->samples[1].nodes[index].field,           \
               (int64_t)(job)->samples[2].nodes[index].field}})

static int64_t bend_of(series known) {
    return known.at[2] - 2 * known.at[1] + known.at[0];
}

/* By Newton's formula. It is exact for any size that memory can have. */
static double parabola_at(series known, int64_t length) {
    double steps = (double)length / STEP - 1;
    return (double)known.at[0] + steps * (double)(known.at[1] - known.at[0]) +
           steps * (steps - 1) / 2 * (double)bend_of(known);
}

static bool extend(series known, int64_t length, bool may_bend, int64_t *out) {
    double value = parabola_at(known, length);
    *out = fabs(value) < 0x1p53 ? (int64_t)value : 0;
    return (double)*out == value && (may_bend || bend_of(known) == 0);
}

static bool is_same_node(const captured_node *a, const captured_node *b) {
    return a->kind == b->kind && a->tensor.op == b->tensor.op && a->tensor.type == b->tensor.type &&
           a->is_view == b->is_view && a->weight == b->weight && memcmp(a->sources, b->sources, sizeof a->sources) == 0;
}

static bool have_same_nodes(const recording *a, const recording *b) {
    for (int i = 0; a->count == b->count && i < a->count; i++)
        if (!is_same_node(&a->nodes[i], &b->nodes[i]))
            return false;
    return a->count == b->count;
}

/* Strides bend, in the scores of attention. A view's parameters only repeat its offset. */
static bool stretch_shape(const stretch *job, int index) {
    struct ggml_tensor *tensor = &job->whole.nodes[index].tensor;
    int64_t value = 0;
    bool ok = extend(SERIES(job, index, tensor.view_offs), job->length, false, &value) && value >= 0;
    tensor->view_offs = value;
    for (int axis = 0; ok && axis < GGML_MAX_DIMS; axis++) {
        ok = extend(SERIES(job, index, tensor.ne[axis]), job->length, false, &tensor->ne[axis]) &&
             extend(SERIES(job, index, tensor.nb[axis]), job->length, true, &value) && tensor->ne[axis] >= 0;
        tensor->nb[axis] = value;
    }
    for (size_t i = 0; ok && tensor->op != GGML_OP_VIEW && i < COUNT_OF(tensor->op_params); i++) {
        ok = extend(SERIES(job, index, tensor.op_params[i]), job->length, false, &value) && value == (int32_t)value;
        tensor->op_params[i] = (int32_t)value;
    }
    return ok;
}

/* Any other reader, as in sparse attention, may choose keys by limits that short rows never reach. */
static bool reads_masks_plainly(const recording *graph, const captured_node *node) {
    for (int slot = 0; slot < GGML_MAX_SRC; slot++)
        if (node->sources[slot] >= 0 && graph->nodes[node->sources[slot]].kind == NODE_MASK &&
            (node->tensor.op != GGML_OP_SOFT_MAX || slot != 1))
            return false;
    return true;
}

/* Some indices for each token: side by side, or in one section for each kind. */
typedef struct {
    int64_t kinds;
    bool in_sections;
} index_layout;

static int64_t place_of(index_layout layout, int64_t length, int64_t token, int64_t kind) {
    return layout.in_sections ? kind * length + token : token * layout.kinds + kind;
}

static int64_t sampled_index(const stretch *job, int index, index_layout layout, int sample, int64_t token,
                             int64_t kind) {
    const captured_node *node = &job->samples[sample].nodes[index];
    int64_t place = place_of(layout, (sample + 1) * STEP, token, kind);
    return node->tensor.type == GGML_TYPE_I64 ? ((const int64_t *)node->constant)[place]
                                              : ((const int32_t *)node->constant)[place];
}

static bool stretch_indices(const stretch *job, int index, index_layout layout, void *out) {
    bool is_wide = job->whole.nodes[index].tensor.type == GGML_TYPE_I64;
    for (int64_t kind = 0; kind < layout.kinds; kind++) {
        series starts;
        int64_t start = 0,
                slope = sampled_index(job, index, layout, 0, 1, kind) - sampled_index(job, index, layout, 0, 0, kind);
        for (int sample = 0; sample < SAMPLES; sample++) {
            starts.at[sample] = sampled_index(job, index, layout, sample, 0, kind);
            for (int64_t token = 0; token < (sample + 1) * STEP; token++)
                if (sampled_index(job, index, layout, sample, token, kind) != starts.at[sample] + token * slope)
                    return false;
        }
        if (!extend(starts, job->length, false, &start))
            return false;
        for (int64_t token = 0; token < job->length; token++) {
            int64_t place = place_of(layout, job->length, token, kind);
            if (is_wide)
                ((int64_t *)out)[place] = start + token * slope;
            else
                ((int32_t *)out)[place] = (int32_t)(start + token * slope);
        }
    }
    return true;
}

/* One float for each position, such as a temperature of attention. */
static bool is_factor(const stretch *job, int index) {
    const captured_node *node = &job->whole.nodes[index];
    return node->kind == NODE_CONSTANT && node->tensor.type == GGML_TYPE_F32 &&
           ggml_nelements(&node->tensor) == job->length && ggml_nelements(&job->samples[0].nodes[index].tensor) == STEP;
}

/* False if it follows no law, or if memory ran out. Factors are only given their room. */
static bool stretch_constant(const stretch *job, int index) {
    captured_node *node = &job->whole.nodes[index];
    const captured_node *shortest = &job->samples[0].nodes[index];
    size_t bytes = ggml_nbytes(&node->tensor);
    if (bytes == ggml_nbytes(&shortest->tensor))
        return memcmp(node->constant, shortest->constant, bytes) == 0 &&
               (node->constant = pool_copy(job->memory, node->constant, bytes));
    int64_t kinds = ggml_nelements(&shortest->tensor) / STEP;
    bool holds_indices = (node->tensor.type == GGML_TYPE_I32 || node->tensor.type == GGML_TYPE_I64) &&
                         ggml_nelements(&node->tensor) == kinds * job->length;
    void *values = holds_indices || is_factor(job, index) ? pool_alloc(job->memory, bytes, 1) : NULL;
    node->constant = values;
    return values && (!holds_indices || stretch_indices(job, index, (index_layout){kinds, false}, values) ||
                      stretch_indices(job, index, (index_layout){kinds, true}, values));
}

static bool follows_laws(const stretch *job) {
    if (!have_same_nodes(&job->samples[0], &job->whole) || !have_same_nodes(&job->samples[1], &job->whole))
        return false;
    for (int i = 0; i < job->whole.count; i++)
        if (!stretch_shape(job, i) || !reads_masks_plainly(&job->whole, &job->whole.nodes[i]))
            return false;
    for (int i = 0; i < job->whole.count; i++)
        if (job->whole.nodes[i].kind == NODE_CONSTANT && !stretch_constant(job, i))
            return false;
    return true;
}

static bool refuse_change(const stretch *job) {
    return fail(job->memory->context, "this model's graph changes along a row, which snug cannot follow");
}

static bool read_factors(const stretch *job) {
    bool has_factors = false, ok = true;
    for (int i = 0; i < job->whole.count; i++)
        has_factors |= is_factor(job, i);
    for (int64_t end = 0; has_factors && ok && end < job->length;) {
        end = MIN(end + LONGEST_SAMPLE, job->length);
        pool memory = {.context = job->memory->context};
        recording part;
        ok = record_row(&memory, job->from, end - LONGEST_SAMPLE, LONGEST_SAMPLE, &part) &&
             (have_same_nodes(&part, &job->whole) || refuse_change(job));
        for (int i = 0; ok && i < part.count; i++)
            if (is_factor(job, i))
                memcpy((float *)job->whole.nodes[i].constant + end - LONGEST_SAMPLE, part.nodes[i].constant,
                       LONGEST_SAMPLE * sizeof(float));
        pool_free(&memory);
    }
    return ok;
}

/* The mask of the next softmax that has one, or NULL. */
static captured_node *next_mask(const recording *graph, int *index) {
    while (*index < graph->count) {
        const captured_node *node = &graph->nodes[(*index)++];
        if (node->tensor.op == GGML_OP_SOFT_MAX && node->sources[1] >= 0)
            return &graph->nodes[node->sources[1]];
    }
    return NULL;
}

/* The first query past a window sees all three keys of record_far_tokens without one, two if it slides, and only its
 * own in a new chunk. */
static bool find_wide_windows(pool *memory, const stretch *job) {
    int32_t window = llama_model_n_swa(job->from->loaded);
    recording far;
    if (window < LONGEST_SAMPLE || window >= job->length)
        return true;
    if (!record_far_tokens(memory, job->from, window, &far))
        return false;
    int own_index = 0, far_index = 0;
    for (captured_node *mask; (mask = next_mask(&job->whole, &own_index));) {
        const captured_node *table = next_mask(&far, &far_index);
        if (!table || table->kind != NODE_CONSTANT || table->tensor.type != GGML_TYPE_F32)
            return refuse_change(job);
        int seen = 0;
        for (int64_t key = 0; key < table->tensor.ne[0]; key++)
            seen += ((const float *)table->constant)[key] != -INFINITY;
        if (seen < 3 && mask->mask.window == 0)
            mask->mask = (mask_rule){window, seen == 1, mask->mask.has_distances};
    }
    return true;
}

/* LongRoPE has one set of frequencies for contexts up to the original length, and another for longer ones. */
static void choose_frequencies(const stretch *job) {
    const model_file *model = job->from->model;
    const model_tensor *for_short = model_find_tensor(model, "rope_factors_short.weight");
    const model_tensor *for_long = model_find_tensor(model, "rope_factors_long.weight");
    double original = model_entry_number(model_architecture_entry(model, "rope.scaling.original_context_length"), 0,
                                         llama_model_n_ctx_train(job->from->loaded));
    for (int i = 0; for_short && for_long && (double)round_up(job->length, STEP) > original && i < job->whole.count;
         i++)
        if (job->whole.nodes[i].weight == for_short)
            job->whole.nodes[i].weight = for_long;
}

/* libllama fills its caches and inputs, and the inputs are copied. */
static uint64_t bytes_to_record(const stretch *job) {
    series bytes = {0};
    for (int sample = 0; sample < SAMPLES; sample++)
        for (int i = 0; i < job->samples[sample].count; i++) {
            const captured_node *node = &job->samples[sample].nodes[i];
            int copies = node->kind == NODE_CONSTANT ? 2 : node->kind == NODE_STATE || node->kind == NODE_MASK;
            bytes.at[sample] += copies * (int64_t)ggml_nbytes(&node->tensor);
        }
    return (uint64_t)fmax(parabola_at(bytes, job->length), 0);
}

bool record_long_row(pool *memory, const stand_in_row *from, int64_t length, recording *out) {
    pool temporary = {.context = memory->context};
    stretch job = {.memory = memory, .from = from, .length = length};
    bool ok = true;
    for (int sample = 0; ok && sample < SAMPLES; sample++)
        ok = record_row(&temporary, from, 0, (sample + 1) * STEP, &job.samples[sample]);
    const recording *longest = &job.samples[SAMPLES - 1];
    job.whole = (recording){ok ? pool_copy(memory, longest->nodes, longest->count * sizeof *longest->nodes) : NULL,
                            longest->count};
    *out = job.whole;
    if (!job.whole.nodes) {
        ok = false;
    } else if (follows_laws(&job)) {
        ok = read_factors(&job) && find_wide_windows(&temporary, &job);
        choose_frequencies(&job);
    } else {
        ok = !memory->failed &&
             host_require_memory(memory->context, "this model's graph for so long a row", bytes_to_record(&job)) &&
             record_row(memory, from, 0, length, out);
    }
    pool_free(&temporary);
    return ok;
}
