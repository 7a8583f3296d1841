/* snug imatrix stats: the figures of `llama-imatrix --show-statistics`, over the mean squares of the experts that have
 * data, and what a model's tensors lack. */
#include "format/protected_tensor.h"
#include "imatrix/output.h"
#include "source/source.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const float LEAST_ACTIVE = 1e-5F;

typedef struct {
    const imatrix_entry *entry;
    tensor_role role;
    double values, sum, least, most, mean, deviation;
    double active;  /* the share of values above LEAST_ACTIVE */
    double entropy; /* in bits, of the values as shares of their sum */
    double zd;      /* the share of values more than one deviation above the mean */
    double cosine;  /* with the sums of squares of the same tensor one layer down */
} entry_statistics;

static double cosine_with_layer_below(const imatrix *matrix, const imatrix_entry *entry, int layer) {
    if (layer < 1)
        return 0;
    char name[512];
    snprintf(name, sizeof name, "blk.%d%s", layer - 1, strchr(entry->name + 4, '.'));
    const imatrix_entry *below = imatrix_find(matrix, name);
    int64_t count = entry->columns * entry->matrices;
    if (!below || below->columns * below->matrices != count)
        return 0;
    double product = 0, ours = 0, theirs = 0;
    for (int64_t i = 0; i < count; i++) {
        double a = entry->means[i] * entry->counts[i / entry->columns],
               b = below->means[i] * below->counts[i / below->columns];
        product += a * b;
        ours += a * a;
        theirs += b * b;
    }
    return product > 0 ? product / (sqrt(ours) * sqrt(theirs)) : 0;
}

/* `values` is scratch space for the entry's means. */
static entry_statistics summarize(const imatrix *matrix, const imatrix_entry *entry, float *values) {
    int64_t count = 0;
    for (int64_t i = 0; i < entry->matrices; i++) {
        if (entry->counts[i] > 0) {
            memcpy(values + count, entry->means + i * entry->columns, entry->columns * sizeof *values);
            count += entry->columns;
        }
    }
    entry_statistics s = {entry, model_tensor_role(entry->name), .values = (double)count, .least = INFINITY};
    if (!count)
        return s;
    for (int64_t i = 0; i < count; i++) {
        s.sum += values[i];
        s.least = MIN(s.least, values[i]);
        s.most = MAX(s.most, values[i]);
        s.active += values[i] > LEAST_ACTIVE;
    }
    s.mean = s.sum / s.values;
    for (int64_t i = 0; i < count; i++) {
        s.deviation += (values[i] - s.mean) * (values[i] - s.mean);
        if (values[i] > 0)
            s.entropy -= values[i] / s.sum * log2(values[i] / s.sum);
    }
    s.deviation = sqrt(s.deviation / s.values);
    for (int64_t i = 0; i < count; i++)
        s.zd += values[i] - s.mean > s.deviation;
    s.active /= s.values;
    s.zd /= s.values;
    s.cosine = cosine_with_layer_below(matrix, entry, s.role.layer);
    return s;
}

static int by_kind_then_sum(const void *left, const void *right) {
    const entry_statistics *a = left, *b = right;
    int order = strcmp(a->role.kind, b->role.kind);
    return order ? order : a->sum != b->sum ? (a->sum < b->sum) - (a->sum > b->sum) : a->role.layer - b->role.layer;
}

static int by_layer(const void *left, const void *right) {
    const entry_statistics *a = left, *b = right;
    return a->role.layer != b->role.layer ? a->role.layer - b->role.layer : strcmp(a->entry->name, b->entry->name);
}

static json_t *describe_entry(const entry_statistics *s) {
    double fewest = INFINITY, most = 0;
    for (int64_t i = 0; i < s->entry->matrices; i++) {
        fewest = MIN(fewest, s->entry->counts[i]);
        most = MAX(most, s->entry->counts[i]);
    }
    return json_pack("{s:o, s:o, s:o, s:f, s:f, s:f, s:f, s:f, s:f, s:I, s:f, s:f, s:f, s:f, s:I, s:f, s:f}", "name",
                     result_text(s->entry->name), "layer",
                     s->role.layer < 0 ? json_null() : json_integer(s->role.layer), "kind", result_text(s->role.kind),
                     "sum", s->sum, "min", s->least, "max", s->most, "mean", s->mean, "deviation", s->deviation,
                     "active", s->active, "values", (json_int_t)s->values, "entropy", s->entropy, "entropy_share",
                     s->values > 1 ? s->entropy / log2(s->values) : 0.0, "zd", s->zd, "cosine", s->cosine, "matrices",
                     (json_int_t)s->entry->matrices, "fewest_tokens", fewest, "most_tokens", most);
}

