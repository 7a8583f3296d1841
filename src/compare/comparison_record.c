/* What a result records of an open comparison: its inputs, its settings, and what each side is. */
#include "compare/comparison.h"

#include "format/provenance.h"
#include "measure/walk.h"

#include <math.h>

static const char *const KIND_NAMES[] = {
    [STORED_MODEL] = "model", [STORED_CAPTURE] = "capture", [STORED_BASE_FILE] = "base-file", [STORED_DUMP] = "dump"};

static void add_path(comparison *open, snug_strings *paths, const char *path) {
    const char **items = pool_grow(&open->memory, (void *)paths->items, paths->count, sizeof *items);
    if (items) {
        items[paths->count] = path;
        *paths = (snug_strings){items, paths->count + 1};
    }
}

snug_strings comparison_input_paths(comparison *open) {
    snug_strings paths = {0};
    for (const compared *one = open->sides; one < open->sides + open->count; one++) {
        add_path(open, &paths, one->path);
        add_path(open, &paths, one->dump.head_file.path);
        for (size_t i = 0; i < one->file.part_count; i++)
            add_path(open, &paths, one->file.paths[i]);
        for (size_t i = 0; i < one->dump.row_count; i++)
            add_path(open, &paths, one->dump.rows[i].path);
    }
    return panel_input_paths(&open->memory, &open->calibration, panel_input_paths(&open->memory, &open->rows, paths));
}

bool comparison_exposure(comparison *open, size_t index, exposure *out) {
    const compared *one = &open->sides[index];
    fingerprint own = {0};
    exposure supplied;
    if ((one->file.part_count > 0 && !fingerprint_load(&open->memory, &one->file, &own)) ||
        !fingerprint_measure(&open->memory, &own, &open->rows, out))
        return false;
    if (open->calibration.count == 0)
        return true;
    if (!fingerprint_measure(&open->memory, &open->calibration_print, &open->rows, &supplied))
        return false;
    exposure_keep_worse(out, &supplied);
    return true;
}

/* A capture answers for the model that it was made from. */
static json_t *describe_side(const comparison *open, const compared *one) {
    double bytes = NAN, parameters = NAN;
    const char *sha256 = one->hash.hex;
    json_t *quantized = json_null();
    if (one->kind == STORED_MODEL) {
        bytes = (double)one->file.bytes;
        parameters = (double)model_parameters(&one->file);
        quantized = json_boolean(model_is_quantized(&one->file));
    } else if (one->kind == STORED_CAPTURE) {
        bytes = one->captured.model_bytes;
        parameters = one->captured.model_parameters;
        sha256 = *one->captured.model_hash.hex ? one->captured.model_hash.hex : NULL;
        quantized = json_boolean(model_keys_say_quantized(&one->file));
    }
    json_t *out = json_pack("{s:o, s:s, s:s, s:s?, s:o, s:o, s:o}", "path", result_text(one->path), "kind",
                            KIND_NAMES[one->kind], "arithmetic", one->logits->arithmetic, "sha256", sha256, "bytes",
                            fabs(bytes) < 0x1p62 ? json_integer((json_int_t)bytes) : json_null(), "bits_per_weight",
                            result_real(8 * bytes / parameters), "quantized", quantized);
    return out ? out : fail_null_out_of_memory(open->memory.context);
}

json_t *comparison_describe_candidate(comparison *open, size_t index) {
    snug_context *context = open->memory.context;
    json_t *out = describe_side(open, &open->sides[index]);
    exposure seen;
    return result_finish(out, out && comparison_exposure(open, index, &seen) &&
                                  result_set(context, out, "exposure", json_string(exposure_name(seen.label))) &&
                                  result_set(context, out, "overlap", exposure_to_json(&seen)));
}

static bool add_side_inputs(pool *memory, compared *one, const char *role, json_t *result) {
    snug_context *context = memory->context;
    if (one->kind == STORED_MODEL || one->kind == STORED_CAPTURE) {
        const digest *parts = model_hash_inputs(memory, &one->file, role, result);
        return parts && result_hash_parts(context, parts, one->file.part_count, &one->hash);
    }
    uint64_t bytes = one->dump.bytes;
    one->hash = one->dump.hash;
    return (one->kind == STORED_DUMP || hash_file(context, one->path, &one->hash, &bytes)) &&
           result_add_input(context, result, role, one->path, &one->hash, bytes);
}

bool comparison_describe(comparison *open, json_t *result) {
    snug_context *context = open->memory.context;
    for (size_t i = 0; i < open->count; i++)
        if (!add_side_inputs(&open->memory, &open->sides[i], i == 0 ? "reference" : "candidate", result))
            return false;
    return panel_add_inputs(context, &open->rows, "text", result) &&
           panel_add_inputs(context, &open->calibration, "calibration", result) &&
           result_set(context, result, "settings.activations",
                      json_string(activation_mode_name(open->arithmetic.activations))) &&
           result_set(context, result, "settings.engine", json_boolean(open->arithmetic.engine)) &&
           result_set(context, result, "settings.row_length", json_integer(longest_row(&open->rows))) &&
           result_set(context, result, "settings.score_from", json_integer(open->from)) &&
           result_set(context, result, "panel", panel_summary(context, &open->rows)) &&
           result_set(context, result, "reference", describe_side(open, &open->sides[0]));
}
