/* The provider that measures curvature on text, in a work folder that belongs to just those inputs. */
#include "base/size.h"
#include "base/team_files.h"
#include "curvature/checkpoint.h"
#include "curvature/provider.h"
#include "curvature/sharing.h"
#include "device/device.h"
#include "format/model_layout.h"
#include "kernel/packed.h"
#include "os/host.h"
#include "panel/built_in.h"
#include "panel/vocabulary_sweep.h"

#include <inttypes.h>
#include <string.h>

enum { LEAST_TOKENS = 2048, SHORTEST_ROW = 16, USUAL_WIDTH = 4096, MOST_BUILT_IN_TOKENS = 65536 };
/* Where the blocks' H would take more of each rank's disk, they are made again when needed. */
static const uint64_t MOST_KEPT_BYTES = UINT64_C(8) << 30;

/* Beside it lie the mapped pages of one tensor. */
static uint64_t replay_memory(const snug_context *context, const model_file *model) {
    uint64_t left = host_memory_left(context), largest = model_largest_tensor_bytes(model);
    return MAX(left - MIN(largest + CURVATURE_LIBRARY_BYTES, left), 1);
}

static void choose_what_to_keep(curvature_provider *self) {
    snug_context *context = self->memory.context;
    model_curvature *curvature = &self->curvature;
    uint64_t bytes = 0;
    for (size_t i = 0; i < curvature->group_count; i++) {
        if (!curvature->groups[i].may_be_remade)
            continue;
        input_sums shape = provider_input_shape(self, replay_site(self->run, curvature->groups[i].site));
        bytes += input_file_bytes(&shape);
    }
    curvature->provider = self;
    const char *keep = self->settings.keep;
    curvature->is_lean = keep ? strcmp(keep, "little") == 0 : bytes > MOST_KEPT_BYTES * team_size(context);
}

const char *provider_keeps(const curvature_provider *self) {
    return self->curvature.is_lean ? "little" : "all";
}

static bool sketch(curvature_provider *self) {
    snug_context *context = self->memory.context;
    if (self->run)
        return true;
    replay_settings settings = {ACTIVATIONS_FLOAT, replay_memory(context, self->model), self->settings.work, NULL};
    bool ok =
        (self->run = replay_sketch(context, self->model, &settings)) &&
        (self->row_slots = replay_row_slots(&self->memory, self->run, longest_of_rows(self->rows, self->row_count))) &&
        curvature_from_replay(context, self->model, self->run, &self->curvature);
    if (ok)
        choose_what_to_keep(self);
    return ok;
}

static bool start(curvature_provider *self) {
    if ((self->settings.work && !folder_create(self->memory.context, self->settings.work)) || !sketch(self) ||
        !replay_check(self->memory.context, self->run, self->model))
        return false;
    replay_unload(self->run);
    return true;
}

static bool record_settings(curvature_provider *self, json_t *result) {
    snug_context *context = self->memory.context;
    snug_strings ops = replay_ops_without_rules(self->run);
    json_t *names = json_array();
    for (size_t i = 0; i < ops.count; i++)
        json_array_append_new(names, json_string(ops.items[i]));
    return result_set(context, result, "ops_without_gradients", names) &&
           panel_add_inputs(context, &self->text, "calibration", result) &&
           result_set(context, result, "calibration", panel_summary(context, &self->text)) &&
           result_set(
               context, result, "settings.calibration",
               json_pack("{s:s, s:b, s:I, s:I, s:b, s:s}", "keep", provider_keeps(self), "built_in",
                         built_in_is_all_of(self->settings.text), "tokens", (json_int_t)self->settings.tokens,
                         "row_length", (json_int_t)self->settings.row_length, "vocabulary_sweep",
                         self->settings.vocabulary_sweep, "products",
                         device_calibrates(context) ? device_calibrates(context) : rough_products_name(context)));
}

static bool plan(curvature_provider *self, const digest *model_hashes, json_t *result) {
    work_identity identity = {model_hashes, self->model->part_count, NULL, self->rows, self->row_count};
    if (!team_require_same(self->memory.context, "--keep", provider_keeps(self)) ||
        !work_folder_open(&self->memory, self->settings.work, &identity, &self->work) ||
        !work_remove_damaged(self->memory.context, &self->work, replay_site_count(self->run),
                             (int64_t)self->own_count) ||
        !record_settings(self, result))
        return false;
    self->curvature.folder = self->work.path;
    return curvature_forecast(self);
}

static bool announce(const curvature_provider *self) {
    snug_context *context = self->memory.context;
    const curvature_needs *needs = &self->needs;
    const char *folder = self->work.path;
    if (needs->curvature_bytes == 0) {
        context_note(context, "Using the curvature in %s.", folder);
        return true;
    }
    context_note(context,
                 "Calibrating on %zu rows%s. In %s the curvature takes %s, activations %s and checkpoints up to %s.",
                 self->row_count, needs->has_checkpoint ? ", from a checkpoint" : "", folder,
                 size_describe(needs->curvature_bytes + needs->passing_bytes).text,
                 size_describe(needs->spilled_bytes).text, size_describe(needs->checkpoint_bytes).text);
    return folder_require_space(context, folder, curvature_disk_bytes(needs));
}

