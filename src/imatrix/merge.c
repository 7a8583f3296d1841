/* snug imatrix merge, and convert, which is a merge of one. Means are weighted by their tokens, expert by expert. */
#include "base/output.h"
#include "imatrix/output.h"

#include <inttypes.h>
#include <string.h>

static void merge_entry(imatrix_entry *into, const imatrix_entry *from) {
    for (int64_t index = 0; index < into->matrices; index++) {
        double kept = into->counts[index], added = from->counts[index];
        for (int64_t i = index * into->columns; added > 0 && i < (index + 1) * into->columns; i++)
            into->means[i] = (float)((into->means[i] * kept + from->means[i] * added) / (kept + added));
        into->counts[index] += added;
    }
}

/* An entry without a shape, as from a .dat, takes its partner's. */
static bool align_entries(imatrix *sum, imatrix_entry *ours, imatrix *part, imatrix_entry *theirs) {
    if (ours->columns * ours->matrices != theirs->columns * theirs->matrices ||
        (ours->matrices != theirs->matrices && ours->matrices != 1 && theirs->matrices != 1))
        return fail(sum->memory.context,
                    "%s and %s are for different models: %s has %" PRId64 " x %" PRId64 " values in one and %" PRId64
                    " x %" PRId64 " in the other",
                    sum->path, part->path, ours->name, ours->matrices, ours->columns, theirs->matrices,
                    theirs->columns);
    int64_t matrices = MAX(ours->matrices, theirs->matrices);
    return imatrix_reshape(sum, ours, matrices) && imatrix_reshape(part, theirs, matrices);
}

static bool copy_entry(imatrix *sum, const imatrix_entry *entry) {
    imatrix_entry *copy = imatrix_add(sum, entry->name, entry->columns, entry->matrices);
    if (copy) {
        memcpy(copy->means, entry->means, entry->columns * entry->matrices * sizeof *entry->means);
        memcpy(copy->counts, entry->counts, entry->matrices * sizeof *entry->counts);
    }
    return copy;
}

static bool merge_into(imatrix *sum, imatrix *part) {
    snug_context *context = sum->memory.context;
    int last = imatrix_last_layer(sum), other_last = imatrix_last_layer(part);
    if (last != other_last)
        return fail(context, "%s and %s are for different models: one ends at blk.%d and the other at blk.%d",
                    sum->path, part->path, last, other_last);
    /* Look-ups go to the sorted entries, without those appended here. */
    imatrix sorted = *sum;
    size_t strangers = 0;
    for (imatrix_entry *theirs = part->entries; theirs < part->entries + part->count; theirs++) {
        sorted.entries = sum->entries;
        imatrix_entry *ours = imatrix_find(&sorted, theirs->name);
        if (!ours && ++strangers > part->count / 3)
            return fail(context, "%s and %s are for different models: only the second has %s, among others", sum->path,
                        part->path, theirs->name);
        if (!(ours ? align_entries(sum, ours, part, theirs) : copy_entry(sum, theirs)))
            return false;
        if (ours)
            merge_entry(ours, theirs);
    }
    sum->chunk_count += (part->chunk_count * part->chunk_size + sum->chunk_size / 2) / sum->chunk_size;
    sum->chunk_count = MIN(sum->chunk_count, INT32_MAX);
    for (size_t i = 0; i < part->dataset_count; i++)
        if (!imatrix_add_dataset(sum, part->datasets[i], strlen(part->datasets[i])))
            return false;
    return imatrix_index(sum);
}

static snug_result *combine(snug_context *context, const char *schema, const snug_imatrix_merge_options *options) {
    if (options->chunk_size < 0 || options->chunk_size > INT32_MAX)
        return fail_null(context, "--chunk-size is a number of tokens, such as 512");
    json_t *result = result_new(context, schema);
    imatrix sum = {0};
    imatrix_format format = IMATRIX_GGUF;
    bool ok = result && imatrix_choose_format(context, options->format, options->output, &format) &&
              output_check(context, options->output, options->inputs, 0) &&
              result_set(context, result, "settings.chunk_size",
                         json_integer(options->chunk_size ? options->chunk_size : IMATRIX_USUAL_CHUNK));
    for (size_t i = 0; ok && i < options->inputs.count; i++) {
        const char *path = options->inputs.items[i];
        imatrix part = {0};
        ok = imatrix_open(context, path, options->chunk_size, i ? &part : &sum) && (!i || merge_into(&sum, &part)) &&
             result_add_input(context, result, "imatrix", path, NULL, 0);
        imatrix_free(&part);
    }
    ok = ok && output_check(context, options->output, options->inputs, imatrix_file_bytes(&sum)) &&
         imatrix_publish(&sum, options->output, format, result);
    imatrix_free(&sum);
    return result_finish(result, ok);
}

snug_result *snug_imatrix_merge(snug_context *context, const snug_imatrix_merge_options *options) {
    BEGIN_COMMAND(context);
    if (options->inputs.count < 2)
        return fail_null(context, "imatrix merge needs two or more matrices; for one, use imatrix convert");
    return combine(context, "snug.imatrix_merge/1", options);
}

snug_result *snug_imatrix_convert(snug_context *context, const snug_imatrix_convert_options *options) {
    BEGIN_COMMAND(context);
    if (!options->input)
        return fail_null(context, "imatrix convert needs a matrix");
    snug_imatrix_merge_options one = {{&options->input, 1}, options->output, options->format, options->chunk_size};
    return combine(context, "snug.imatrix_convert/1", &one);
}
