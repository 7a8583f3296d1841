/* A pass forwards that makes H again, a block at a time, from the scales that calibration stored. Replay gives the same
 * inputs in any mode and with any memory, so the bits are those of the first time. */
#include "curvature/input.h"
#include "curvature/provider.h"
#include "curvature/sharing.h"
#include "os/host.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

typedef struct {
    pool memory;
    input_sums input;
} remade_site;

typedef struct {
    pool memory;
    const model_curvature *curvature;
    const input_visitor *visitor;
    bool *wanted;       /* by site, as are ... */
    int *owners;        /* ... these ... */
    remade_site *sites; /* ... and these */
    int sites_left, open_sites;
    observer watch;
} remaker;

bool curvature_drop_inputs(const model_curvature *curvature) {
    pool memory = {.context = curvature->memory.context};
    const int *owners = curvature->is_lean ? group_owners(&memory, curvature) : NULL;
    bool ok = !memory.failed;
    for (size_t i = 0; ok && owners && i < curvature->group_count; i++) {
        const curvature_group *group = &curvature->groups[i];
        if (!group->may_be_remade || curvature->lacks_input[group->site])
            continue;
        curvature->lacks_input[group->site] = true;
        const char *path = curvature_input_path(&memory, curvature->folder, group->site);
        ok = path && (!team_takes(memory.context, owners[i]) || unlink(path) == 0 || errno == ENOENT ||
                      fail(memory.context, "cannot remove %s: %s", path, strerror(errno)));
    }
    pool_free(&memory);
    return ok;
}

static uint64_t site_bytes(void *user, const tap_site *site) {
    const remaker *self = user;
    input_sums shape = provider_input_shape(self->curvature->provider, site);
    return self->wanted[site->index] ? input_memory_bytes(&shape) : 0;
}

static uint64_t stored_bytes(void *user, const tap_site *site) {
    const remaker *self = user;
    input_sums shape = provider_input_shape(self->curvature->provider, site);
    return self->wanted[site->index] ? input_file_bytes(&shape) : 0;
}

static bool read_scales(const remaker *self, input_sums *input) {
    pool memory = {.context = self->memory.context};
    curvature_side stored;
    bool ok =
        curvature_file_read(&memory, self->curvature->folder, input->site->index, "scales", 0, input->slots, &stored);
    if (ok)
        memcpy(input->scales, stored.diagonal, input->slots * sizeof(float));
    pool_free(&memory);
    return ok;
}

static bool begin_site(void *user, const tap_site *site) {
    remaker *self = user;
    snug_context *context = self->memory.context;
    if (!self->wanted[site->index])
        return true;
    self->open_sites++;
    remade_site *own = &self->sites[site->index];
    *own = (remade_site){{.context = context}, provider_input_shape(self->curvature->provider, site)};
    int owner = self->owners[site->index];
    return input_start(&own->memory, &own->input) && (!team_takes(context, owner) || read_scales(self, &own->input)) &&
           team_pass(context, owner, TEAM_EVERYONE, own->input.scales, own->input.slots * sizeof(float));
}

static bool observe(void *user, const tap *seen) {
    remaker *self = user;
    int index = seen->site->index;
    return !self->wanted[index] || input_add(self->memory.context, &self->sites[index].input, seen, seen->inputs);
}

static tap_place place_of_site(void *user, const tap_site *site) {
    const remaker *self = user;
    return self->wanted[site->index] ? input_place(self->memory.context, &self->sites[site->index].input)
                                     : TAP_UNWANTED;
}

static bool store(const remaker *self, remade_site *own) {
    const tap_site *site = own->input.site;
    const char *folder = self->curvature->folder, *path = curvature_input_path(&own->memory, folder, site->index);
    const float *totals = curvature_totals(&own->memory, folder, site->index, site->matrices);
    return path && totals && input_store(&own->memory, &own->input, totals, path);
}

static bool end_site(void *user, const tap_site *site) {
    remaker *self = user;
    snug_context *context = self->memory.context;
    if (!self->wanted[site->index])
        return true;
    remade_site *own = &self->sites[site->index];
    int owner = self->owners[site->index];
    summed_part parts[INPUT_PARTS];
    input_list_parts(&own->input, parts);
    if (!parts_join(context, parts, INPUT_PARTS, owner) || (team_takes(context, owner) && !store(self, own)))
        return false;
    pool_free(&own->memory);
    self->curvature->lacks_input[site->index] = false;
    self->sites_left--;
    return --self->open_sites > 0 ||
           (self->visitor->visit(self->visitor->user) && curvature_drop_inputs(self->curvature));
}

static bool is_satisfied(void *user) {
    return ((const remaker *)user)->sites_left == 0;
}

/* Without `groups`, all that may be remade are wanted. Free `memory` whatever the outcome. */
static bool remaker_start(const model_curvature *curvature, const bool *groups, remaker *self, replay_job *job) {
    const curvature_provider *provider = curvature->provider;
    int count = replay_site_count(provider->run);
    *self = (remaker){{.context = curvature->memory.context}, .curvature = curvature};
    self->wanted = POOL_ARRAY(&self->memory, bool, count);
    self->owners = site_owners(&self->memory, curvature, count);
    self->sites = POOL_ARRAY(&self->memory, remade_site, count);
    self->watch = (observer){site_bytes, begin_site, observe, end_site, self, place_of_site};
    for (size_t i = 0; !self->memory.failed && i < curvature->group_count; i++) {
        const curvature_group *group = &curvature->groups[i];
        if (groups ? !groups[i] || curvature_is_at_hand(curvature, group) : !group->may_be_remade)
            continue;
        self->wanted[group->site] = true;
        self->sites_left++;
    }
    *job = provider_job(provider, &self->watch);
    job->makes_room = true;
    job->is_satisfied = is_satisfied;
    job->stored_bytes = stored_bytes;
    return !self->memory.failed;
}

bool curvature_remake_needs(const curvature_provider *provider, uint64_t memory, replay_needs *out) {
    remaker self;
    replay_job job;
    bool ok = remaker_start(&provider->curvature, NULL, &self, &job);
    job.memory = MAX(memory, 1);
    ok = ok && replay_foresee(provider->run, &job, out);
    pool_free(&self.memory);
    return ok;
}

bool curvature_remake(const model_curvature *curvature, const bool *groups, const input_visitor *visitor) {
    if (!curvature_drop_inputs(curvature))
        return false;
    if (!curvature->provider)
        return true;
    replay *run = curvature->provider->run;
    remaker self;
    replay_job job;
    bool ok = remaker_start(curvature, groups, &self, &job);
    if (ok && self.sites_left) {
        replay_unload(run);
        uint64_t left = host_memory_left(self.memory.context);
        self.visitor = visitor;
        job.memory = MAX(left - MIN(CURVATURE_LIBRARY_BYTES, left), 1);
        ok = replay_run(run, &job);
        replay_unload(run);
    }
    for (int i = 0; self.sites && i < replay_site_count(run); i++)
        pool_free(&self.sites[i].memory);
    pool_free(&self.memory);
    return ok;
}
