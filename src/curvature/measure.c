/* The calibration passes: an observer of replay that sums each site's curvature and stores it. Each rank runs every
 * Nth row, and a site's sums are added up at its owner. */
#include "base/random.h"
#include "curvature/checkpoint.h"
#include "curvature/provider.h"
#include "curvature/sharing.h"
#include "kernel/dense.h"
#include "os/host.h"

#include <math.h>
#include <unistd.h>

enum {
    LIBRARY_BYTES = 32 << 20, /* oneDNN's code and buffers, which are touched later */
    CHECKPOINT_SECONDS = 45,
    WORK_PER_CHECKPOINT = 20, /* the time between two, over the time that one takes */
};
/* Until a checkpoint has been timed. */
static const double DISK_BYTES_PER_SECOND = 1e9;

typedef struct {
    pool memory;
    const curvature_provider *provider;
    int64_t tokens, longest;
    model_head head;
    uint64_t head_allowance;
    bool *wanted;            /* by site */
    int *owners;             /* by site */
    site_sums *sums;         /* by site */
    int open_sites;          /* begun and not ended */
    int *ended, ended_count; /* sites whose sums are whole, and wait to be stored */
    seed_room *rooms;        /* by lane */

    curvature_checkpoint kept;
    double saved_at, seconds_to_save;
    observer watch;
    replay_keeper keeper;
    replay_job job;
    curvature_needs needs;
} collector;

/* A site is wanted if an owner lacks it. */
static bool find_missing_sites(collector *self, const model_curvature *curvature, const replay *run) {
    snug_context *context = self->memory.context;
    int count = replay_site_count(run);
    const int *owners = group_owners(&self->memory, curvature);
    int32_t *lacking = POOL_ARRAY(&self->memory, int32_t, count);
    for (size_t i = 0; owners && lacking && i < curvature->group_count; i++) {
        int sites[] = {curvature->groups[i].site, curvature->groups[i].lookup_site};
        for (int k = 0; k < 2 && sites[k] >= 0; k++) {
            const char *path = curvature_file_path(&self->memory, curvature->folder, sites[k]);
            self->owners[sites[k]] = owners[i];
            lacking[sites[k]] = team_takes(context, owners[i]) && !(path && file_exists(path));
        }
    }
    if (self->memory.failed || !lacking ||
        !team_sum(context, TEAM_INT32, lacking, count * sizeof *lacking, TEAM_EVERYONE))
        return false;
    int64_t bytes = 0;
    for (int i = 0; i < count; i++) {
        const tap_site *site = replay_site(run, i);
        site_moments shape = site_moments_shape(site, self->head.weight.shape[0]);
        self->wanted[i] = lacking[i] > 0;
        bytes += self->wanted[i] ? (int64_t)curvature_file_bytes(&shape, site->matrices) : 0;
    }
    self->needs.curvature_bytes = team_even_share(context, bytes * self->provider->work.sharers);
    return true;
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
    snug_context *context = self->memory.context;
    self->open_sites += self->wanted[site->index];
    return !self->wanted[site->index] ||
           (site_sums_start(context, site, self->head.weight.shape[0], &self->sums[site->index]) &&
            curvature_checkpoint_restore(context, &self->kept, site->index));
}

/* Random signs stand in for the gradients. Every token then has one weight, and G's diagonal is even. */
static bool observe_cut_off(collector *self, tap seen) {
    pool memory = {.context = self->memory.context};
    uint64_t state = random_stream(team_place_among_all(self->memory.context, seen.row), seen.matrix);
    for (int i = 0; i < seen.site->weight_count; i++) {
        int64_t count = seen.count * seen.site->weights[i]->shape[seen.site->use == USE_LOOKUP ? 0 : 1];
        float *signs = POOL_ARRAY(&memory, float, count);
        for (int64_t k = 0; signs && k < count; k++)
            signs[k] = random_next(&state) & 1 ? 1 : -1;
        seen.gradients[i] = signs;
    }
    bool ok = !memory.failed && site_sums_add(&self->sums[seen.site->index], &seen, NULL);
    pool_free(&memory);
    return ok;
}

static bool observe(void *user, const tap *seen) {
    collector *self = user;
    if (!self->wanted[seen->site->index])
        return true;
    return seen->site->is_cut_off ? observe_cut_off(self, *seen)
                                  : site_sums_add(&self->sums[seen->site->index], seen, &self->rooms[seen->lane]);
}

static bool store_site(collector *self, int index) {
    site_sums *sums = &self->sums[index];
    const char *path = curvature_file_path(&sums->memory, self->provider->work.path, index);
    return path && (file_exists(path) ||
                    (site_sums_finish(sums, self->tokens) &&
                     curvature_file_write(self->memory.context, path, &sums->moments, sums->site->matrices)));
}

