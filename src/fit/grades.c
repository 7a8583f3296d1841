#include "fit/grades.h"

#include "compare/grade/grade.h"
#include "os/host.h"

#include <math.h>
#include <string.h>

grader grader_open(const fit_crew *crew) {
    const fit_inputs *inputs = crew->inputs;
    return (grader){crew, .asking = {{.context = inputs->context}, &inputs->model, .wanted = inputs->options->answers}};
}

void grader_close(grader *self) {
    pool_free(&self->asking.memory);
}

/* A record in the journal of the original's answers. */
typedef struct {
    int64_t tokens, ending;
    char text[];
} stored_answer;

static const answer *recall(pool *memory, journal *kept, size_t count) {
    answer *answers = POOL_ARRAY(memory, answer, count);
    for (size_t i = 0; answers && i < count; i++) {
        journal_key key = journal_key_of("answer %zu", i);
        uint64_t size = journal_size_of(kept, key);
        stored_answer *stored = size > sizeof *stored ? pool_alloc(memory, size, 1) : NULL;
        if (!stored || !journal_recall(kept, key, stored, size))
            return NULL;
        answers[i] = (answer){stored->text, stored->tokens, (answer_ending)stored->ending};
    }
    return answers;
}

static bool store(pool *memory, journal *kept, const answer *answers, size_t count) {
    for (size_t i = 0; i < count; i++) {
        size_t size = strlen(answers[i].text) + 1;
        stored_answer *stored = pool_alloc(memory, sizeof *stored + size, 1);
        if (!stored)
            return false;
        *stored = (stored_answer){answers[i].tokens, answers[i].ending};
        memcpy(stored->text, answers[i].text, size);
        if (!journal_add(kept, journal_key_of("answer %zu", i), stored, sizeof *stored + size))
            return false;
    }
    return true;
}

/* The original's answers have a journal of their own, which lasts as long as the curvature. The folder belongs to one
 * model and one build, so only their number can differ. */
static bool interview_first_file(grader *self, const model_file *file, bool is_nonsense, transcript *out) {
    interview *asking = &self->asking;
    snug_context *context = asking->memory.context;
    size_t count = interview_count(asking);
    journal_key name = journal_key_of("%zu answers", count);
    journal kept = {0};
    digest purpose;
    bool ok = hash_bytes(context, name.text, strlen(name.text), &purpose) &&
              journal_open(context, self->crew->provider->work.path, &purpose, &kept);
    bool were_kept = ok && (asking->originals = recall(&asking->memory, &kept, count));
    ok = ok && interview_file(asking, file, is_nonsense, out) &&
         (were_kept || !asking->originals || store(&asking->memory, &kept, asking->originals, count));
    journal_close(&kept, false);
    return ok;
}

static bool ask(grader *self, const char *path, bool is_nonsense, transcript *out) {
    interview *asking = &self->asking;
    model_file file = {0};
    bool ok = model_open(asking->memory.context, path, MODEL_WITH_DATA, &file);
    if (ok)
        ok = asking->has_begun || interview_reason_not_to_ask(asking, &file, is_nonsense)
                 ? interview_file(asking, &file, is_nonsense, out)
                 : interview_first_file(self, &file, is_nonsense, out);
    model_close(&file);
    return ok;
}

/* Bisects the plan's costs, scaled to pass through the measured KLD. NaN if no choice of its types is good. */
static bool search_good_bytes(snug_context *context, plan *trial, double kld, double *out) {
    double most_cost = plan_cost(trial) * grade_limit(GRADE_GOOD) / kld;
    plan_forget_mending(trial);
    plan_sizes range = plan_measure(trial);
    *out = NAN;
    for (uint64_t low = range.chosen, high = range.most; most_cost > 0 && high > low + 1 + low / 200;) {
        uint64_t middle = low + (high - low) / 2;
        bool fits = false;
        if (!plan_allocate(context, trial, middle, NULL, &fits))
            return false;
        if (fits && plan_cost(trial) <= most_cost) {
            *out = (double)(trial->header_bytes + plan_measure(trial).chosen);
            high = middle;
        } else {
            low = middle;
        }
    }
    return true;
}

/* Where --types or a recipe allow no good file, other types still would. */
static bool predict_good_bytes(snug_context *context, const plan *choices, double kld, double *out) {
    pool memory = {.context = context};
    const model_file *model = choices->model;
    plan trial = *choices;
    trial.menus = pool_copy(&memory, choices->menus, model->tensor_count * sizeof *choices->menus);
    bool ok = trial.menus && search_good_bytes(context, &trial, kld, out);
    double bytes = (double)(choices->header_bytes + plan_measure(choices).chosen);
    if (isnan(*out))
        *out = fmin(grade_extrapolate_good_bytes(kld, bytes, (double)model_parameters(model)), (double)model->bytes);
    pool_free(&memory);
    return ok;
}

bool fit_grade(grader *self, const output_file *file, const plan *choices, proof_figures proved, json_t *into) {
    snug_context *context = self->asking.memory.context;
    double started = host_seconds(), good_bytes = NAN;
    transcript said;
    bool ok =
        ask(self, file->partial_path, proved.is_nonsense, &said) &&
        (grade_of_kld(proved.kld) <= GRADE_GOOD || predict_good_bytes(context, choices, proved.kld, &good_bytes)) &&
        result_set(context, into, "grade", grade_to_json(context, proved.kld, &said, good_bytes));
    self->seconds += host_seconds() - started;
    return ok;
}

bool fit_grade_baseline(snug_context *context, proof_figures proved, json_t *into) {
    transcript said = {.unanswered = "a baseline is only scored"};
    return result_set(context, into, "grade", grade_to_json(context, proved.kld, &said, NAN));
}
