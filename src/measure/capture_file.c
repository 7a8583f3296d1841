/* The file is: header, head, seals, hidden states. Seal 0 is the SHA-256 of all before the seals, and seal 1 + i that
 * of row i, so a changed byte is found anywhere and an unfinished file tells which rows it has. */
#include "measure/capture_file.h"

#include "base/limited_json.h"
#include "measure/side_kinds.h"
#include "measure/walk.h"

#include <stdlib.h>
#include <string.h>

static const char SCHEMA[] = "snug.reference/1", MANIFEST_KEY[] = "snug.capture";
static const char WEIGHT[] = "capture.head.weight", BIAS[] = "capture.head.bias";
static const char SEALS[] = "capture.sha256", HIDDEN[] = "capture.hidden";
enum { SEAL_BYTES = 64 };

static uint64_t row_bytes(const panel *rows, size_t row, int64_t from, int64_t width) {
    return scored_positions(rows->rows[row], from) * width * sizeof(float);
}

/* Counts the leading rows that lie whole in [hidden, end) and match their seals. */
static bool count_sealed_rows(snug_context *context, const panel *rows, int64_t from, int64_t width,
                              const uint8_t *seals, const uint8_t *hidden, const uint8_t *end, size_t *count) {
    for (*count = 0; *count < rows->count; (*count)++) {
        uint64_t size = row_bytes(rows, *count, from, width);
        digest found;
        if (size > (uint64_t)(end - hidden))
            break;
        if (!hash_mapped(context, hidden, size, &found))
            return false;
        if (memcmp(found.hex, seals + (1 + *count) * SEAL_BYTES, SEAL_BYTES) != 0)
            break;
        hidden += size;
    }
    return true;
}

bool capture_is(const model_file *file) {
    return model_find_entry(file, MANIFEST_KEY) || model_find_tensor(file, HIDDEN);
}

static bool refuse_changed(snug_context *context, const model_file *file, const char *part, const char *name) {
    return fail(context, "the capture %s has changed since it was written, in %s%s; capture it again", file->paths[0],
                part, name);
}

static bool read_manifest(snug_context *context, capture *out) {
    pool memory = {.context = context};
    const char *stored = model_string(out->file, MANIFEST_KEY, &memory);
    out->manifest = limited_json_load_string(stored, LIMITED_JSON_TOKEN_IDS, NULL);
    pool_free(&memory);
    const char *schema = snug_result_string(out->manifest, "schema");
    if (schema && strcmp(schema, SCHEMA) != 0)
        return fail(context, "%s is a %s, and this snug reads %s; upgrade it", out->file->paths[0], schema, SCHEMA);
    return schema || refuse_changed(context, out->file, "its manifest", "");
}

/* A file can be sealed and still be nonsense, so nothing is taken on trust. */
static bool read_contents(snug_context *context, const model_tensor *seals, capture *out) {
    const model_tensor *weight = model_find_tensor(out->file, WEIGHT), *bias = model_find_tensor(out->file, BIAS);
    const model_tensor *hidden = model_find_tensor(out->file, HIDDEN);
    const char *activations = snug_result_string(out->manifest, "head.activations");
    if (!panel_from_json(context, json_object_get(out->manifest, "panel"), &out->rows))
        return fail_within(context, "%s", out->file->paths[0]);
    json_object_del(out->manifest, "panel");
    out->from = json_integer_value(json_object_get(out->manifest, "first_position"));
    bool fits = weight && hidden && activations && snug_result_string(out->manifest, "source.arithmetic") &&
                out->from >= 0 && out->from < MAX_ROW_LENGTH && tensor_type_is_decodable(weight->type.id) &&
                weight->shape[1] == out->rows.vocabulary && hidden->type.id == GGML_TYPE_F32 &&
                hidden->shape[0] == weight->shape[0] && hidden->data == seals->data + seals->bytes &&
                hidden->shape[1] == request_positions(&(score_request){.rows = &out->rows, .from = out->from}) &&
                seals->bytes == (1 + out->rows.count) * SEAL_BYTES &&
                (!bias || (bias->type.id == GGML_TYPE_F32 && bias->shape[0] == weight->shape[1]));
    if (!fits)
        return refuse_changed(context, out->file, "its layout", "");
    out->hidden = (const float *)hidden->data;
    out->head = (model_head){.weight = *weight,
                             .bias = bias ? (const float *)bias->data : NULL,
                             .scale = (float)snug_result_number(out->manifest, "head.scale"),
                             .softcap = (float)snug_result_number(out->manifest, "head.softcap"),
                             .activations = strcmp(activations, "q8") == 0 ? ACTIVATIONS_Q8 : ACTIVATIONS_FLOAT};
    const uint8_t *end = hidden->data + hidden->bytes, *file_end = out->file->parts[0].bytes + out->file->parts[0].size;
    size_t sealed = 0;
    if (!count_sealed_rows(context, &out->rows, out->from, weight->shape[0], seals->data, hidden->data, end, &sealed))
        return false;
    if (sealed < out->rows.count)
        return refuse_changed(context, out->file, "row ", out->rows.labels[sealed].id);
    bool padded = (uint64_t)(file_end - hidden->data) == model_padded_bytes(hidden->bytes);
    while (padded && end < file_end)
        padded = *end++ == 0;
    return padded || refuse_changed(context, out->file, "its last bytes", "");
}