static bool store_shared_sites(void *user) {
    collector *self = user;
    for (const int *site = self->ended; site < self->ended + self->ended_count; site++)
        if (self->owners[*site] == TEAM_EVERYONE && !store_site(self, *site))
            return false;
    return true;
}

/* Ranks take turns at the sites that all own, since they may share the folder. The last meeting keeps any from saving a
 * checkpoint that lacks the sums of a site which is not yet stored. */
static bool store_ended_sites(collector *self) {
    snug_context *context = self->memory.context;
    bool ok = team_take_turns(context, store_shared_sites, self);
    for (const int *site = self->ended; ok && site < self->ended + self->ended_count; site++) {
        ok = !team_takes(context, self->owners[*site]) || store_site(self, *site);
        pool_free(&self->sums[*site].memory);
        self->wanted[*site] = false;
    }
    self->ended_count = 0;
    return ok && team_meet(context);
}

/* All ranks end the sites in one order, though their stages may differ. They store side by side, whenever a stage of
 * any ends. */
static bool end_site(void *user, const tap_site *site) {
    collector *self = user;
    snug_context *context = self->memory.context;
    if (!self->wanted[site->index])
        return true;
    self->ended[self->ended_count++] = site->index;
    uint64_t stores_now = --self->open_sites == 0;
    return site_sums_join(&self->sums[site->index], self->owners[site->index]) && team_most(context, &stores_now) &&
           (!stores_now || store_ended_sites(self));
}

static bool seed(void *user, size_t row, int lane, const float *hidden, float *gradient) {
    collector *self = user;
    return seed_gradients(self->memory.context, &self->head, hidden, self->job.rows[row].length,
                          random_stream(0, team_place_among_all(self->memory.context, row)), &self->rooms[lane],
                          gradient);
}

static void forget(void *user) {
    collector *self = user;
    curvature_checkpoint_close(&self->kept);
    unlink(self->kept.path);
}

static bool is_due(void *user) {
    const collector *self = user;
    double asked = self->provider->settings.checkpoint_seconds;
    return host_seconds() - self->saved_at >=
           (asked > 0 ? asked : fmax(CHECKPOINT_SECONDS, WORK_PER_CHECKPOINT * self->seconds_to_save));
}

static bool save(void *user, const replay_place *place) {
    collector *self = user;
    double started = host_seconds();
    bool ok = curvature_checkpoint_save(self->memory.context, &self->kept, place);
    self->saved_at = host_seconds();
    /* Between stages there are no sums to write. */
    if (place->rows_done > 0)
        self->seconds_to_save = self->saved_at - started;
    return ok;
}

/* Tables are read from the file throughout, and any other weight while it is being decoded. */
static uint64_t mapped_bytes(const model_file *model, const replay *run) {
    uint64_t tables = 0, largest = 0;
    for (const model_tensor *tensor = model->tensors; tensor < model->tensors + model->tensor_count; tensor++) {
        if (replay_tensor_uses(run, tensor) & (USE_LOOKUP | USE_HEAD))
            tables += tensor->bytes;
        else
            largest = MAX(largest, tensor->bytes);
    }
    return tables + largest;
}

/* A tile of logits, a stretch of a head that is not expanded, and a few copies of the widest tap. */
static uint64_t lane_bytes(const collector *self, const replay *run) {
    const model_tensor *head = &self->head.weight;
    int64_t widest = 0;
    for (int i = 0; i < replay_site_count(run); i++)
        widest = MAX(widest, replay_site(run, i)->weights[0]->shape[0]);
    int64_t floats = MIN(self->longest, 256) * head->shape[1] + 4 * self->longest * widest +
                     (self->head_allowance ? 0 : MIN(4096, head->shape[1]) * head->shape[0]);
    return floats * sizeof(float) + HOST_HEAP_SLACK;
}

