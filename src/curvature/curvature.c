/* Groups of weights, and their curvature as rounding takes it. */
#include "curvature/curvature.h"

#include "curvature/guess.h"
#include "curvature/input.h"
#include "format/protected_tensor.h"

#include <stdio.h>

static bool start(snug_context *context, const model_file *model, model_curvature *out) {
    *out = (model_curvature){.memory = {.context = context}, .model = model};
    out->groups = POOL_ARRAY(&out->memory, curvature_group, model->tensor_count);
    return out->groups;
}

static void add_alone(model_curvature *out, const model_tensor *weight) {
    out->groups[out->group_count++] = (curvature_group){{weight}, 1, .site = -1, .lookup_site = -1};
}

static bool may_be_quantized(const replay *run, const model_tensor *weight) {
    return !tensor_protection(weight) && !(replay_tensor_uses(run, weight) & USE_OTHER);
}

/* The head comes last in the graph, so going backwards it takes a tied embedding before the look-up can. */
static void group_site(model_curvature *out, const replay *run, const tap_site *site, curvature_group **homes) {
    curvature_group group = {.site = site->index, .lookup_site = -1, .is_cut_off = site->is_cut_off};
    site_moments shape = site_moments_shape(site, replay_head(run).weight.shape[0]);
    for (int i = 0; (site->has_gradients || site->is_cut_off) && i < site->weight_count; i++) {
        const model_tensor *weight = site->weights[i];
        curvature_group **home = &homes[weight - out->model->tensors];
        if (*home && site->use == USE_LOOKUP && !site->is_cut_off && replay_site(run, (*home)->site)->use == USE_HEAD)
            (*home)->lookup_site = site->index;
        if (*home || !may_be_quantized(run, weight))
            continue;
        *home = &out->groups[out->group_count];
        group.slots[group.weight_count] = i;
        group.has_full_output[group.weight_count] = shape.outputs[i].is_full && !site->is_cut_off;
        group.weights[group.weight_count++] = weight;
    }
    /* One rank alone rounds what is cut off, to probe it; and all ranks share what lies outside the blocks. */
    group.may_be_remade = group.weight_count && site->use == USE_PRODUCT && !site->is_cut_off &&
                          model_tensor_role(group.weights[0]->name).layer >= 0;
    if (group.weight_count)
        out->groups[out->group_count++] = group;
}

bool curvature_from_replay(snug_context *context, const model_file *model, const replay *run, model_curvature *out) {
    curvature_group **homes =
        start(context, model, out) ? POOL_ARRAY(&out->memory, curvature_group *, model->tensor_count) : NULL;
    if (!homes || !(out->lacks_input = POOL_ARRAY(&out->memory, bool, replay_site_count(run))))
        return false;
    out->has_scale = true;
    for (int i = replay_site_count(run) - 1; i >= 0; i--)
        group_site(out, run, replay_site(run, i), homes);
    for (size_t i = 0; i < model->tensor_count; i++)
        if (!homes[i] && may_be_quantized(run, &model->tensors[i]))
            add_alone(out, &model->tensors[i]);
    return true;
}

bool curvature_from_imatrix(snug_context *context, const model_file *model, const imatrix *importance,
                            model_curvature *out) {
    if (!start(context, model, out))
        return false;
    out->importance = importance;
    for (size_t i = 0; i < model->tensor_count; i++)
        if (!tensor_protection(&model->tensors[i]))
            add_alone(out, &model->tensors[i]);
    return true;
}

bool curvature_is_known(const model_curvature *curvature, const curvature_group *group) {
    return curvature->importance ? guess_is_possible(curvature->importance, group->weights[0]) : group->site >= 0;
}

static bool read_output(pool *memory, const model_curvature *curvature, int site, int slot, int64_t matrix,
                        int64_t rows, curvature_side *out) {
    char name[24];
    snprintf(name, sizeof name, "output.%d", slot);
    return curvature_file_read(memory, curvature->folder, site, name, matrix, rows, out);
}

typedef struct {
    curvature_side head, lookup;
    float ratio; /* of the look-up's row weights to the head's, in sum */
} tied_rows;

static bool read_tied_rows(pool *memory, const model_curvature *curvature, const curvature_group *group,
                           tied_rows *out) {
    int64_t rows = group->weights[0]->shape[1];
    if (!read_output(memory, curvature, group->site, 0, 0, rows, &out->head) ||
        !read_output(memory, curvature, group->lookup_site, 0, 0, rows, &out->lookup))
        return false;
    double head = 1e-30, lookup = 1e-30;
    for (int64_t row = 0; row < rows; row++) {
        head += out->head.diagonal[row];
        lookup += out->lookup.diagonal[row];
    }
    out->ratio = (float)(lookup / head);
    return true;
}

