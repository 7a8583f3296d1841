/* Predicted KLD against KLD measured with only part of a model rounded to Q4_0, and activations in float.
 *
 *     sensitivity tensors MODEL WORK [TOKENS]     40 tensors drawn at random, one at a time, on the held-out text.
 *                                                 WORK keeps the curvature. Target: Spearman 0.9.
 *     sensitivity prices MODEL WORK [TOKENS]      the same for a whole kind at a time. The last column should be level.
 *     sensitivity kinds MODEL IMATRIX [TOKENS]    a kind at a time, rounded as `fit --imatrix` does, on the calibration
 *                                                 text. The last column is the kind's entry in curvature/guess.c. */
#include "allocate/plan.h"
#include "base/random.h"
#include "curvature/guess.h"
#include "curvature/provider.h"
#include "measure/score.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { DRAWN = 40, SEED = 1, USUAL_TOKENS = 2048 };

typedef struct {
    pool memory;
    model_file model;
    curvature_provider provider;
    matrix_rounder rounder;
    plan choices;
    panel text;
    replay *run;
    replay_trail *trail;
    float **original, **changed; /* final hidden states, by row */
    model_head original_head;
    side *reference;
    bool is_guessed; /* the prices hold curvature/guess.c's weights, which are to be measured */
} bench;

static float **room_for_states(bench *self) {
    float **rows = POOL_ARRAY(&self->memory, float *, self->text.count);
    for (size_t i = 0; rows && i < self->text.count; i++)
        rows[i] =
            pool_alloc(&self->memory, self->text.rows[i].length * self->original_head.weight.shape[0], sizeof(float));
    return self->memory.failed ? NULL : rows;
}

static bool run_from(bench *self, int layer, float **hidden) {
    return replay_run(self->run, &(replay_job){self->text.rows, self->text.count, hidden, .trail = self->trail,
                                               .first_layer = layer});
}

static bool prepare(bench *self, built_in_text text, int64_t tokens) {
    snug_context *context = self->memory.context;
    panel_request request = {.built_in = text, .pack = true, .max_tokens = tokens};
    self->rounder = (matrix_rounder){context, .curvature = &self->provider.curvature};
    if (!plan_make(&self->memory, &self->model, self->rounder.curvature, &(plan_limits){.types = "q4_0"},
                   &self->choices) ||
        !plan_price(&self->rounder, &self->choices) || !panel_make(context, &self->model, &request, &self->text) ||
        !(self->run = replay_open(context, &self->model, &(replay_settings){.activations = ACTIVATIONS_FLOAT})))
        return false;
    self->original_head = replay_head(self->run);
    return (self->trail = replay_trail_new(context)) && (self->original = room_for_states(self)) &&
           (self->changed = room_for_states(self)) && run_from(self, 0, self->original) &&
           (self->reference = side_from_hidden(context, "original", self->original_head, self->original, &self->text));
}

static bool score(bench *self, model_head head, float **hidden, double *kld) {
    pool memory = {.context = self->memory.context};
    side *candidate = side_from_hidden(memory.context, "rounded", head, hidden, &self->text);
    scores scored;
    bool ok = candidate && score_sides(&memory, &(score_request){.rows = &self->text, .from = FIRST_USEFUL_POSITION},
                                       self->reference, &candidate, 1, &scored);
    *kld = 0;
    for (size_t i = 0; ok && i < scored.row_count; i++)
        *kld += row_scores_kld(&scored.rows[i]) * (double)scored.rows[i].count / (double)scored.positions;
    side_close(candidate);
    pool_free(&memory);
    return ok;
}

/* Rounds the tensor, and has the replay read it from `memory` until restore(). */
static bool substitute(bench *self, pool *memory, size_t index) {
    const model_tensor *tensor = &self->model.tensors[index];
    const model_tensor *rounded = matrix_retyped(memory, tensor, SENSITIVITY_TYPE);
    if (!rounded || !matrix_round_tensor(&self->rounder, tensor, NULL, rounded))
        return false;
    replay_substitute(self->run, tensor, rounded);
    return true;
}

static void restore(bench *self, pool *memory) {
    for (size_t i = 0; i < self->model.tensor_count; i++)
        replay_substitute(self->run, &self->model.tensors[i], NULL);
    pool_free(memory);
}

static double rank_of(const double *values, int index) {
    double rank = 0;
    for (int i = 0; i < DRAWN; i++)
        rank += values[i] < values[index] ? 0.5 : values[i] > values[index] ? -0.5 : 0;
    return rank;
}

static double spearman(const double *a, const double *b) {
    double product = 0, a_squares = 0, b_squares = 0;
    for (int i = 0; i < DRAWN; i++) {
        product += rank_of(a, i) * rank_of(b, i);
        a_squares += rank_of(a, i) * rank_of(a, i);
        b_squares += rank_of(b, i) * rank_of(b, i);
    }
    return product / sqrt(a_squares * b_squares);
}