/* The head is expanded if that takes no more than a quarter of what is left. */
static bool plan_memory(collector *self, const model_file *model, replay *run) {
    snug_context *context = self->memory.context;
    const model_tensor *head = &self->head.weight;
    /* Builds the graph, so that its masks count as held. */
    if (!replay_forecast(run, &(replay_job){self->job.rows, self->job.count, .memory = INT64_MAX}, &(replay_needs){0}))
        return false;
    uint64_t fixed = LIBRARY_BYTES + mapped_bytes(model, run), left = host_memory_left(context);
    uint64_t expanded = head->shape[0] * head->shape[1] * (dense_has_bf16(context) ? sizeof(uint16_t) : sizeof(float));
    /* Ranks with the same memory cut the same stages, and so need not wait for each other. */
    uint64_t lacking = UINT64_MAX - left;
    if (!team_most(context, &lacking))
        return false;
    left = UINT64_MAX - lacking;
    if (left <= fixed)
        return host_refuse_memory(context, host_resident_memory() + fixed);
    left -= fixed;
    self->head_allowance = expanded <= left / 4 ? expanded : 0;
    self->job.memory = left - self->head_allowance;
    self->job.lane_bytes = lane_bytes(self, run);
    replay_needs needs;
    if (!replay_forecast(run, &self->job, &needs))
        return false;
    self->needs.memory = fixed + self->head_allowance + needs.memory;
    self->needs.spilled_bytes = needs.spilled_bytes * self->provider->work.sharers;
    self->needs.checkpoint_bytes = 2 * needs.observer_bytes * self->provider->work.sharers;
    self->needs.repeated = needs.repeated;
    self->seconds_to_save = (double)needs.observer_bytes / DISK_BYTES_PER_SECOND;
    return true;
}

/* Call collector_free whatever the outcome. */
static bool collector_plan(const curvature_provider *provider, collector *self) {
    const model_curvature *curvature = &provider->curvature;
    replay *run = provider->run;
    snug_context *context = curvature->memory.context;
    int sites = replay_site_count(run);
    *self = (collector){{.context = context}, provider, .head = replay_head(run)};
    self->head.approximate = true;
    self->wanted = POOL_ARRAY(&self->memory, bool, sites);
    self->owners = POOL_ARRAY(&self->memory, int, sites);
    self->ended = POOL_ARRAY(&self->memory, int, sites);
    self->sums = POOL_ARRAY(&self->memory, site_sums, sites);
    self->rooms = POOL_ARRAY(&self->memory, seed_room, context->threads);
    self->kept = (curvature_checkpoint){pool_format(&self->memory, "%s/checkpoint", provider->work.own), sites,
                                        self->wanted, self->sums, .rows = (int64_t)provider->own_count};
    self->watch = (observer){site_bytes, begin_site, observe, end_site, self};
    self->keeper =
        (replay_keeper){pool_format(&self->memory, "%s/activations", provider->work.own), {0}, forget, is_due, save};
    for (size_t row = 0; row < provider->row_count; row++)
        self->tokens += provider->rows[row].length;
    self->longest = longest_of_rows(provider->rows, provider->row_count);
    self->job = (replay_job){provider->own_rows,  provider->own_count,    .watch = &self->watch,  .seed = seed,
                             .approximate = true, .phase = "calibrating", .keeper = &self->keeper};
    if (self->memory.failed || !find_missing_sites(self, curvature, run))
        return false;
    return !self->needs.curvature_bytes || (curvature_checkpoint_open(context, &self->kept, &self->keeper.from) &&
                                            plan_memory(self, curvature->model, run));
}

static void collector_free(collector *self) {
    curvature_checkpoint_close(&self->kept);
    for (int i = 0; self->sums && i < self->kept.site_count; i++)
        pool_free(&self->sums[i].memory);
    pool_free(&self->memory);
}

bool curvature_forecast(curvature_provider *provider) {
    collector self;
    bool ok = collector_plan(provider, &self);
    provider->needs = self.needs;
    provider->needs.has_checkpoint = self.kept.saved.bytes;
    collector_free(&self);
    return ok;
}

static bool collect(collector *self, replay *run) {
    bool ok = head_expand(&self->head, &self->memory, self->head_allowance);
    for (int lane = 0; ok && lane < self->memory.context->threads; lane++)
        ok = seed_room_make(&self->memory, &self->head, self->longest, &self->rooms[lane]);
    self->saved_at = host_seconds();
    return ok && replay_run(run, &self->job);
}

/* A process alone keeps them beside the curvature, where ranks that finish its work must clear them too. */
static void remove_checkpoints(collector *self, const char *folder) {
    const char *checkpoint = pool_format(&self->memory, "%s/checkpoint", folder);
    const char *activations = pool_format(&self->memory, "%s/activations", folder);
    if (!checkpoint || !activations)
        return;
    unlink(checkpoint);
    output_abandon(self->memory.context, checkpoint);
    output_abandon(self->memory.context, activations);
}

bool curvature_measure(const curvature_provider *provider) {
    collector self;
    bool ok = collector_plan(provider, &self) && (!self.needs.curvature_bytes || collect(&self, provider->run));
    if (ok) {
        remove_checkpoints(&self, provider->work.own);
        remove_checkpoints(&self, provider->work.path);
    }
    collector_free(&self);
    return ok;
}
