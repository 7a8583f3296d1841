/* The calibration passes: an observer of replay that sums each site's curvature and stores it. */
#include "base/random.h"
#include "quantize/curvature_sums.h"

typedef struct {
    snug_context *context;
    const char *folder;
    const token_row *rows;
    int64_t tokens;
    model_head head;
    bool *wanted;     /* by site */
    site_sums *sums;  /* by site */
    seed_room *rooms; /* by lane */
} collector;

/* Marks them in `wanted`, if that is given. */
static uint64_t find_missing_sites(const curvature *source, const replay *run, bool *wanted) {
    pool memory = {.context = source->memory.context};
    uint64_t bytes = 0;
    for (size_t i = 0; i < source->group_count; i++) {
        int sites[] = {source->groups[i].site, source->groups[i].lookup_site};
        for (int k = 0; k < 2 && sites[k] >= 0; k++) {
            const char *path = curvature_file_path(&memory, source->folder, sites[k]);
            if (path && file_exists(path))
                continue;
            const tap_site *site = replay_site(run, sites[k]);
            site_moments shape = site_moments_shape(site, replay_head(run).weight.shape[0]);
            bytes += curvature_file_bytes(&shape, site->matrices);
            if (wanted)
                wanted[sites[k]] = true;
        }
    }
    pool_free(&memory);
    return bytes;
}

uint64_t curvature_missing_bytes(const curvature *source, const replay *run) {
    return find_missing_sites(source, run, NULL);
}

/* A tenth goes to the head's weights, and a tenth to the seeds. */
uint64_t curvature_replay_memory(const snug_context *context) {
    return context->memory / 10 * 8;
}

static uint64_t site_bytes(void *user, const tap_site *site) {
    const collector *self = user;
    site_moments shape = site_moments_shape(site, self->head.weight.shape[0]);
    uint64_t floats = moment_floats(&shape.input) + moment_floats(&shape.noise);
    for (int i = 0; i < site->weight_count; i++)
        floats += moment_floats(&shape.outputs[i]);
    return self->wanted[site->index] ? floats * (site->matrices + (site->matrices > 1)) * sizeof(float) : 0;
}

static bool begin_site(void *user, const tap_site *site) {
    collector *self = user;
    return !self->wanted[site->index] ||
           site_sums_start(self->context, site, self->head.weight.shape[0], &self->sums[site->index]);
}

static bool observe(void *user, const tap *seen) {
    collector *self = user;
    return !self->wanted[seen->site->index] ||
           site_sums_add(&self->sums[seen->site->index], seen, &self->rooms[seen->lane]);
}

static bool end_site(void *user, const tap_site *site) {
    collector *self = user;
    site_sums *sums = &self->sums[site->index];
    if (!self->wanted[site->index])
        return true;
    const char *path = curvature_file_path(&sums->memory, self->folder, site->index);
    bool ok = path && site_sums_finish(sums, self->tokens) &&
              curvature_file_write(self->context, path, &sums->moments, site->matrices);
    pool_free(&sums->memory);
    return ok;
}

static bool seed(void *user, size_t row, int lane, const float *hidden, float *gradient) {
    collector *self = user;
    return seed_gradients(self->context, &self->head, hidden, self->rows[row].length, random_stream(0, row),
                          &self->rooms[lane], gradient);
}

static bool collect(pool *memory, collector *self, replay *run, size_t count) {
    snug_context *context = self->context;
    int64_t longest = 0;
    for (size_t row = 0; row < count; row++) {
        longest = MAX(longest, self->rows[row].length);
        self->tokens += self->rows[row].length;
    }
    self->head.approximate = true;
    bool ok = head_expand(&self->head, memory, context->memory / 10);
    for (int lane = 0; ok && lane < context->threads; lane++)
        ok = seed_room_make(memory, &self->head, longest, &self->rooms[lane]);
    observer watch = {site_bytes, begin_site, observe, end_site, self};
    return ok && replay_run(run, &(replay_job){self->rows, count, .watch = &watch, .seed = seed, .approximate = true,
                                               .phase = "calibrating"});
}

bool curvature_measure(const curvature *source, replay *run, const token_row *rows, size_t count) {
    snug_context *context = source->memory.context;
    pool memory = {.context = context};
    int sites = replay_site_count(run);
    collector self = {context,
                      source->folder,
                      rows,
                      0,
                      replay_head(run),
                      POOL_ARRAY(&memory, bool, sites),
                      POOL_ARRAY(&memory, site_sums, sites),
                      POOL_ARRAY(&memory, seed_room, context->threads)};
    bool ok = !memory.failed && (!find_missing_sites(source, run, self.wanted) || collect(&memory, &self, run, count));
    for (int i = 0; self.sums && i < sites; i++)
        pool_free(&self.sums[i].memory);
    pool_free(&memory);
    return ok;
}
