#include "measure/slice.h"

#include <string.h>

static bool holds(const slice *part, const row_scores *row, int64_t index) {
    const slice_filter *filter = &part->filter;
    int64_t position = filter->end ? scores_position(part->scored, row, index) : 0;
    double confidence = row->positions[index].confidence;
    return (filter->end == 0 || (position >= filter->first && position < filter->end)) &&
           (filter->up_to == 0 || (confidence > filter->above && confidence <= filter->up_to));
}

static int64_t count_held(const slice *part, const row_scores *row) {
    const row_label *label = &part->scored->source->labels[row->row];
    if ((part->filter.domain && strcmp(part->filter.domain, label->domain) != 0) ||
        (part->filter.document && strcmp(part->filter.document, label->document) != 0))
        return 0;
    int64_t count = 0;
    for (int64_t i = 0; i < row->count; i++)
        count += holds(part, row, i);
    return count;
}

bool slice_open(snug_context *context, const scores *scored, slice_filter filter, slice *out) {
    *out = (slice){.memory = {.context = context}, .scored = scored, .filter = filter};
    out->clusters = POOL_ARRAY(&out->memory, cluster, scored->row_count);
    out->cluster_of = POOL_ARRAY(&out->memory, cluster *, scored->row_count);
    json_t *index_of = json_object();
    bool ok = !out->memory.failed;
    for (size_t i = 0; ok && i < scored->row_count; i++) {
        int64_t count = count_held(out, &scored->rows[i]);
        if (count == 0)
            continue;
        const char *document = scored->source->labels[scored->rows[i].row].document;
        if (!json_object_get(index_of, document))
            ok = json_object_set_new_nocheck(index_of, document, json_integer((json_int_t)out->documents++)) == 0 ||
                 fail_out_of_memory(context);
        out->cluster_of[i] = &out->clusters[json_integer_value(json_object_get(index_of, document))];
        out->cluster_of[i]->count += (double)count;
        out->positions += count;
        out->rows++;
    }
    json_decref(index_of);
    return ok;
}

void slice_close(slice *part) {
    pool_free(&part->memory);
}

void slice_clear_sums(slice *part) {
    for (size_t i = 0; i < part->documents; i++)
        part->clusters[i].sum = 0;
}

void slice_add_sums(slice *part, const scores *from, position_value *value, double weight) {
    for (size_t r = 0; r < from->row_count; r++) {
        if (!part->cluster_of[r])
            continue;
        double sum = 0;
        for (int64_t i = 0; i < from->rows[r].count; i++)
            sum += holds(part, &part->scored->rows[r], i) ? value(&from->rows[r].positions[i]) : 0;
        part->cluster_of[r]->sum += weight * sum;
    }
}

double slice_mean(const slice *part) {
    double sum = 0;
    for (size_t i = 0; i < part->documents; i++)
        sum += part->clusters[i].sum;
    return sum / (double)part->positions;
}

void slice_values(const slice *part, position_value *value, double *values) {
    for (size_t r = 0; r < part->scored->row_count; r++) {
        const row_scores *row = &part->scored->rows[r];
        for (int64_t i = 0; part->cluster_of[r] && i < row->count; i++)
            if (holds(part, row, i))
                *values++ = value(&row->positions[i]);
    }
}
