#include "measure/capture_file.h"

#include "base/limited_json.h"
#include "format/model_writer.h"
#include "measure/capture_layout.h"
#include "measure/side_kinds.h"
#include "measure/walk.h"

#include <string.h>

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

static bool read_model_hash(snug_context *context, const json_t *listed, digest *out) {
    pool memory = {.context = context};
    digest *parts = POOL_ARRAY(&memory, digest, json_array_size(listed));
    for (size_t i = 0; parts && i < json_array_size(listed); i++) {
        const char *hex = json_string_value(json_array_get(listed, i));
        if (!hex || !digest_parse(hex, &parts[i]))
            parts[i] = (digest){0};
    }
    bool ok = parts && result_hash_parts(context, parts, json_array_size(listed), out);
    pool_free(&memory);
    return ok;
}

/* A file can be sealed and still be nonsense, so nothing is taken on trust. */
static bool read_contents(snug_context *context, const model_tensor *seals, capture *out) {
    const model_tensor *weight = model_find_tensor(out->file, WEIGHT), *bias = model_find_tensor(out->file, BIAS);
    const model_tensor *hidden = model_find_tensor(out->file, HIDDEN);
    const char *activations = NULL;
    double scale = 0, softcap = 0;
    json_t *hashes = NULL;
    if (!panel_from_json(context, json_object_get(out->manifest, "panel"), &out->rows))
        return fail_within(context, "%s", out->file->paths[0]);
    json_object_del(out->manifest, "panel");
    out->from = json_integer_value(json_object_get(out->manifest, "first_position"));
    bool fits =
        json_unpack(out->manifest, "{s:{s:s, s:F, s:F}, s:{s:s, s:F, s:F, s:o}}", "head", "activations", &activations,
                    "scale", &scale, "softcap", &softcap, "source", "arithmetic", &out->arithmetic, "bytes",
                    &out->model_bytes, "parameters", &out->model_parameters, "sha256", &hashes) == 0 &&
        weight && hidden && out->from >= 0 && out->from < MAX_ROW_LENGTH && tensor_type_is_decodable(weight->type.id) &&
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
                             .scale = (float)scale,
                             .softcap = (float)softcap,
                             .activations = strcmp(activations, "q8") == 0 ? ACTIVATIONS_Q8 : ACTIVATIONS_FLOAT};
    const uint8_t *end = hidden->data + hidden->bytes, *file_end = out->file->parts[0].bytes + out->file->parts[0].size;
    size_t sealed = 0;
    if (!read_model_hash(context, hashes, &out->model_hash) ||
        !count_sealed_rows(context, &out->rows, out->from, weight->shape[0], seals->data, hidden->data, end, &sealed))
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
    base->arithmetic = stored->arithmetic;
    base->first_position = stored->from;
    return side_finish(base, ok);
}
