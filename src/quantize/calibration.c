#include "quantize/calibration.h"

#include "base/host.h"
#include "base/size.h"
#include "kernel/dense.h"
#include "panel/vocabulary_sweep.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

enum { DEFAULT_TOKENS = 32768, LEAST_TOKENS = 2048, SHORTEST_ROW = 16 };

/* Part of every work folder's name. Change it with the meaning of what is stored there. */
static const char WORK_FORMAT[] = "snug.curvature/2";

bool calibration_read(snug_context *context, const model_file *model, const snug_calibration *settings,
                      calibration *out) {
    *out = (calibration){.memory = {.context = context}, .model = model, .settings = *settings};
    snug_calibration *own = &out->settings;
    own->tokens = own->tokens ? own->tokens : DEFAULT_TOKENS;
    own->row_length = own->row_length ? own->row_length : MIN(PANEL_DEFAULT_ROW_LENGTH, own->tokens);
    if (own->row_length < SHORTEST_ROW || own->row_length > MIN(own->tokens, MAX_ROW_LENGTH))
        return fail(context, "a calibration row holds from %d to %d tokens, and no more than --tokens", SHORTEST_ROW,
                    MAX_ROW_LENGTH);
    /* Asked for by number, the tokens must all be there. By default, a shorter text is used whole. */
    int64_t needed =
        settings->tokens ? own->tokens / own->row_length * own->row_length : MAX(LEAST_TOKENS, own->row_length);
    panel_request request = {own->text,    BUILT_IN_CALIBRATION,      own->row_length,
                             .pack = true, .max_tokens = own->tokens, .min_tokens = needed};
    if (!panel_make(context, model, &request, &out->text))
        return fail_within(context, "calibration text");
    if (out->text.tokens + own->row_length <= own->tokens)
        context_note(context,
                     "The calibration text gives %" PRId64 " tokens; %d or more would give a more faithful file.",
                     out->text.tokens, DEFAULT_TOKENS);
    out->rows = out->text.rows;
    out->row_count = out->text.count;
    return !own->vocabulary_sweep ||
           vocabulary_sweep_append(&out->memory, model, own->row_length, &out->rows, &out->row_count);
}

bool calibration_start(calibration *self) {
    snug_context *context = self->memory.context;
    if (self->settings.work && !folder_create(context, self->settings.work))
        return false;
    replay_settings settings = {ACTIVATIONS_FLOAT, curvature_replay_memory(context), self->settings.work};
    self->run = replay_open(context, self->model, &settings);
    return self->run && replay_can_reverse(self->run) &&
           curvature_from_replay(context, self->model, self->run, &self->measured);
}

static void hash_string(hasher *state, const char *string) {
    hasher_add(state, string, strlen(string) + 1);
}

static bool name_work(const calibration *self, const json_t *result, digest *name) {
    snug_context *context = self->memory.context;
    hasher state = {0};
    const char *build[] = {WORK_FORMAT, snug_version(), snug_llama_version(), cpu_level_name(context->cpu),
                           dense_has_bf16(context) ? "bf16" : "f32"};
    for (size_t i = 0; i < COUNT_OF(build); i++)
        hash_string(&state, build[i]);
    const json_t *inputs = result_get(result, "inputs");
    for (size_t i = 0; i < json_array_size(inputs); i++)
        if (strcmp(snug_result_string(json_array_get(inputs, i), "role"), "model") == 0)
            hash_string(&state, snug_result_string(json_array_get(inputs, i), "sha256"));
    for (size_t i = 0; i < self->row_count; i++) {
        hasher_add(&state, &self->rows[i].length, sizeof self->rows[i].length);
        hasher_add(&state, self->rows[i].tokens, self->rows[i].length * sizeof(int32_t));
    }
    return hasher_finish(context, &state, name);
}

/* A run with the same inputs is making just what this one needs, so it is worth waiting for. */
static bool lock_folder(calibration *self, const char *folder) {
    snug_context *context = self->memory.context;
    for (int attempt = 0; context_running(context) && folder_create(context, folder); attempt++) {
        int descriptor = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        int refusal = descriptor >= 0 && flock(descriptor, LOCK_EX | LOCK_NB) == 0 ? 0 : errno;
        /* The run that held the lock may have removed the folder on its way out. */
        if (!refusal && file_is_open_as(folder, descriptor)) {
            self->folder = folder;
            self->lock = descriptor;
            return true;
        }
        if (descriptor >= 0)
            close(descriptor);
        if (refusal && refusal != EWOULDBLOCK && refusal != ENOENT)
            return fail(context, "cannot lock the work folder %s: %s", folder, strerror(refusal));
        if (attempt == 0)
            context_note(context, "Waiting for another run that is using %s.", folder);
        usleep(200000);
    }
    return false;
}

static bool record_settings(calibration *self, json_t *result) {
    snug_context *context = self->memory.context;
    return panel_add_inputs(context, &self->text, "calibration", result) &&
           result_set(context, result, "calibration", panel_summary(context, &self->text)) &&
           result_set(context, result, "settings.calibration",
                      json_pack("{s:b, s:I, s:I, s:b, s:s}", "built_in", self->settings.text.count == 0, "tokens",
                                (json_int_t)self->settings.tokens, "row_length", (json_int_t)self->settings.row_length,
                                "vocabulary_sweep", self->settings.vocabulary_sweep, "products",
                                dense_has_bf16(context) ? "bf16" : "f32"));
}

bool calibration_finish(calibration *self, json_t *result) {
    snug_context *context = self->memory.context;
    digest name;
    const char *root = self->settings.work ? self->settings.work : folder_in_cache(&self->memory, "work");
    const char *folder =
        root && name_work(self, result, &name) ? pool_format(&self->memory, "%s/%.24s", root, name.hex) : NULL;
    if (!folder || !record_settings(self, result) || !lock_folder(self, folder))
        return false;
    self->measured.folder = folder;
    uint64_t bytes = curvature_missing_bytes(&self->measured, self->run);
    if (bytes == 0)
        context_note(context, "Using the curvature in %s.", folder);
    else
        context_note(context, "Calibrating on %zu rows; the curvature takes %s in %s.", self->row_count,
                     size_describe(bytes).text, folder);
    bool ok = bytes == 0 || (folder_require_space(context, folder, bytes) &&
                             curvature_measure(&self->measured, self->run, self->rows, self->row_count));
    replay_close(self->run);
    self->run = NULL;
    return ok;
}

void calibration_close(calibration *self, bool done) {
    if (self->folder) {
        if (done && !self->settings.work)
            folder_remove(self->folder);
        else
            rmdir(self->folder);
        close(self->lock);
    }
    replay_close(self->run);
    curvature_free(&self->measured);
    panel_free(&self->text);
    pool_free(&self->memory);
    *self = (calibration){0};
}
