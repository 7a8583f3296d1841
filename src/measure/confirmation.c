#include "measure/confirmation_parts.h"

#include "measure/walk.h"

#include <inttypes.h>
#include <math.h>

/* libllama's kernels may be thirty times slower than a replay. These keep them under a tenth of a fit. */
enum { ENOUGH_TOKENS = 120 };

/* Activations round chaotically, and libllama keeps its cache in f16. Float activations leave out a real cost. */
typedef struct {
    double share, kld; /* the gap may be this share of the KLD, and this much more */
} tolerance;
static const tolerance EXCERPT_TOLERANCE = {0.5, 0.003}, WORST_ROWS_TOLERANCE = {1, 0.001}, FLOAT_TOLERANCE = {1, 0.03};
static const double STANDARD_ERRORS = 3;
/* One position alone is evidence if it differs by this many nats, and this many times the mean KLD more. */
static const double GROSS_KLD = 4, GROSS_TIMES_MEAN = 20;

bool excerpt_choose(pool *memory, const scores *scored, const row_peak *peaks, const model_file *candidate,
                    excerpt *out) {
    const panel *whole = scored->source;
    excerpt_maker maker = {memory->context,
                           scored,
                           peaks,
                           POOL_ARRAY(memory, bool, whole->count),
                           POOL_ARRAY(memory, size_t, EXCERPT_MOST_ROWS),
                           out};
    /* Replies may be few and late in a row, so every position confirms. */
    row_label *labels = whole->labels ? pool_copy(memory, whole->labels, whole->count * sizeof *labels) : NULL;
    for (size_t i = 0; labels && i < whole->count; i++)
        labels[i].replies.length = 0;
    *out = (excerpt){{.rows = POOL_ARRAY(memory, token_row, whole->count),
                      .labels = labels,
                      .count = whole->count,
                      .vocabulary = whole->vocabulary},
                     {&out->rows, maker.selection, .from = scored->from, .phase = "confirming in libllama"},
                     0};
    if (memory->failed)
        return false;
    if (candidate->runtime == RUNTIME_IK)
        return excerpt_fill_for_ik(&maker, candidate);
    for (const row_scores *next; out->rows.tokens < ENOUGH_TOKENS && (next = excerpt_loudest_left(&maker));) {
        int64_t past_peak = out->request.selected ? 0 : excerpt_end_past_peak(&maker, next->row);
        excerpt_add_row(&maker, next->row, MAX(scored->from + CONFIRMING_TILE_POSITIONS, past_peak) + 1);
    }
    return true;
}

static double tolerated_gap(tolerance of_8_bits, activation_mode replayed_with, double kld) {
    tolerance allowed = replayed_with == ACTIVATIONS_FLOAT ? FLOAT_TOLERANCE : of_8_bits;
    return allowed.share * kld + allowed.kld;
}

bool worst_rows_agree(const confirmation *found, activation_mode replayed_with) {
    return found->engine_kld <=
           found->replay_kld + tolerated_gap(WORST_ROWS_TOLERANCE, replayed_with, found->replay_kld);
}

/* The two agree unless they differ by more than chance and known arithmetic explain. */
static void judge(const scores *replayed, const scores *live, activation_mode replayed_with, confirmation *out) {
    double count = (double)live->positions, squares = 0, widest = 0;
    *out = (confirmation){.positions = live->positions};
    for (const row_scores *row = live->rows; row < live->rows + live->row_count; row++) {
        const row_scores *earlier = scores_find_row(replayed, row->row);
        for (int64_t i = 0; i < row->count; i++) {
            double engine = row->positions[i].kld, replay_kld = earlier->positions[i].kld;
            out->engine_kld += engine / count;
            out->replay_kld += replay_kld / count;
            squares += (engine - replay_kld) * (engine - replay_kld) / count;
            widest = fmax(widest, fabs(engine - replay_kld));
        }
    }
    double gap = fabs(out->engine_kld - out->replay_kld), least = fmin(out->engine_kld, out->replay_kld);
    double chance = STANDARD_ERRORS * sqrt(fmax(squares - gap * gap, 0) / count);
    out->agrees =
        out->engine_kld == out->replay_kld || (gap <= tolerated_gap(EXCERPT_TOLERANCE, replayed_with, least) + chance &&
                                               widest <= GROSS_KLD + GROSS_TIMES_MEAN * least);
}