bool capture_open(snug_context *context, const model_file *file, capture *out) {
    *out = (capture){.file = file};
    const model_tensor *seals = model_find_tensor(file, SEALS);
    digest found;
    /* First, since a later version may be sealed differently. */
    if (!read_manifest(context, out))
        return false;
    if (!seals || seals->bytes < SEAL_BYTES || file->part_count != 1)
        return refuse_changed(context, file, "its header", "");
    if (!hash_mapped(context, file->parts[0].bytes, seals->data - file->parts[0].bytes, &found))
        return false;
    if (memcmp(found.hex, seals->data, SEAL_BYTES) != 0)
        return refuse_changed(context, file, "its header or its head", "");
    return read_contents(context, seals, out);
}

void capture_close(capture *stored) {
    json_decref(stored->manifest);
    panel_free(&stored->rows);
    *stored = (capture){0};
}

typedef struct {
    hidden_side hidden;
    const float **states; /* for each row of the panel, from its first stored position */
} capture_side;

static bool read_stored(hidden_side *self, position_span span, float *out) {
    int64_t width = self->base.width;
    const float *stored = ((capture_side *)self)->states[span.row] + (span.first - self->base.first_position) * width;
    memcpy(out, stored, span.count * width * sizeof *out);
    file_release_pages(stored, span.count * width * sizeof *out);
    return true;
}

static bool find_rows(snug_context *context, const capture *stored, const panel *rows, const float **states) {
    json_t *offset_of = json_object();
    json_int_t offset = 0;
    for (size_t i = 0; i < stored->rows.count; i++) {
        json_object_set_new(offset_of, stored->rows.labels[i].token_hash.hex, json_integer(offset));
        offset += scored_positions(stored->rows.rows[i], stored->from) * stored->head.weight.shape[0];
    }
    bool ok = true;
    for (size_t i = 0; ok && i < rows->count; i++) {
        const json_t *found = json_object_get(offset_of, rows->labels[i].token_hash.hex);
        states[i] = stored->hidden + json_integer_value(found);
        ok = found || fail(context, "the capture %s has no row with the tokens of row %s: the panels differ",
                           stored->file->paths[0], rows->labels[i].id);
    }
    json_decref(offset_of);
    return ok;
}

side *side_from_capture(snug_context *context, const capture *stored, const panel *rows) {
    side *base = side_new(context, sizeof(capture_side), stored->file->paths[0], rows);
    if (!base)
        return NULL;
    capture_side *self = (capture_side *)base;
    self->hidden.read = read_stored;
    self->hidden.head_is_mapped = true;
    self->states = POOL_ARRAY(&base->memory, const float *, rows->count);
    bool ok = hidden_side_start(&self->hidden, stored->head) && find_rows(context, stored, rows, self->states);
    base->arithmetic = snug_result_string(stored->manifest, "source.arithmetic");
    base->first_position = stored->from;
    return side_finish(base, ok);
}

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
        return fail(context, "out of memory");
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
