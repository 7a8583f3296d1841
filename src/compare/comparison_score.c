/* Scoring an open comparison, and the checks on its scores. */
#include "compare/comparison.h"

#include "base/team.h"

#include <math.h>

static int64_t count_same_tops(const scores *scored, int shift) {
    int64_t same = 0;
    for (const row_scores *row = scored->rows; row < scored->rows + scored->row_count; row++)
        for (int64_t i = 1; i + 1 < row->count; i++)
            same += row->positions[i].reference_top == row->positions[i + shift].candidate_top;
    return same;
}

bool comparison_check_alignment(const comparison *open, size_t index, const scores *scored) {
    const compared *dump = open->sides[index].kind == STORED_DUMP ? &open->sides[index] : &open->sides[0];
    if (dump->kind != STORED_DUMP)
        return true;
    int64_t shifted = MAX(count_same_tops(scored, -1), count_same_tops(scored, 1));
    int64_t same = count_same_tops(scored, 0);
    if (shifted >= MAX(8, scored->positions / 3) && shifted >= 2 * same)
        return fail(open->memory.context,
                    "the dump %s is one position off (T against T-1): its first vector must be the "
                    "prediction of each row's second token",
                    dump->path);
    if (file_is_folder(dump->path) && same < scored->positions / 4)
        context_note(open->memory.context,
                     "The dump %s agrees on under a quarter of the likeliest tokens. Did this very panel make it?",
                     dump->path);
    return true;
}

static bool score_all_rows(comparison *open, side *const *candidates, size_t count, scores *out) {
    score_request request = {.rows = &open->rows, .from = open->from, .phase = "scoring", .is_split = true};
    return score_sides(&open->memory, &request, open->sides[0].logits, candidates, count, out);
}

/* Takes the sentence that says why. */
static bool switch_to_libllama(comparison *open, compared *one, const char *reason) {
    if (!(one->why_rescored = reason))
        return false;
    context_note(open->memory.context, "Scoring %s in libllama, since %s.", one->path, reason);
    side_close(one->logits);
    return (one->logits = side_to_confirm(open->memory.context, &one->file, &open->rows, &open->arithmetic));
}

/* ik_llama.cpp's programs give no scores of single positions, so there the replay's stand, marked. */
static bool settle_disagreement(comparison *open, compared *one, scores *scored) {
    const char *reason = confirmation_explain(&open->memory, &one->confirmed, open->arithmetic.activations);
    if (reason && one->file.runtime == RUNTIME_IK) {
        context_note(open->memory.context, "Do not trust the figures of %s: %s.", one->path, reason);
        return true;
    }
    return switch_to_libllama(open, one, reason) && score_all_rows(open, &one->logits, 1, scored);
}

/* What comes of an overflow, only libllama knows. Ranks cannot go on after an error. */
static bool recover_from_overflow(comparison *open) {
    snug_context *context = open->memory.context;
    if (context_error_kind(context) != ERROR_OVERFLOW || team_size(context) > 1)
        return false;
    for (compared *one = open->sides + 1; one < open->sides + open->count; one++) {
        if (one->kind != STORED_MODEL || one->file.runtime == RUNTIME_IK || one->why_rescored ||
            !context_error_lies_in(context, one->logits->name))
            continue;
        const char *reason = pool_format(&open->memory, "%s", context_error_cause(context));
        context_forget_error(context);
        return switch_to_libllama(open, one, reason);
    }
    return false;
}

static bool score_candidates(comparison *open, scores *out) {
    side **candidates = POOL_ARRAY(&open->memory, side *, open->count);
    do {
        for (size_t i = 1; candidates && i < open->count; i++)
            candidates[i - 1] = open->sides[i].logits;
        if (candidates && score_all_rows(open, candidates, open->count - 1, out))
            return true;
    } while (recover_from_overflow(open));
    return false;
}

/* Only the leader has the scores, and each rank the peaks of its own rows. */
static bool confirm_candidate(comparison *open, compared *one, scores *scored) {
    snug_context *context = open->memory.context;
    row_peak *peaks = one->logits->peaks;
    if (runs_in_quantized_kernels(&open->arithmetic) || one->why_rescored) {
        one->confirmed = (confirmation){scored->positions, team_leads(context) ? scores_kld(scored) : NAN, NAN, 0,
                                        .agrees = !one->why_rescored};
        return true;
    }
    excerpt part;
    return (!peaks || team_sum(context, TEAM_FLOAT, peaks, open->rows.count * sizeof *peaks, 0)) &&
           (!team_leads(context) ||
            (excerpt_choose(&open->memory, scored, peaks, &one->file, &part) &&
             confirm_scores(scored, &part, open->sides[0].logits, &one->file, &open->arithmetic, &one->confirmed))) &&
           team_tell(context, &one->confirmed, sizeof one->confirmed) &&
           (one->confirmed.agrees || settle_disagreement(open, one, scored));
}

bool comparison_score(comparison *open, scores *out) {
    bool ok = score_candidates(open, out);
    for (size_t i = 1; ok && i < open->count; i++)
        ok = (!team_leads(open->memory.context) || comparison_check_alignment(open, i, &out[i - 1])) &&
             (open->sides[i].kind != STORED_MODEL || confirm_candidate(open, &open->sides[i], &out[i - 1]));
    return ok;
}
