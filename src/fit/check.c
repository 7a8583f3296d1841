/* `fit` checks its own work. Where a written file costs far more on calibration rows than was predicted, the tensors
 * to blame are rounded again without feedback, or priced at what they really cost, and the file is written again. */
#include "fit/blame.h"
#include "fit/job.h"
#include "os/host.h"

#include <math.h>

enum { MOST_MENDINGS = 3 };
/* Feedback is suspected from this many times the prediction on. It is given up where that leaves this share or less. */
static const double SUSPICIOUS_FACTOR = 4, HELPFUL_SHARE = 0.75;
/* A file is ruined if it still costs this many times its prediction, and this much more. */
static const double RUINOUS_FACTOR = 5, RUINOUS_KLD = 0.2;
/* What a NaN counts as. */
static const double GREATEST_KLD = 20;

typedef struct {
    fit_job *job;
    output_file *file;
    model_file written;
    uint64_t identity; /* of the plan that it holds */
    blame culprits;
} check;

static bool write_and_open(check *self) {
    uint64_t identity = plan_identity(&self->job->choices);
    if (self->written.part_count && identity == self->identity)
        return true;
    self->identity = identity;
    replay_unload(self->job->measuring.run);
    model_close(&self->written);
    return fit_write(self->job, self->file) &&
           model_open(self->job->context, self->file->partial_path, MODEL_WITH_DATA, &self->written);
}

static tensor_menu *menu_of(const check *self, suspects set, size_t member) {
    return &self->job->choices.menus[self->culprits.order[set.first + member]];
}

static bool may_be_feedback(const check *self, suspects set) {
    for (size_t i = 0; i < set.count; i++)
        if (menu_of(self, set, i)->is_cautious)
            return false;
    return set.measured > SUSPICIOUS_FACTOR * set.predicted;
}

static void set_caution(const check *self, suspects set, bool is_cautious) {
    for (size_t i = 0; i < set.count; i++)
        menu_of(self, set, i)->is_cautious = is_cautious;
}

static bool try_caution(check *self) {
    blame *culprits = &self->culprits;
    bool tried[BLAME_MOST_FOUND] = {0}, any = false;
    for (size_t i = 0; i < culprits->found_count; i++) {
        any |= tried[i] = may_be_feedback(self, culprits->found[i]);
        if (tried[i])
            set_caution(self, culprits->found[i], true);
    }
    if (any && !write_and_open(self))
        return false;
    for (size_t i = 0; i < culprits->found_count; i++) {
        suspects again = culprits->found[i];
        if (tried[i] && !blame_measure(culprits, &self->written, &again))
            return false;
        if (again.measured < HELPFUL_SHARE * culprits->found[i].measured)
            culprits->found[i] = again;
        else if (tried[i])
            set_caution(self, again, false);
    }
    return true;
}

static double excess_of(suspects set) {
    return set.measured > 2 * set.predicted ? fmin(set.measured, GREATEST_KLD) - set.predicted : 0;
}

/* Measured apart, the sets may cost more than they do together. A surcharge on all tensors would change no choice. */
static void raise_prices(const check *self) {
    const blame *culprits = &self->culprits;
    const suspects *end = culprits->found + culprits->found_count;
    double sum = 0;
    for (const suspects *set = culprits->found; set < end; set++)
        sum += excess_of(*set);
    double share = sum > 0 ? fmin(excess_of(culprits->all) / sum, 1) : 0;
    for (const suspects *set = culprits->found; set < end; set++)
        for (size_t i = 0; set->count < culprits->all.count && i < set->count; i++)
            plan_raise_price(&self->job->choices, culprits->order[set->first + i],
                             share * excess_of(*set) / (double)set->count);
}

/* A recipe's types are the user's own choice, and a rule is the judge of its own files. */
static bool refuse_ruin(const fit_job *job) {
    double predicted = plan_cost(&job->choices);
    return job->target == TARGET_RECIPE || job->target == TARGET_RULE ||
           job->checked.measured <= RUINOUS_FACTOR * predicted + RUINOUS_KLD ||
           fail(job->context,
                "the file would be ruined: its KLD on calibration text is %.3g where %.3g was predicted, and safer "
                "rounding did not mend it; allow a larger size, or more types",
                job->checked.measured, predicted);
}

static bool measure_file(check *self, pool *memory) {
    fit_job *job = self->job;
    double started = host_seconds();
    bool ok =
        (job->probe.run || prober_open(job->context, job->measuring.run, &job->measuring.text, false, &job->probe)) &&
        blame_start(memory, &job->probe, &job->choices, &self->written, &self->culprits);
    job->checked.measured = self->culprits.all.measured;
    job->checking_seconds += host_seconds() - started;
    return ok;
}

static bool write_until_sound(check *self, pool *memory, uint64_t bytes) {
    fit_job *job = self->job;
    blame *culprits = &self->culprits;
    plan_forget_mending(&job->choices);
    if (!fit_allocate_size(job, bytes) || !write_and_open(self) || !measure_file(self, memory))
        return false;
    job->checked.first_measured = job->checked.measured;
    for (int round = 0; round < MOST_MENDINGS && suspects_exceed_prediction(culprits->all); round++) {
        context_note(job->context,
                     "On calibration text the KLD is %.3g, where %.3g was predicted. Looking for the tensors to blame.",
                     culprits->all.measured, culprits->all.predicted);
        uint64_t measured = plan_identity(&job->choices);
        if (!blame_find(culprits, &self->written) || !try_caution(self))
            return false;
        raise_prices(self);
        if (!fit_allocate_size(job, bytes) || !write_and_open(self))
            return false;
        if (plan_identity(&job->choices) == measured)
            break;
        if (!measure_file(self, memory))
            return false;
    }
    return refuse_ruin(job);
}

bool fit_write_checked(fit_job *job, uint64_t bytes, output_file *file) {
    /* An importance matrix predicts nothing, and its rounding has no feedback. */
    if (job->options->imatrix)
        return fit_allocate_size(job, bytes) && fit_write(job, file);
    pool memory = {.context = job->context};
    check self = {job, .file = file};
    bool ok = write_until_sound(&self, &memory, bytes);
    replay_unload(job->measuring.run);
    model_close(&self.written);
    pool_free(&memory);
    return ok;
}

bool fit_describe_check(fit_job *job, json_t *into) {
    return !job->probe.run || result_set(job->context, into, "self_check",
                                         json_pack("{s:I, s:o, s:o}", "tokens", (json_int_t)job->probe.rows.tokens,
                                                   "kld", result_real(job->checked.measured), "first_kld",
                                                   result_real(job->checked.first_measured)));
}