static json_t *list_tensors(entry_statistics *all, size_t count) {
    qsort(all, count, sizeof *all, by_kind_then_sum);
    json_t *list = json_array();
    bool ok = true;
    for (size_t i = 0; ok && i < count; i++)
        ok = json_array_append_new(list, describe_entry(&all[i])) == 0;
    return result_finish(list, ok);
}

/* Each tensor weighs as much as it has values. */
static json_t *list_layers(entry_statistics *all, size_t count) {
    qsort(all, count, sizeof *all, by_layer);
    json_t *list = json_array();
    bool ok = true;
    for (size_t first = 0, end = 0; ok && first < count; first = end) {
        int layer = all[first].role.layer;
        double values = 0, sum = 0, zd = 0, cosine = 0;
        for (; end < count && all[end].role.layer == layer; end++) {
            values += all[end].values;
            sum += all[end].values * all[end].sum;
            zd += all[end].values * all[end].zd;
            cosine += all[end].values * all[end].cosine;
        }
        ok = layer < 0 ||
             json_array_append_new(list, json_pack("{s:i, s:f, s:f, s:f}", "layer", layer, "sum", sum / values, "zd",
                                                   zd / values, "cosine", cosine / values)) == 0;
    }
    return result_finish(list, ok);
}

static bool add_statistics(imatrix *matrix, json_t *result) {
    snug_context *context = matrix->memory.context;
    int64_t longest = 0;
    for (size_t i = 0; i < matrix->count; i++)
        longest = MAX(longest, matrix->entries[i].columns * matrix->entries[i].matrices);
    float *values = POOL_ARRAY(&matrix->memory, float, longest);
    entry_statistics *all = POOL_ARRAY(&matrix->memory, entry_statistics, matrix->count);
    if (!values || !all)
        return false;
    size_t count = 0;
    for (size_t i = 0; i < matrix->count; i++) {
        all[count] = summarize(matrix, &matrix->entries[i], values);
        count += all[count].values > 0;
        if (!context_progress(context, "statistics", (double)(i + 1) / (double)matrix->count))
            return false;
    }
    return result_set(context, result, "tensors", list_tensors(all, count)) &&
           result_set(context, result, "layers", list_layers(all, count));
}

static json_t *list_tensors_without_data(const imatrix *matrix, const model_file *model) {
    json_t *list = json_array();
    bool ok = true;
    for (const model_tensor *tensor = model->tensors; ok && tensor < model->tensors + model->tensor_count; tensor++) {
        const imatrix_entry *entry = imatrix_find(matrix, tensor->name);
        bool has_data = false;
        for (int64_t i = 0; entry && i < entry->matrices; i++)
            has_data |= entry->counts[i] > 0;
        ok = has_data || tensor_protection(tensor) || json_array_append_new(list, result_text(tensor->name)) == 0;
    }
    return result_finish(list, ok);
}

snug_result *snug_imatrix_stats(snug_context *context, const snug_imatrix_stats_options *options) {
    BEGIN_COMMAND(context);
    if (!options->input)
        return fail_null(context, "imatrix stats needs a matrix");
    json_t *result = result_new(context, "snug.imatrix_stats/1");
    imatrix matrix = {0};
    model_file model = {0};
    bool ok = result && imatrix_open(context, options->input, 0, &matrix) &&
              result_add_input(context, result, "imatrix", options->input, NULL, 0) && add_statistics(&matrix, result);
    if (ok && options->model)
        ok = source_open(context, options->model, MODEL_HEADER_ONLY, &model) && imatrix_match_model(&matrix, &model) &&
             model_add_header_input(context, &model, "model", result) &&
             result_set(context, result, "tensors_without_data", list_tensors_without_data(&matrix, &model));
    ok = ok && imatrix_describe(&matrix, matrix.format, result);
    model_close(&model);
    imatrix_free(&matrix);
    return result_finish(result, ok);
}
