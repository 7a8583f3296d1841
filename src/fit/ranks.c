/* `fit` on several ranks. All calibrate and price. From then on the leader alone chooses types, searches and writes,
 * and calls on the others when there are tensors to round or rows to score. */
#include "base/team.h"
#include "base/team_files.h"
#include "fit/job.h"
#include "measure/same_job.h"

typedef enum { ORDER_TO_END, ORDER_TO_ROUND, ORDER_TO_CORRECT, ORDER_TO_SCORE } order;

bool fit_join_ranks(fit_job *job) {
    snug_context *context = job->context;
    size_t count = job->model.tensor_count;
    void *menus = job->choices.menus;
    bool ok =
        ranks_require_same_job(context, job->result, &job->held_out) &&
        team_require_same(context, "calibration text", job->measuring.text.hash.hex) &&
        team_require_same(context, "--activations", job->options->activations ? job->options->activations : "") &&
        team_tell(context, &job->activations, sizeof job->activations) &&
        result_set(context, job->result, "settings.activations", json_string(activation_mode_name(job->activations))) &&
        team_tell_array(&job->memory, &menus, &count, sizeof *job->choices.menus);
    job->choices.model = &job->model;
    job->choices.menus = menus;
    return ok;
}

/* The other ranks have heard it already. */
static bool give_order(fit_job *job, order given) {
    return !team_leads(job->context) || team_tell(job->context, &given, sizeof given);
}

bool fit_round(fit_job *job, const type_set *types) {
    pool memory = {.context = job->context};
    size_t count = job->model.tensor_count;
    void *told = (void *)types;
    bool ok = give_order(job, ORDER_TO_ROUND) && team_tell_array(&memory, &told, &count, sizeof *types) &&
              plan_round(job->context, job->source, told);
    pool_free(&memory);
    return ok;
}

bool fit_correct(fit_job *job) {
    return !job->correcting.streams ||
           (give_order(job, ORDER_TO_CORRECT) &&
            team_tell(job->context, job->choices.menus, job->model.tensor_count * sizeof *job->choices.menus) &&
            plan_correct(&job->correcting, &job->choices, job->measuring.work.path));
}

bool fit_score(fit_job *job, pool *memory, output_file *file, score_request request, scores *out) {
    pool own = {.context = job->context};
    output_file copy = {0};
    void *selection = (void *)request.selection;
    bool ok = give_order(job, ORDER_TO_SCORE) && team_tell_array(&own, &selection, &request.selected, sizeof(size_t));
    request.selection = request.selected ? selection : NULL;
    request.is_split = true;
    const char *folder = job->options->imatrix ? job->work.path : job->measuring.work.path;
    const char *path = ok ? team_share_file(&own, file, folder, &copy) : NULL;
    ok = path && fit_score_own_rows(job, memory, path, &request, out);
    output_close(&copy);
    pool_free(&own);
    return ok;
}

bool fit_dismiss_ranks(fit_job *job) {
    return give_order(job, ORDER_TO_END);
}

bool fit_follow(fit_job *job) {
    for (order heard = ORDER_TO_END; team_tell(job->context, &heard, sizeof heard);) {
        if (heard == ORDER_TO_END)
            return true;
        pool memory = {.context = job->context};
        score_request request = {&job->held_out, .phase = "scoring held-out text"};
        bool ok = heard == ORDER_TO_ROUND     ? fit_round(job, NULL)
                  : heard == ORDER_TO_CORRECT ? fit_correct(job)
                                              : fit_score(job, &memory, NULL, request, &(scores){0});
        pool_free(&memory);
        if (!ok)
            break;
    }
    return false;
}
