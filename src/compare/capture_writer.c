#include "compare/capture_writer.h"

#include "measure/capture_layout.h"

#include <stdlib.h>

bool capture_plan(snug_context *context, const model_file *model, model_head head, const panel *rows, int64_t from,
                  json_t *source, capture_writer *out) {
    *out = (capture_writer){.layout = {.memory = {.context = context}}, .rows = rows, .from = from, .head = head};
    json_t *manifest = json_pack("{s:s, s:O, s:{s:f, s:f, s:s}, s:I, s:o}", "schema", SCHEMA, "source", source, "head",
                                 "scale", (double)head.scale, "softcap", (double)head.softcap, "activations",
                                 activation_mode_name(head.activations), "first_position", (json_int_t)from, "panel",
                                 panel_to_json(context, rows));
    char *written = json_dumps(manifest, JSON_COMPACT);
    json_decref(manifest);
    if (!written)
        return fail_out_of_memory(context);
    model_writer *layout = &out->layout;
    model_copy_keys(layout, model);
    model_set_string(layout, MANIFEST_KEY, written);
    free(written);
    int64_t positions = request_positions(&(score_request){.rows = rows, .from = from});
    model_add_tensor(layout, WEIGHT, head.weight.type.id, 2, head.weight.shape);
    if (head.bias)
        model_add_tensor(layout, BIAS, GGML_TYPE_F32, 1, head.weight.shape + 1);
    out->seals_offset = model_writer_file_bytes(layout) - model_writer_header_bytes(layout);
    model_add_tensor(layout, SEALS, GGML_TYPE_I8, 2, (int64_t[]){SEAL_BYTES, 1 + (int64_t)rows->count});
    model_add_tensor(layout, HIDDEN, GGML_TYPE_F32, 2, (int64_t[]){head.weight.shape[0], positions});
    out->seals_offset += model_writer_header_bytes(layout);
    out->hidden_offset = out->seals_offset + (1 + rows->count) * SEAL_BYTES;
    return !layout->memory.failed;
}

/* Over whatever the file holds there. */
static bool write_front(capture_writer *writer) {
    output_file *file = writer->file;
    const model_head *head = &writer->head;
    uint64_t held = file->size;
    file->size = 0;
    bool ok = model_write_header(&writer->layout, file) &&
              output_write_mapped(file, head->weight.data, head->weight.bytes) && model_write_padding(file) &&
              (!head->bias || output_write(file, head->bias, head->weight.shape[1] * sizeof *head->bias)) &&
              model_write_padding(file);
    file->size = MAX(file->size, held);
    return ok;
}

static bool seal_row(capture_writer *writer) {
    digest seal;
    writer->row_progress = 0;
    return hasher_finish(writer->layout.memory.context, &writer->row_hash, &seal) &&
           output_write_at(writer->file, writer->seals_offset + ++writer->rows_done * SEAL_BYTES, seal.hex, SEAL_BYTES);
}

/* Rows too short to have a position are whole at once. */
static bool seal_whole_rows(capture_writer *writer) {
    const panel *rows = writer->rows;
    while (writer->rows_done < rows->count &&
           writer->row_progress == scored_positions(rows->rows[writer->rows_done], writer->from))
        if (!seal_row(writer))
            return false;
    return writer->rows_done < rows->count || model_write_padding(writer->file);
}

bool capture_begin(capture_writer *writer, output_file *file) {
    snug_context *context = writer->layout.memory.context;
    int64_t width = writer->head.weight.shape[0];
    mapped_file held = {0};
    digest front;
    writer->file = file;
    bool ok = write_front(writer) && file_map(context, file->partial_path, &held) &&
              hash_mapped(context, held.bytes, writer->seals_offset, &front);
    bool same_plan = ok && held.size >= writer->hidden_offset &&
                     memcmp(held.bytes + writer->seals_offset, front.hex, SEAL_BYTES) == 0;
    if (same_plan)
        ok = count_sealed_rows(context, writer->rows, writer->from, width, held.bytes + writer->seals_offset,
                               held.bytes + writer->hidden_offset, held.bytes + held.size, &writer->rows_done);
    file_unmap(&held);
    uint64_t end = writer->hidden_offset;
    for (size_t i = 0; i < writer->rows_done; i++)
        end += row_bytes(writer->rows, i, writer->from, width);
    return ok && (same_plan || output_resize(file, writer->seals_offset)) && output_resize(file, end) &&
           output_write_at(file, writer->seals_offset, front.hex, SEAL_BYTES) && seal_whole_rows(writer);
}

bool capture_add(capture_writer *writer, const float *hidden, int64_t positions) {
    uint64_t size = positions * writer->head.weight.shape[0] * sizeof *hidden;
    hasher_add(&writer->row_hash, hidden, size);
    writer->row_progress += positions;
    return output_write(writer->file, hidden, size) && seal_whole_rows(writer);
}

void capture_writer_free(capture_writer *writer) {
    digest unused;
    if (writer->row_hash.openssl)
        hasher_finish(writer->layout.memory.context, &writer->row_hash, &unused);
    model_writer_free(&writer->layout);
}