static const float *blend(pool *memory, float a_share, const float *a, float b_share, const float *b, int64_t count) {
    float *sum = a && b ? POOL_ARRAY(memory, float, count) : NULL;
    for (int64_t i = 0; sum && i < count; i++)
        sum[i] = a_share * a[i] + b_share * b[i];
    return sum;
}

/* A tied embedding answers for both of its uses at once. */
static bool add_lookup_input(pool *memory, const model_curvature *curvature, const curvature_group *group,
                             curvature_side *side) {
    tied_rows tied;
    curvature_side lookup;
    if (!read_tied_rows(memory, curvature, group, &tied) ||
        !input_read(memory, curvature_input_path(memory, curvature->folder, group->lookup_site), 0, side->size,
                    &lookup))
        return false;
    side->diagonal = blend(memory, 1, side->diagonal, tied.ratio, lookup.diagonal, side->size);
    side->matrix = blend(memory, 1, side->matrix, tied.ratio, lookup.matrix, side->size * (side->size + 1) / 2);
    return !memory->failed;
}

static const float *totals_of(pool *memory, const model_curvature *curvature, const curvature_group *group) {
    return curvature_totals(memory, curvature->folder, group->site, group->weights[0]->shape[2]);
}

bool curvature_input(pool *memory, const model_curvature *curvature, const curvature_group *group, int64_t matrix,
                     input_curvature *out) {
    int64_t columns = group->weights[0]->shape[0];
    *out = (input_curvature){.side = {.size = columns}};
    if (curvature->importance)
        out->side.diagonal = guess_input(curvature->importance, group->weights[0], matrix);
    if (group->site < 0)
        return true;
    curvature_side noise;
    const float *totals = totals_of(memory, curvature, group);
    if (!totals ||
        !input_read(memory, curvature_input_path(memory, curvature->folder, group->site), matrix, columns,
                    &out->side) ||
        !curvature_file_read(memory, curvature->folder, group->site, "noise", matrix, 2 * columns, &noise))
        return false;
    out->side.damping = totals[matrix * TOTAL_COUNT + TOTAL_DAMPING];
    out->noise = noise.diagonal;
    return group->lookup_site < 0 || add_lookup_input(memory, curvature, group, &out->side);
}

bool curvature_output(pool *memory, const model_curvature *curvature, const curvature_group *group, int weight,
                      int64_t matrix, curvature_side *out) {
    *out = (curvature_side){.size = group->weights[weight]->shape[1]};
    if (curvature->importance) {
        out->diagonal = guess_output(memory, curvature->model, curvature->importance, group->weights[0], matrix);
        return out->diagonal;
    }
    if (group->site < 0)
        return true;
    if (group->lookup_site < 0) {
        bool ok = read_output(memory, curvature, group->site, group->slots[weight], matrix, out->size, out);
        out->matrix = group->has_full_output[weight] ? out->matrix : NULL;
        return ok;
    }
    tied_rows tied;
    if (!read_tied_rows(memory, curvature, group, &tied))
        return false;
    out->diagonal = blend(memory, 0.5F, tied.head.diagonal, 0.5F / tied.ratio, tied.lookup.diagonal, out->size);
    return out->diagonal;
}

bool curvature_peaks(pool *memory, const model_curvature *curvature, const curvature_group *group, int weight,
                     product_peaks *out) {
    *out = curvature->importance ? guess_peaks(curvature->importance, group->weights[weight]) : (product_peaks){0};
    if (group->site < 0)
        return true;
    const float *totals = totals_of(memory, curvature, group);
    if (!totals)
        return false;
    *out = (product_peaks){{totals[PEAK_INPUT], totals[PEAK_BLOCK_SUM]}, totals[PEAK_OUTPUTS + group->slots[weight]]};
    return true;
}

const float *curvature_tokens(pool *memory, const model_curvature *curvature, const curvature_group *group) {
    float *tokens = POOL_ARRAY(memory, float, group->weights[0]->shape[2]);
    const float *totals = tokens ? totals_of(memory, curvature, group) : NULL;
    for (int64_t matrix = 0; totals && matrix < group->weights[0]->shape[2]; matrix++)
        tokens[matrix] = totals[matrix * TOTAL_COUNT + TOTAL_TOKENS];
    return totals ? tokens : NULL;
}
