#include "fit/proof.h"

#include "measure/summary.h"

bool proof_confirm(const fit_crew *crew, const output_file *file, const scores *scored, fit_proof *self) {
    confirmation found;
    self->figures = (proof_figures){scores_kld(scored), crew->scorer->routing_changed};
    if (!scorer_confirm(crew->scorer, file->partial_path, scored, &found))
        return false;
    const char *cause = confirmation_explain(&crew->scorer->memory, &found, crew->inputs->target.activations);
    self->objection = found.agrees ? NULL : cause;
    return cause && result_set(crew->inputs->context, self->statistics, "confirmed", confirmation_to_json(&found));
}

bool proof_object_to_overflow(const fit_crew *crew, fit_proof *self) {
    snug_context *context = crew->inputs->context;
    /* Ranks cannot go on after an error. */
    if (context_error_kind(context) != ERROR_OVERFLOW || crew->size > 1)
        return false;
    self->objection = pool_format(&crew->scorer->memory, "on the held-out text %s", context_error_cause(context));
    context_forget_error(context);
    return self->objection;
}

/* A record in the journal. */
typedef struct {
    proof_figures figures;
    char statistics[];
} stored_proof;

static bool recall(pool *memory, journal *kept, journal_key key, fit_proof *out) {
    uint64_t size = journal_size_of(kept, key);
    stored_proof *stored = size > sizeof *stored ? pool_alloc(memory, size, 1) : NULL;
    if (stored && journal_recall(kept, key, stored, size))
        *out =
            (fit_proof){stored->figures, .statistics = json_loadb(stored->statistics, size - sizeof *stored, 0, NULL)};
    return out->statistics;
}

static bool store(pool *memory, journal *kept, journal_key key, const fit_proof *proof) {
    size_t length = json_dumpb(proof->statistics, NULL, 0, JSON_COMPACT);
    stored_proof *stored = pool_alloc(memory, sizeof *stored + length, 1);
    if (!stored || !json_dumpb(proof->statistics, stored->statistics, length, JSON_COMPACT))
        return fail_out_of_memory(memory->context);
    stored->figures = proof->figures;
    return journal_add(kept, key, stored, sizeof *stored + length);
}

bool fit_prove(const fit_crew *crew, output_file *file, const digest *hash, fit_proof *out) {
    const fit_inputs *inputs = crew->inputs;
    journal_key key =
        journal_key_of("proof %d %.48s %.48s", inputs->target.activations, hash->hex, inputs->held_out.hash.hex);
    pool memory = {.context = inputs->context};
    score_request request = {&inputs->held_out, .phase = "scoring held-out text"};
    summary_request summary = {BOOTSTRAP_DEFAULT_SEED, true, true};
    scores scored;
    *out = (fit_proof){0};
    bool ok = recall(&memory, crew->rounder->journal, key, out) ||
              (crew_score(crew, &memory, file, request, &scored) &&
               (out->statistics = summary_json(inputs->context, &scored, &summary)) &&
               proof_confirm(crew, file, &scored, out) &&
               (out->objection || store(&memory, crew->rounder->journal, key, out)));
    pool_free(&memory);
    return ok;
}
