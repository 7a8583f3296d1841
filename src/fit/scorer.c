#include "fit/scorer.h"

#include "base/team.h"
#include "format/model_layout.h"
#include "measure/memory_plan.h"
#include "measure/walk_split.h"
#include "os/host.h"

#include <math.h>
#include <string.h>

uint64_t scorer_hidden_state_bytes(const scorer *self) {
    return self->inputs->held_out.tokens * model_width(&self->inputs->model) * sizeof(float);
}

/* The original stands in for a file that may not be written yet. */
bool scorer_arithmetic(scorer *self, model_arithmetic *how) {
    const model_file *model = &self->inputs->model;
    score_request all = held_out_request(self->inputs, NULL);
    memory_needs needs = {&all,
                          &model,
                          1,
                          &self->reference,
                          self->reference ? 1 : 0,
                          1,
                          self->reference ? 0 : scorer_hidden_state_bytes(self)};
    /* For what the ops borrow, and what the heap keeps. */
    needs.other_bytes += self->memory.context->memory / 20;
    *how = (model_arithmetic){.activations = self->inputs->target.activations,
                              .routes = self->routes.layers ? &self->routes : NULL};
    host_trim_memory();
    return memory_plan(self->memory.context, &needs, how);
}

static bool remember_reference(scorer *self, const score_request *own) {
    score_request wanted = self->shares_rows ? *own : held_out_request(self->inputs, NULL);
    digest name;
    if (!hash_bytes(self->memory.context, wanted.selection, wanted.selected * sizeof *wanted.selection, &name))
        return false;
    if (self->reference && strcmp(name.hex, self->remembered.hex) == 0)
        return true;
    side_close(self->reference);
    self->reference = NULL;
    self->remembered = name;
    const panel *rows = &self->inputs->held_out;
    model_arithmetic how;
    if (!route_log_start(&self->memory, &self->inputs->model, rows->rows, rows->count, &self->reference_routes) ||
        !route_log_start(&self->memory, &self->inputs->model, rows->rows, rows->count, &self->routes) ||
        !scorer_arithmetic(self, &how))
        return false;
    how.routes = how.routes ? &self->reference_routes : NULL;
    return (self->reference = side_remember_some(self->memory.context, &self->inputs->model, rows, wanted.selection,
                                                 request_row_count(&wanted), &how));
}

/* Each rank's share counts by its tokens. */
static bool measure_routing(scorer *self, const score_request *own) {
    self->routing_changed = route_log_changed(&self->reference_routes, &self->routes);
    double tokens = 0;
    for (size_t i = 0; !isnan(self->routing_changed) && i < request_row_count(own); i++) {
        token_row row = own->rows->rows[request_row(own, i)];
        tokens += scored_positions(row, own->from) > 0 ? (double)row.length : 0;
    }
    double sums[] = {tokens > 0 ? self->routing_changed * tokens : 0, tokens};
    bool ok = team_sum(self->memory.context, TEAM_DOUBLE, sums, sizeof sums, 0);
    self->routing_changed = sums[1] > 0 ? sums[0] / sums[1] : NAN;
    return ok;
}

static bool gather_peaks(scorer *self, const side *candidate) {
    uint64_t bytes = self->inputs->held_out.count * sizeof *self->peaks;
    if (!self->peaks && !(self->peaks = pool_alloc(&self->memory, bytes, 1)))
        return false;
    memcpy(self->peaks, candidate->peaks, bytes);
    return team_sum(self->memory.context, TEAM_FLOAT, self->peaks, bytes, 0);
}

bool scorer_score(scorer *self, pool *memory, const char *path, const score_request *request, scores *out) {
    score_request own;
    model_arithmetic how;
    model_file written = {0};
    side *candidate = NULL;
    route_log_clear(&self->routes); /* a file that overflowed leaves some behind */
    bool ok = walk_own_rows(memory, request, &own) && remember_reference(self, &own) && scorer_arithmetic(self, &how) &&
              model_open(self->memory.context, path, MODEL_WITH_DATA, &written) &&
              (candidate = side_from_model(self->memory.context, &written, &self->inputs->held_out, &how)) &&
              score_sides(memory, request, self->reference, &candidate, 1, out) && gather_peaks(self, candidate);
    side_close(candidate);
    model_close(&written);
    return ok && measure_routing(self, &own);
}

bool scorer_count_room(scorer *self, size_t *count) {
    model_arithmetic how;
    score_request all = held_out_request(self->inputs, NULL);
    if (!remember_reference(self, &all) || !scorer_arithmetic(self, &how))
        return false;
    /* Each keeps its head mapped. A quarter of what a replay may take leaves it nearly as quick. */
    *count = how.memory / 4 / (scorer_hidden_state_bytes(self) + self->reference->head->weight.bytes);
    return true;
}

bool scorer_run(scorer *self, const char *path, finished_run *out) {
    const panel *rows = &self->inputs->held_out;
    model_arithmetic how;
    *out = (finished_run){0};
    route_log_clear(&self->routes);
    if (!scorer_arithmetic(self, &how) || !model_open(self->memory.context, path, MODEL_WITH_DATA, &out->written))
        return false;
    how.phase = "running held-out text";
    out->states = side_remember_some(self->memory.context, &out->written, rows, NULL, rows->count, &how);
    out->routing_changed = route_log_changed(&self->reference_routes, &self->routes);
    return out->states;
}

bool scorer_turn_to(scorer *self, const finished_run *run) {
    self->routing_changed = run->routing_changed;
    return gather_peaks(self, run->states);
}

void finished_run_close(finished_run *run) {
    side_close(run->states);
    model_close(&run->written);
}

bool scorer_confirm(scorer *self, const char *path, const scores *scored, confirmation *out) {
    pool memory = {.context = self->memory.context};
    double started = host_seconds();
    excerpt part;
    model_arithmetic how;
    model_file written = {0};
    bool ok = model_open(self->memory.context, path, MODEL_WITH_DATA, &written) &&
              excerpt_choose(&memory, scored, self->peaks, &written, &part) &&
              (!part.request.selected || remember_reference(self, &part.request)) && scorer_arithmetic(self, &how) &&
              confirm_scores(scored, &part, self->reference, &written, &how, out);
    self->confirming_seconds += host_seconds() - started;
    model_close(&written);
    pool_free(&memory);
    return ok;
}

void scorer_close(scorer *self) {
    side_close(self->reference);
    pool_free(&self->memory);
}
