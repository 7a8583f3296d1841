/* Sensitivity by experiment, for the tensors that an op without a reverse rule cuts off from the gradients. */
#include "allocate/plan.h"
#include "allocate/prober.h"
#include "curvature/sharing.h"

#include <math.h>

typedef enum { NOT_PROBED, RECALLED, TO_MEASURE } probe_state;

typedef struct {
    const matrix_rounder *rounder;
    replay *run;
    const panel *rows;
    probe_state *states;         /* by tensor ... */
    double *recalled, *measured; /* ... as are these KLDs */
    prober probe;                /* opened for the first tensor that needs it */
} probing;

static bool measure(probing *self, const model_tensor *tensor, double *kld) {
    pool memory = {.context = self->rounder->context};
    const model_tensor *rounded = matrix_retyped(&memory, tensor, SENSITIVITY_TYPE);
    bool ok = rounded && (self->probe.run || prober_open(memory.context, self->run, self->rows, true, &self->probe)) &&
              matrix_round_tensor(self->rounder, tensor, NULL, rounded);
    replay_substitute(self->run, tensor, rounded);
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

static void recall_group(probing *self, const plan *choices, const curvature_group *group) {
    for (int k = 0; group->is_cut_off && k < group->weight_count; k++) {
        size_t index = group->weights[k] - choices->model->tensors;
        double sensitivity = choices->menus[index].sensitivity, *kld = &self->recalled[index];
        if (sensitivity > 0 && isfinite(sensitivity))
            self->states[index] = journal_recall(self->rounder->journal, probe_key(group->weights[k]), kld, sizeof *kld)
                                      ? RECALLED
                                      : TO_MEASURE;
    }
}

static bool measure_group(pool *scratch, const model_curvature *curvature, const curvature_group *group, void *user) {
    probing *self = user;
    double share = (double)(group - curvature->groups + 1) / (double)curvature->group_count;
    bool ok = true;
    for (int k = 0; ok && k < group->weight_count; k++) {
        const model_tensor *tensor = group->weights[k];
        size_t index = tensor - curvature->model->tensors;
        ok = self->states[index] != TO_MEASURE ||
             (measure(self, tensor, &self->measured[index]) &&
              journal_add(self->rounder->journal, probe_key(tensor), &self->measured[index], sizeof(double)) &&
              context_progress(scratch->context, "probing tensors", share));
    }
    return ok;
}

bool plan_probe(const matrix_rounder *rounder, replay *run, const panel *rows, plan *choices) {
    pool memory = {.context = rounder->context};
    size_t count = choices->model->tensor_count;
    probing self = {rounder, run, rows, .states = POOL_ARRAY(&memory, probe_state, count)};
    self.recalled = POOL_ARRAY(&memory, double, count);
    self.measured = POOL_ARRAY(&memory, double, count);
    for (size_t i = 0; !memory.failed && i < rounder->curvature->group_count; i++)
        recall_group(&self, choices, &rounder->curvature->groups[i]);
    /* The leader's journal is the one that counts. */
    bool ok =
        !memory.failed && team_tell(memory.context, self.states, count * sizeof *self.states) &&
        groups_share_out(rounder->curvature, measure_group, &self, TEAM_DOUBLE, self.measured, count * sizeof(double));
    for (size_t i = 0; ok && i < count; i++)
        if (self.states[i] != NOT_PROBED)
            scale_costs(&choices->menus[i], self.states[i] == RECALLED ? self.recalled[i] : self.measured[i]);
    prober_close(&self.probe);
    pool_free(&memory);
    return ok;
}