/* Only the first row may be long. */
static void shorten_to_fit(snug_context *context, const excerpt *part, const model_arithmetic *how) {
    if (side_may_confirm(context, &part->rows, how))
        return;
    context_note(context, "The confirmation ends before the largest activation, since %s.", snug_error(context));
    context_forget_error(context);
    part->rows.rows[part->request.selection[0]].length = how->confirmable_tokens;
}

static bool confirm_in_libllama(const scores *scored, const excerpt *part, side *reference, const model_file *candidate,
                                const model_arithmetic *how, confirmation *out) {
    snug_context *context = reference->memory.context;
    pool memory = {.context = context};
    shorten_to_fit(context, part, how);
    side *engine = side_to_confirm(context, candidate, &part->rows, how);
    scores live;
    bool ok = engine && score_sides(&memory, &part->request, reference, &engine, 1, &live);
    if (ok) {
        judge(scored, &live, how->activations, out);
    } else if ((ok = context_error_kind(context) == ERROR_NOT_FINITE)) {
        context_forget_error(context);
        *out = (confirmation){request_positions(&part->request), INFINITY,
                              .replay_kld = excerpt_replayed_kld(scored, part)};
    }
    side_close(engine);
    pool_free(&memory);
    return ok;
}

bool confirm_scores(const scores *scored, const excerpt *part, side *reference, const model_file *candidate,
                    const model_arithmetic *how, confirmation *out) {
    scored = scored->whole ? scored->whole : scored;
    bool in_ik = candidate->runtime == RUNTIME_IK;
    if (!(in_ik ? confirm_in_ik(scored, part, reference, candidate, out)
                : confirm_in_libllama(scored, part, reference, candidate, how, out)))
        return false;
    if (in_ik && !out->gap)
        out->agrees = fabs(out->engine_kld - out->replay_kld) <=
                      tolerated_gap(EXCERPT_TOLERANCE, how->activations, fmin(out->engine_kld, out->replay_kld));
    out->largest_activation = part->largest_activation;
    return true;
}

const char *confirmation_gap_text(const confirmation *found) {
    static const char *const REASONS[] = {
        [UNCONFIRMED_WITHOUT_TOOLS] = "only ik_llama.cpp runs this file; name its programs with --runtime-tools",
        [UNCONFIRMED_ON_THESE_ROWS] = "ik_llama.cpp's llama-perplexity scores the second halves of rows that start as "
                                      "the model's texts do, and no row was scored so",
        [UNCONFIRMED_ON_DECISIONS] = "only ik_llama.cpp runs this file, and its programs do not score options"};
    return REASONS[found->gap];
}

json_t *confirmation_to_json(const confirmation *found) {
    return json_pack("{s:I, s:o, s:o, s:o, s:o, s:s*, s:s*}", "positions", (json_int_t)found->positions, "engine_kld",
                     result_real(found->engine_kld), "replay_kld", result_real(found->replay_kld), "largest_activation",
                     result_real(found->largest_activation > 0 ? found->largest_activation : NAN), "agrees",
                     found->gap ? json_null() : json_boolean(found->agrees), "runtime",
                     found->runtime == RUNTIME_IK ? runtime_name(RUNTIME_IK) : NULL, "unconfirmed",
                     confirmation_gap_text(found));
}

const char *confirmation_explain(pool *memory, const confirmation *found, activation_mode replayed_with) {
    const char *runtime = runtime_name(found->runtime),
               *cause =
                   found->largest_activation >= RISKY_ACTIVATION
                       ? pool_format(memory,
                                     "its activations reach %.0f, which can overflow the F16 values in %s's kernels",
                                     found->largest_activation, runtime)
                   : replayed_with == ACTIVATIONS_FLOAT
                       ? "the CPU rounds activations to 8 bits, which --activations float leaves out"
                       : pool_format(memory, "%s's arithmetic differs from snug's replay on this model", runtime);
    const char *engine = isfinite(found->engine_kld) ? pool_format(memory, "a KLD of %.3g", found->engine_kld) : "NaN";
    return cause && engine
               ? pool_format(memory, "on %" PRId64 " positions %s gives %s where snug's replay gives %.3g: %s",
                             found->positions, found->runtime == RUNTIME_IK ? runtime : "libllama", engine,
                             found->replay_kld, cause)
               : NULL;
}
