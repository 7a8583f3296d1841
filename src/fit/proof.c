#include "fit/proof.h"

#include "compare/grade/interview.h"
#include "engine/ik/tools.h"
#include "measure/summary.h"

bool proof_confirm(const fit_crew *crew, const output_file *file, const scores *scored, fit_proof *self) {
    confirmation found;
    self->figures =
        (proof_figures){scores_kld(scored), crew->scorer->routing_changed, reference_talks_nonsense(scored)};
    if (!scorer_confirm(crew->scorer, file->partial_path, scored, &found))
        return false;
    const char *cause = confirmation_explain(&crew->scorer->memory, &found, crew->inputs->target.activations);
    self->objection = found.agrees ? NULL : cause;
    return cause && result_set(crew->inputs->context, self->statistics, "confirmed", confirmation_to_json(&found));
}

/* Ranks cannot go on after an error. */
bool proof_may_go_on(const fit_crew *crew) {
    error_kind kind = context_error_kind(crew->inputs->context);
    return (kind == ERROR_OVERFLOW || kind == ERROR_NOT_FINITE) && crew->size == 1;
}

bool proof_object_to_overflow(const fit_crew *crew, fit_proof *self) {
    snug_context *context = crew->inputs->context;
    if (context_error_kind(context) != ERROR_OVERFLOW || !proof_may_go_on(crew))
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

static journal_key key_of(const fit_inputs *inputs, const digest *hash) {
    return journal_key_of("proof %d%s %.48s %.48s", inputs->target.activations,
                          ik_has_tools(inputs->context) ? "t" : "", hash->hex, inputs->held_out.hash.hex);
}

static score_request request_of(const fit_inputs *inputs) {
    return held_out_request(inputs, "scoring held-out text");
}

/* From the scores of the file that was scored last. */
static bool conclude(pool *memory, const fit_crew *crew, proof_subject subject, const scores *scored, fit_proof *out) {
    summary_request summary = {BOOTSTRAP_DEFAULT_SEED, true, true};
    return (out->statistics = summary_json(memory->context, scored, &summary)) &&
           proof_confirm(crew, subject.file, scored, out) &&
           (out->objection || store(memory, crew->rounder->journal, key_of(crew->inputs, subject.hash), out));
}

bool fit_prove(const fit_crew *crew, output_file *file, const digest *hash, fit_proof *out) {
    pool memory = {.context = crew->inputs->context};
    scores scored;
    *out = (fit_proof){0};
    bool ok = recall(&memory, crew->rounder->journal, key_of(crew->inputs, hash), out) ||
              (crew_score(crew, &memory, file, request_of(crew->inputs), &scored) &&
               conclude(&memory, crew, (proof_subject){file, hash}, &scored, out));
    pool_free(&memory);
    return ok;
}

static bool pass_over_failure(const fit_crew *crew) {
    if (!proof_may_go_on(crew))
        return false;
    context_forget_error(crew->inputs->context);
    return true;
}

static bool prove_together(pool *memory, const fit_crew *crew, const proof_subject *subjects, size_t count) {
    finished_run *runs = POOL_ARRAY(memory, finished_run, count);
    side **sides = POOL_ARRAY(memory, side *, count);
    scores *scored = POOL_ARRAY(memory, scores, count);
    score_request request = request_of(crew->inputs);
    size_t sound = 0;
    bool ok = !memory->failed;
    for (size_t i = 0; ok && i < count; i++) {
        if (scorer_run(crew->scorer, subjects[i].file->partial_path, &runs[i]))
            sides[sound++] = runs[i].states;
        else
            ok = pass_over_failure(crew);
    }
    ok = ok && (!sound || score_sides(memory, &request, crew->scorer->reference, sides, sound, scored));
    for (size_t i = 0; runs && i < count; i++) {
        fit_proof proof = {0};
        ok = ok && (!runs[i].states ||
                    (scorer_turn_to(crew->scorer, &runs[i]) && conclude(memory, crew, subjects[i], scored++, &proof)));
        json_decref(proof.statistics);
        finished_run_close(&runs[i]);
    }
    return ok || pass_over_failure(crew);
}

bool fit_prove_ahead(const fit_crew *crew, const proof_subject *subjects, size_t count) {
    pool memory = {.context = crew->inputs->context};
    proof_subject *open = POOL_ARRAY(&memory, proof_subject, count);
    size_t open_count = 0, room = 0;
    for (size_t i = 0; open && i < count; i++)
        if (!journal_size_of(crew->rounder->journal, key_of(crew->inputs, subjects[i].hash)))
            open[open_count++] = subjects[i];
    bool ok = open && (open_count < 2 || scorer_count_room(crew->scorer, &room));
    for (size_t first = 0; ok && room > 1 && first < open_count; first += room)
        ok = prove_together(&memory, crew, open + first, MIN(room, open_count - first));
    pool_free(&memory);
    return ok;
}