static bool finish(curvature_provider *self) {
    if (!announce(self) || !curvature_measure(self))
        return false;
    replay_unload(self->run);
    return work_folder_clear_other_jobs(&self->work, self->memory.context);
}

/* H has an entry for each pair of columns, so a wide model needs more tokens to tell its correlations from chance. */
static int64_t tokens_for_width(const model_file *model, snug_strings text, int64_t usual) {
    int64_t width = MIN(MAX(model_width(model), USUAL_WIDTH), 2 * USUAL_WIDTH);
    int64_t tokens = usual * width / USUAL_WIDTH / PANEL_DEFAULT_ROW_LENGTH * PANEL_DEFAULT_ROW_LENGTH;
    return built_in_is_all_of(text) ? MIN(tokens, MOST_BUILT_IN_TOKENS) : tokens;
}

static bool settle(snug_context *context, const model_file *model, const snug_calibration *settings,
                   int64_t usual_tokens, curvature_provider *out) {
    *out = (curvature_provider){
        sketch, start, plan, finish, .memory = {.context = context}, .model = model, .settings = *settings};
    snug_calibration *own = &out->settings;
    if (own->keep && strcmp(own->keep, "all") != 0 && strcmp(own->keep, "little") != 0)
        return fail(context, "--keep is all or little, not '%s'", own->keep);
    own->tokens = own->tokens ? own->tokens : tokens_for_width(model, own->text, usual_tokens);
    own->row_length = own->row_length ? own->row_length : MIN(PANEL_DEFAULT_ROW_LENGTH, own->tokens);
    if (own->row_length < SHORTEST_ROW || own->row_length > MIN(own->tokens, MAX_ROW_LENGTH))
        return fail(context, "a calibration row holds from %d to %d tokens, and no more than --tokens", SHORTEST_ROW,
                    MAX_ROW_LENGTH);
    /* A compressed key matters only to the tokens after it. Without any, its weights would seem to cost nothing. */
    int64_t compression = model_longest_compression(model);
    if (own->row_length < 2 * compression)
        return fail(context,
                    "this model makes one key of %" PRId64 " tokens, so --row-length must be %" PRId64 " or more",
                    compression, 2 * compression);
    return true;
}

bool provider_from_lengths(snug_context *context, const model_file *model, const snug_calibration *settings,
                           int64_t usual_tokens, curvature_provider *out) {
    if (!settle(context, model, settings, usual_tokens, out))
        return false;
    const snug_calibration *own = &out->settings;
    out->origin = "calibration";
    out->row_count = own->tokens / own->row_length +
                     (own->vocabulary_sweep ? divide_up(model_vocabulary_rows(model), own->row_length) : 0);
    return (out->rows = rows_of_length(&out->memory, out->row_count, own->row_length)) &&
           (out->own_rows = rows_share_out(&out->memory, out->rows, out->row_count, &out->own_count));
}

bool provider_from_text(snug_context *context, const model_file *model, const snug_calibration *settings,
                        int64_t usual_tokens, curvature_provider *out) {
    if (!settle(context, model, settings, usual_tokens, out))
        return false;
    const snug_calibration *own = &out->settings;
    /* Asked for by number, the tokens must all be there. By default, a shorter text is used whole. */
    int64_t needed =
        settings->tokens ? own->tokens / own->row_length * own->row_length : MAX(LEAST_TOKENS, own->row_length);
    panel_request request = {own->text,    BUILT_IN_CALIBRATION,      own->row_length,
                             .pack = true, .max_tokens = own->tokens, .min_tokens = needed};
    if (!panel_make(context, model, &request, &out->text))
        return fail_within(context, "calibration text");
    if (out->text.tokens + own->row_length <= own->tokens)
        context_note(context,
                     "The calibration text gives %" PRId64 " tokens; %" PRId64 " would give a more faithful file.",
                     out->text.tokens, own->tokens);
    out->rows = out->text.rows;
    out->row_count = out->text.count;
    if (own->vocabulary_sweep &&
        !vocabulary_sweep_append(&out->memory, model, own->row_length, &out->rows, &out->row_count))
        return false;
    out->origin = pool_format(&out->memory, "%zu rows of %s text (panel %s)%s", out->text.count,
                              built_in_is_all_of(own->text) ? "built-in" : "the maker's", out->text.hash.hex,
                              own->vocabulary_sweep ? " and a vocabulary sweep" : "");
    return out->origin && (out->own_rows = rows_share_out(&out->memory, out->rows, out->row_count, &out->own_count)) &&
           fingerprint_make(&out->memory, &out->text, &out->fingerprint);
}
