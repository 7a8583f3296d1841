#include "fit/blame.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Sound files cost 0.5 to 1.1 times their prediction on calibration rows. */
static const double TOLERATED_FACTOR = 2, TOLERATED_KLD = 1e-3;
/* Of the whole excess: a half that holds less is not searched. */
static const double LEAST_SHARE = 0.15;
/* What a NaN counts as. */
static const double GREATEST_KLD = 20;

static int by_kind_then_place(const void *a, const void *b, void *model) {
    size_t i = *(const size_t *)a, j = *(const size_t *)b;
    const model_tensor *tensors = ((const model_file *)model)->tensors;
    int kinds = strcmp(model_tensor_role(tensors[i].name).kind, model_tensor_role(tensors[j].name).kind);
    return kinds ? kinds : (i > j) - (i < j);
}

bool blame_measure(const blame *self, const model_file *written, suspects *set) {
    snug_context *context = self->probe->memory.context;
    const model_tensor *tensors = self->choices->model->tensors;
    const size_t *members = self->order + set->first;
    set->predicted = 0;
    for (size_t i = 0; i < set->count; i++) {
        set->predicted += plan_price_of(self->choices, members[i], self->choices->menus[members[i]].chosen);
        replay_substitute_mapped(self->probe->run, &tensors[members[i]], &written->tensors[members[i]]);
    }
    bool ok = prober_measure(self->probe, "the written file", 0, &set->measured);
    for (size_t i = 0; i < set->count; i++)
        replay_substitute(self->probe->run, &tensors[members[i]], NULL);
    file_release_pages(written->parts[0].bytes, written->parts[0].size);
    if (ok || context_error_kind(context) != ERROR_NOT_FINITE)
        return ok;
    context_forget_error(context);
    set->measured = INFINITY;
    return true;
}

bool blame_start(pool *memory, prober *probe, const plan *choices, const model_file *written, blame *out) {
    const model_file *model = choices->model;
    *out = (blame){probe, choices, .order = POOL_ARRAY(memory, size_t, model->tensor_count)};
    if (!out->order)
        return false;
    for (size_t i = 0; i < model->tensor_count; i++)
        if (plan_type(choices, i) != model->tensors[i].type.id)
            out->order[out->all.count++] = i;
    qsort_r(out->order, out->all.count, sizeof *out->order, by_kind_then_place, (void *)model);
    return blame_measure(out, written, &out->all);
}

bool suspects_exceed_prediction(suspects set) {
    return set.measured > TOLERATED_FACTOR * set.predicted + TOLERATED_KLD;
}

double suspects_excess(suspects set) {
    return set.measured > TOLERATED_FACTOR * set.predicted ? fmin(set.measured, GREATEST_KLD) - set.predicted : 0;
}

static bool is_worth_a_search(const blame *self, suspects set) {
    return suspects_exceed_prediction(set) &&
           set.measured - set.predicted >= LEAST_SHARE * (self->all.measured - self->all.predicted);
}

/* A set is to blame as a whole if neither half is. */
static bool search(blame *self, const model_file *written, suspects set) {
    suspects halves[] = {{.first = set.first, .count = set.count / 2},
                         {.first = set.first + set.count / 2, .count = set.count - set.count / 2}};
    size_t earlier = self->found_count;
    for (size_t i = 0; set.count > 1 && i < COUNT_OF(halves) && self->found_count < BLAME_MOST_FOUND; i++)
        if (!blame_measure(self, written, &halves[i]) ||
            (is_worth_a_search(self, halves[i]) && !search(self, written, halves[i])))
            return false;
    if (self->found_count == earlier && earlier < BLAME_MOST_FOUND)
        self->found[self->found_count++] = set;
    return true;
}

bool blame_find(blame *self, const model_file *written) {
    return search(self, written, self->all);
}
