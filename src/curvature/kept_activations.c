#include "curvature/checkpoint.h"

#include "base/output_partial.h"
#include "base/seal.h"

typedef struct {
    snug_context *context;
    mapped_file file; /* empty with one stage, or if it is missing */
    int64_t rows;
    int last_stage;
} activations;

static bool activations_open(snug_context *context, const char *folder, int64_t rows, const replay_place *place,
                             activations *out) {
    *out = (activations){context, .rows = rows, .last_stage = MAX(place->stage_count, 1) - 1};
    pool memory = {.context = context};
    const char *name = pool_format(&memory, "%s/activations", folder);
    const char *path = name ? output_partial_path(&memory, name) : NULL;
    bool ok = path && (!file_exists(path) || file_map(context, path, &out->file));
    pool_free(&memory);
    return ok;
}

/* A place may come from a file, whose seal is no defence against forgery. */
static bool is_reachable(const activations *self, int64_t step, int64_t rows_done) {
    return self->last_stage < REPLAY_MAX_STAGES && step >= 0 && step <= 2 * (int64_t)self->last_stage &&
           rows_done >= 0 && rows_done <= self->rows;
}

/* As replay/traversal.c lays a row out: two slots in which the backward steps' gradients take turns, and then one for
 * the values of each forward step. */
static bool add_rows(const activations *self, int64_t step, int64_t first, int64_t end, uint64_t *sum) {
    uint64_t row_bytes = self->file.size / MAX(self->rows, 1), slot_bytes = row_bytes / (self->last_stage + 2);
    uint64_t slot = step < self->last_stage ? step + 2 : step % 2;
    return checksum_add(self->context, &self->file, (file_pieces){slot * slot_bytes, row_bytes, slot_bytes}, first, end,
                        sum);
}

bool activations_sum(snug_context *context, const char *folder, int64_t rows, const replay_place *place,
                     activation_checksums *self) {
    activations kept;
    bool ok = activations_open(context, folder, rows, place, &kept);
    if (!is_reachable(&kept, self->step, self->rows_done) || self->step > place->step ||
        (self->step == place->step && self->rows_done > place->rows_done))
        *self = (activation_checksums){0};
    for (; ok && self->step < place->step; self->step++, self->rows_done = 0)
        ok = add_rows(&kept, self->step, self->rows_done, kept.rows, &self->sums[self->step]);
    ok = ok && add_rows(&kept, self->step, self->rows_done, place->rows_done, &self->sums[self->step]);
    self->rows_done = place->rows_done;
    file_unmap(&kept.file);
    return ok;
}

bool activations_check(snug_context *context, const char *folder, int64_t rows, const replay_place *place,
                       const activation_checksums *stored, bool *are_whole) {
    activations kept;
    bool ok = activations_open(context, folder, rows, place, &kept);
    *are_whole = ok && place->stage_count > 0 && is_reachable(&kept, place->step, place->rows_done);
    for (int step = 0; ok && *are_whole && step <= place->step; step++) {
        bool is_overwritten = step >= kept.last_stage && step < place->step - 1;
        if (is_overwritten)
            continue;
        uint64_t sum = 0;
        ok = add_rows(&kept, step, 0, step < place->step ? kept.rows : place->rows_done, &sum);
        *are_whole = sum == stored->sums[step];
    }
    file_unmap(&kept.file);
    return ok;
}
