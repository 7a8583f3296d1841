/* The smallest file that meets a rule. Half of the held-out documents steer the search; the other half are scored once,
 * at the end, and give the verdict. */
#include "base/size.h"
#include "quantize/fit_job.h"

#include <math.h>
#include <string.h>

enum { MOST_TRIALS = 7 };

/* The search stops when the sizes that pass and fail are this close. */
static const double SIZE_TOLERANCE = 0.015;

typedef struct {
    uint64_t bytes;
    double predicted; /* KLD */
    double strain;    /* above 1, it is not expected to pass on fresh rows */
} trial;

typedef struct {
    fit_job *job;
    output_file *file;
    score_request steering, confirming;
    json_t *log;
} search;

/* Documents take turns, domain by domain, so that both halves see every domain that has two. */
static bool split_documents(search *self) {
    const panel *rows = &self->job->held_out;
    pool *memory = &self->job->memory;
    size_t *halves[2] = {POOL_ARRAY(memory, size_t, rows->count), POOL_ARRAY(memory, size_t, rows->count)},
           counts[2] = {0};
    int *half_of = POOL_ARRAY(memory, int, rows->count), turn = 0;
    for (size_t first = 0; !memory->failed && first < rows->count; first++) {
        for (size_t row = first; row < rows->count; row++) {
            if (half_of[row] || strcmp(rows->labels[row].domain, rows->labels[first].domain) != 0)
                continue;
            turn = !turn;
            for (size_t other = row; other < rows->count; other++)
                if (strcmp(rows->labels[other].document, rows->labels[row].document) == 0)
                    half_of[other] = 1 + turn;
        }
        halves[half_of[first] - 1][counts[half_of[first] - 1]++] = first;
    }
    self->steering = (score_request){rows, halves[1], counts[1], 0, "scoring a trial"};
    self->confirming = (score_request){rows, halves[0], counts[0], 0, "confirming"};
    return !memory->failed &&
           (counts[0] > 0 ||
            fail(memory->context, "a search needs held-out text of two documents or more, and twenty for a verdict"));
}

static bool judge_file(search *self, const score_request *request, judgement *out) {
    fit_job *job = self->job;
    pool memory = {.context = job->context};
    model_file written;
    evidence seen = {0};
    side *candidate = NULL;
    if (model_open(job->context, self->file->partial_path, MODEL_WITH_DATA, &written))
        candidate = side_from_model(job->context, &written, &job->held_out, &(model_arithmetic){0});
    bool ok = candidate && score_sides(&memory, request, job->reference, &candidate, 1, &seen.scored) &&
              rule_judge(job->context, &job->rule, &seen, JUDGE_FULLY, out);
    side_close(candidate);
    model_close(&written);
    pool_free(&memory);
    return ok;
}

static bool run_trial(search *self, uint64_t bytes, trial *out) {
    fit_job *job = self->job;
    judgement judged = {0};
    bool ok = fit_allocate_size(job, bytes) && fit_write(job, self->file) && judge_file(self, &self->steering, &judged);
    /* Fresh rows must pass with their own interval, and their mean may lie as far again from this one. */
    double width = isfinite(judged.cautious_ratio) ? judged.cautious_ratio - judged.ratio : 0;
    *out = (trial){bytes, plan_cost(&job->choices), judged.ratio + 2 * width};
    if (ok) {
        context_note(job->context, "%s is at %.2f of the bound, or %.2f with room for chance.",
                     size_describe(self->file->size).text, judged.ratio, out->strain);
        json_array_append_new(self->log,
                              json_pack("{s:I, s:o, s:o}", "bytes", (json_int_t)self->file->size, "ratio",
                                        result_real(judged.ratio), "ratio_with_room", result_real(out->strain)));
    }
    judgement_free(&judged);
    return ok;
}

/* The least size between the two whose predicted KLD is at most `wanted`. */
static bool size_for(fit_job *job, double wanted, uint64_t low, uint64_t high, uint64_t *bytes) {
    while (high - low > high / 1000 + 1) {
        uint64_t middle = low + (high - low) / 2;
        if (!fit_allocate_size(job, middle))
            return false;
        *(plan_cost(&job->choices) <= wanted ? &high : &low) = middle;
    }
    *bytes = high;
    return true;
}

/* Strain goes as a power of the predicted KLD: the first, until two trials say otherwise. */
static double next_prediction(trial latest, trial earlier) {
    double power = log(latest.strain / earlier.strain) / log(latest.predicted / earlier.predicted);
    power = power > 0.3 && power < 2 ? power : 1;
    return latest.predicted * pow(0.97 / fmin(fmax(latest.strain, 0.01), 100), 1 / power);
}

static bool find_size(search *self) {
    fit_job *job = self->job;
    plan_sizes range = plan_measure(&job->choices);
    uint64_t failing = job->header_bytes + range.least - 1, passing = job->header_bytes + range.most;
    uint64_t bytes = MIN(MAX(model_parameters(&job->model) * 5 / 8, failing + 1), passing);
    trial latest = {0};
    for (int round = 0; round < MOST_TRIALS; round++) {
        trial earlier = latest;
        if (!run_trial(self, bytes, &latest))
            return false;
        *(latest.strain <= 1 ? &passing : &failing) = bytes;
        uint64_t step = (uint64_t)((double)passing * SIZE_TOLERANCE / 2);
        if (passing <= failing + 2 * step + 1 || (latest.strain <= 1 && latest.strain > 0.92))
            break;
        if (!size_for(job, next_prediction(latest, earlier), failing + 1, passing, &bytes))
            return false;
        bytes = MAX(MIN(bytes, passing - step), failing + step + 1);
    }
    return fit_allocate_size(job, passing) && (latest.bytes == passing || fit_write(job, self->file));
}

bool fit_search(fit_job *job, output_file *file) {
    snug_context *context = job->context;
    search self = {job, file, .log = json_array()};
    judgement judged = {0};
    exposure seen;
    bool ok = result_set(context, job->result, "search", self.log) && split_documents(&self) && find_size(&self) &&
              judge_file(&self, &self.confirming, &judged) &&
              fingerprint_measure(&job->memory, &job->print, &job->held_out, &seen);
    /* Rows that calibrated the file cannot pass it. */
    if (ok && seen.rows_seen > 0)
        judged.verdict = verdict_worse(judged.verdict, SNUG_INCONCLUSIVE);
    ok = ok && result_set(context, job->result, "verdict", json_string(verdict_name(judged.verdict))) &&
         result_set(context, job->result, "checks", json_incref(judged.checks)) &&
         fit_describe_proof(job, json_incref(judged.statistics), job->result);
    judgement_free(&judged);
    return ok;
}
