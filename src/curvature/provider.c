/* What the providers share, and the one that reads an importance matrix and so has nothing to measure. */
#include "curvature/provider.h"

static bool start(curvature_provider *self) {
    return curvature_from_imatrix(self->memory.context, self->model, &self->importance, &self->curvature);
}

static bool plan(curvature_provider *self, const digest *model_hashes, json_t *result) {
    (void)result;
    work_identity identity = {model_hashes, self->model->part_count, .importance = &self->importance_hash};
    return work_folder_open(&self->memory, self->settings.work, &identity, &self->work);
}

static bool finish(curvature_provider *self) {
    return context_running(self->memory.context);
}

bool provider_from_imatrix(snug_context *context, const model_file *model, const char *path, const char *work,
                           curvature_provider *out) {
    *out = (curvature_provider){
        start, plan, finish, {.context = context}, model, {.work = work}, .origin = "an importance matrix"};
    return imatrix_open(context, path, 0, &out->importance) && imatrix_match_model(&out->importance, model) &&
           hash_file(context, path, &out->importance_hash, &out->importance_bytes);
}

/* A checkpoint and its activations hold their space already. */
uint64_t provider_disk_bytes(const curvature_provider *self) {
    const curvature_needs *needs = &self->needs;
    return needs->curvature_bytes +
           (needs->has_checkpoint ? needs->checkpoint_bytes / 2 : needs->spilled_bytes + needs->checkpoint_bytes);
}

void provider_close(curvature_provider *self, bool done) {
    work_folder_close(&self->work, done);
    replay_close(self->run);
    pool_free(&self->curvature.memory);
    imatrix_free(&self->importance);
    panel_free(&self->text);
    pool_free(&self->memory);
    *self = (curvature_provider){0};
}
