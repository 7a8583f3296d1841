/* Sensitivity by experiment, for the tensors that an op without a reverse rule cuts off from the gradients. */
#include "allocate/plan.h"
#include "allocate/prober.h"
#include "base/team.h"
#include "curvature/ownership.h"

#include <math.h>

typedef struct {
    pool memory;
    const curvature *source;
    replay *run;
    const panel *rows;
    prober probe; /* opened for the first tensor that needs it */
} probing;

static bool measure(probing *self, const model_tensor *tensor, double *kld) {
    pool memory = {.context = self->memory.context};
    model_tensor rounded = *tensor;
    rounded.type = tensor_type_of(SENSITIVITY_TYPE);
    rounded.bytes = model_tensor_bytes_as(tensor, &rounded.type);
    void *bytes = pool_alloc(&memory, rounded.bytes, 1);
    rounded.data = bytes;
    bool ok = bytes && (self->probe.run || prober_open(memory.context, self->run, self->rows, true, &self->probe)) &&
              plan_round_tensor(memory.context, self->source, tensor, NULL, SENSITIVITY_TYPE, bytes);
    replay_substitute(self->run, tensor, &rounded);
    ok = ok && prober_measure(&self->probe, tensor->name, model_tensor_role(tensor->name).layer, kld);
    replay_substitute(self->run, tensor, NULL);
    pool_free(&memory);
    return ok;
}

static journal_key probe_key(const model_tensor *tensor) {
    return journal_key_of("probe %s", tensor->name);
}

static void scale_costs(tensor_menu *menu, double kld) {
    /* The floor keeps an impossible type's cost infinite. */
    kld = MAX(kld, 1e-12);
    for (int i = 0; i < menu->count; i++)
        menu->costs[i] *= kld / menu->sensitivity;
    menu->sensitivity = kld;
    menu->is_probed = true;
}

typedef enum { NOT_PROBED, RECALLED, TO_MEASURE } probe_state;

/* Both arrays are by tensor. */
static void recall_probes(const plan *choices, const curvature *source, probe_state *states, double *klds) {
    for (const curvature_group *group = source->groups; group < source->groups + source->group_count; group++) {
        for (int k = 0; group->is_cut_off && k < group->weight_count; k++) {
            size_t index = group->weights[k] - choices->model->tensors;
            double sensitivity = choices->menus[index].sensitivity;
            if (sensitivity > 0 && isfinite(sensitivity))
                states[index] =
                    journal_recall(source->finished, probe_key(group->weights[k]), &klds[index], sizeof *klds)
                        ? RECALLED
                        : TO_MEASURE;
        }
    }
}

/* Each rank takes the tensors whose curvature it has. */
static bool measure_own(probing *self, const probe_state *states, double *klds) {
    snug_context *context = self->memory.context;
    const curvature *source = self->source;
    const int *owners = group_owners(&self->memory, source);
    bool ok = owners;
    for (size_t i = 0; ok && i < source->group_count; i++) {
        for (int k = 0; ok && is_ours(context, owners[i]) && k < source->groups[i].weight_count; k++) {
            const model_tensor *tensor = source->groups[i].weights[k];
            size_t index = tensor - source->model->tensors;
            ok = states[index] != TO_MEASURE ||
                 (measure(self, tensor, &klds[index]) &&
                  journal_add(source->finished, probe_key(tensor), &klds[index], sizeof *klds) &&
                  context_progress(context, "probing tensors", (double)(i + 1) / (double)source->group_count));
        }
    }
    return ok;
}

bool plan_probe(snug_context *context, plan *choices, const curvature *source, replay *run, const panel *rows) {
    probing self = {{.context = context}, source, run, .rows = rows};
    size_t count = choices->model->tensor_count;
    probe_state *states = POOL_ARRAY(&self.memory, probe_state, count);
    double *klds = POOL_ARRAY(&self.memory, double, count);
    if (states && klds && team_leads(context))
        recall_probes(choices, source, states, klds);
    bool ok = states && klds && team_tell(context, states, count * sizeof *states) &&
              measure_own(&self, states, klds) && team_sum(context, TEAM_DOUBLE, klds, count * sizeof *klds, 0);
    for (size_t i = 0; ok && team_leads(context) && i < count; i++)
        if (states[i] != NOT_PROBED)
            scale_costs(&choices->menus[i], klds[i]);
    prober_close(&self.probe);
    pool_free(&self.memory);
    return ok;
}