static bool measure_tensors(bench *self) {
    size_t remaining = 0;
    for (size_t i = 0; i < self->model.tensor_count; i++)
        remaining += !isnan(self->choices.menus[i].sensitivity);
    if (remaining < DRAWN)
        return fail(self->memory.context, "the model has fewer than %d matrices", DRAWN);
    double predicted[DRAWN] = {0}, measured[DRAWN] = {0}, log_ratio = 0;
    uint64_t random = SEED;
    printf("%-32s %10s %10s %6s\n", "tensor", "predicted", "measured", "ratio");
    for (size_t i = 0, done = 0; done < DRAWN; i++) {
        if (isnan(self->choices.menus[i].sensitivity) || random_below(&random, remaining--) >= DRAWN - done)
            continue;
        const char *name = self->model.tensors[i].name;
        int layer = model_tensor_role(name).layer;
        pool memory = {.context = self->memory.context};
        bool ok = substitute(self, &memory, i) && run_from(self, MAX(layer, 0), self->changed) &&
                  score(self, replay_head(self->run), self->changed, &measured[done]);
        restore(self, &memory);
        if (!ok)
            return false;
        predicted[done] = self->choices.menus[i].sensitivity;
        log_ratio += log(measured[done] / predicted[done]) / DRAWN;
        printf("%-32s %10.3g %10.3g %6.2f\n", name, predicted[done], measured[done], measured[done] / predicted[done]);
        done++;
    }
    printf("Spearman %.3f on %d tensors; measured is %.2f times predicted, in the geometric mean\n",
           spearman(predicted, measured), DRAWN, exp(log_ratio));
    return true;
}

static bool is_of_kind(const bench *self, size_t index, const char *kind) {
    return !isnan(self->choices.menus[index].sensitivity) &&
           strcmp(model_tensor_role(self->model.tensors[index].name).kind, kind) == 0;
}

static bool print_kind(bench *self, const char *kind, double error, model_head head, float **hidden) {
    double kld = 0;
    return score(self, head, hidden, &kld) && printf("%-20s %10.3g %10.3g\n", kind, kld, kld / error) > 0;
}

/* A tied embedding is measured in each of its two uses. */
static bool measure_kind(bench *self, size_t first) {
    const model_tensor *tensor = &self->model.tensors[first];
    tensor_role role = model_tensor_role(tensor->name);
    pool memory = {.context = self->memory.context};
    double error = 0;
    bool ok = true;
    for (size_t i = first; ok && i < self->model.tensor_count; i++) {
        if (is_of_kind(self, i, role.kind)) {
            error +=
                self->choices.menus[i].sensitivity / (self->is_guessed ? guess_kind_weight(&self->model, tensor) : 1);
            ok = substitute(self, &memory, i);
        }
    }
    int uses = replay_tensor_uses(self->run, tensor);
    ok = ok && (!(uses & USE_HEAD) || print_kind(self, "output", error, replay_head(self->run), self->original)) &&
         (uses == USE_HEAD ||
          (run_from(self, 0, self->changed) && print_kind(self, role.kind, error, self->original_head, self->changed)));
    restore(self, &memory);
    return ok;
}

static bool measure_kinds(bench *self) {
    printf("%-20s %10s %10s\n", "kind", "KLD", self->is_guessed ? "weight" : "over price");
    for (size_t i = 0; i < self->model.tensor_count; i++) {
        tensor_role role = model_tensor_role(self->model.tensors[i].name);
        size_t first = 0;
        while (first <= i && !is_of_kind(self, first, role.kind))
            first++;
        if (first == i && !measure_kind(self, i))
            return false;
    }
    return true;
}

static bool run_calibrated(bench *self, const char *work, int64_t tokens, bool (*measure)(bench *)) {
    snug_context *context = self->memory.context;
    curvature_provider *provider = &self->provider;
    json_t *result = result_new(context, "snug.sensitivity/1");
    const digest *hashes = result ? model_hash_inputs(&self->memory, &self->model, "model", result) : NULL;
    bool ok =
        hashes &&
        provider_from_text(context, &self->model, &(snug_calibration){.work = work}, CALIBRATION_TOKENS, provider) &&
        provider->start(provider) && provider->plan(provider, hashes, result) && provider->finish(provider) &&
        prepare(self, BUILT_IN_HELD_OUT, tokens) && measure(self);
    provider_close(provider, ok);
    json_decref(result);
    return ok;
}

static bool run_kinds(bench *self, const char *path, int64_t tokens) {
    snug_context *context = self->memory.context;
    self->is_guessed = true;
    bool ok = provider_from_imatrix(context, &self->model, path, NULL, &self->provider) &&
              self->provider.start(&self->provider) && prepare(self, BUILT_IN_CALIBRATION, tokens) &&
              measure_kinds(self);
    provider_close(&self->provider, ok);
    return ok;
}

int main(int count, char **arguments) {
    const char *mode = count > 3 ? arguments[1] : "";
    bool by_kind = strcmp(mode, "kinds") == 0, by_tensor = strcmp(mode, "tensors") == 0;
    snug_context *context = by_kind || by_tensor || strcmp(mode, "prices") == 0 ? snug_context_new() : NULL;
    if (!context) {
        fputs(
            "usage: sensitivity tensors|prices MODEL WORK [TOKENS]\n       sensitivity kinds MODEL IMATRIX [TOKENS]\n",
            stderr);
        return 2;
    }
    int64_t tokens = count > 4 ? strtol(arguments[4], NULL, 10) : USUAL_TOKENS;
    bench self = {.memory = {.context = context}};
    bool ok = model_open(context, arguments[2], MODEL_WITH_DATA, &self.model) &&
              (by_kind ? run_kinds(&self, arguments[3], tokens)
                       : run_calibrated(&self, arguments[3], tokens, by_tensor ? measure_tensors : measure_kinds));
    if (!ok)
        fprintf(stderr, "sensitivity: %s\n", snug_error(context));
    side_close(self.reference);
    replay_trail_free(self.trail);
    replay_close(self.run);
    panel_free(&self.text);
    model_close(&self.model);
    pool_free(&self.memory);
    snug_context_free(context);
    return ok ? 0 : 2;
}
