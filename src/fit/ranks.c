#include "fit/ranks.h"

#include "base/team.h"
#include "base/team_files.h"
#include "measure/same_job.h"

typedef enum { ORDER_TO_END, ORDER_TO_ROUND, ORDER_TO_CORRECT, ORDER_TO_SCORE } order;

bool fit_join_ranks(pool *memory, const curvature_provider *provider, fit_inputs *inputs, plan *choices,
                    json_t *result) {
    snug_context *context = inputs->context;
    activation_mode *activations = &inputs->target.activations;
    size_t count = inputs->model.tensor_count;
    void *menus = choices->menus;
    bool ok =
        ranks_require_same_job(context, result, &inputs->held_out) &&
        team_require_same(context, "calibration text", provider->text.hash.hex) &&
        team_require_same(context, "--activations", inputs->options->activations ? inputs->options->activations : "") &&
        team_tell(context, activations, sizeof *activations) &&
        result_set(context, result, "settings.activations", json_string(activation_mode_name(*activations))) &&
        team_tell_array(memory, &menus, &count, sizeof *choices->menus);
    choices->model = &inputs->model;
    choices->menus = menus;
    return ok;
}

/* The other ranks have heard it already. */
static bool give_order(const fit_crew *self, order given) {
    return !team_leads(self->inputs->context) || team_tell(self->inputs->context, &given, sizeof given);
}

bool crew_round_ahead(const fit_crew *self, const rounding_order *orders, size_t count) {
    pool memory = {.context = self->inputs->context};
    void *told = (void *)orders;
    bool ok = give_order(self, ORDER_TO_ROUND) && team_tell_array(&memory, &told, &count, sizeof *orders) &&
              round_tensors(self->rounder, told, count);
    pool_free(&memory);
    return ok;
}

/* The other ranks' menus become the leader's. */
static bool correct(const fit_crew *self, const plan *choices) {
    journal *kept = team_leads(self->inputs->context) ? self->rounder->journal : NULL;
    return give_order(self, ORDER_TO_CORRECT) &&
           team_tell(self->inputs->context, choices->menus, choices->model->tensor_count * sizeof *choices->menus) &&
           corrector_round(self->corrector, choices, kept, self->provider->work.path);
}

bool crew_round(const fit_crew *self, const plan *choices, rounded_tensors *out) {
    pool memory = {.context = self->inputs->context};
    rounding_order *orders = POOL_ARRAY(&memory, rounding_order, choices->model->tensor_count);
    if (orders) {
        rounding_orders(choices, orders);
        rounding_orders_place((rounded_tensors){choices, self->rounder->journal}, orders);
    }
    bool ok = orders && crew_round_ahead(self, orders, choices->model->tensor_count) &&
              (!self->corrector->streams || correct(self, choices));
    *out = (rounded_tensors){choices, self->rounder->journal};
    pool_free(&memory);
    return ok;
}

bool crew_score(const fit_crew *self, pool *memory, output_file *file, score_request request, scores *out) {
    pool own = {.context = memory->context};
    output_file copy = {0};
    void *selection = (void *)request.selection;
    bool ok = give_order(self, ORDER_TO_SCORE) && team_tell_array(&own, &selection, &request.selected, sizeof(size_t));
    request.selection = request.selected ? selection : NULL;
    request.is_split = true;
    const char *path = ok ? team_share_file(&own, file, self->provider->work.path, &copy) : NULL;
    ok = path && scorer_score(self->scorer, memory, path, &request, out);
    output_close(&copy);
    pool_free(&own);
    return ok;
}

bool crew_dismiss(const fit_crew *self) {
    return give_order(self, ORDER_TO_END);
}

bool crew_follow(const fit_crew *self, plan *choices) {
    for (order heard = ORDER_TO_END; team_tell(self->inputs->context, &heard, sizeof heard);) {
        if (heard == ORDER_TO_END)
            return true;
        pool memory = {.context = self->inputs->context};
        score_request request = held_out_request(self->inputs, "scoring held-out text");
        bool ok = heard == ORDER_TO_ROUND     ? crew_round_ahead(self, NULL, 0)
                  : heard == ORDER_TO_CORRECT ? correct(self, choices)
                                              : crew_score(self, &memory, NULL, request, &(scores){0});
        pool_free(&memory);
        if (!ok)
            break;
    }
    return false;
}
