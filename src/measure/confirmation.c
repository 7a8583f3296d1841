#include "measure/confirmation.h"

#include "measure/walk.h"

#include <inttypes.h>
#include <math.h>

/* libllama's kernels may be thirty times slower than a replay. These keep them under a tenth of a fit. */
enum { ENOUGH_TOKENS = 120, MOST_ROWS = 16, POSITIONS_AFTER_A_PEAK = 8 };
/* A block of 32 such activations sums to an eighth of F16's range. Smaller peaks are not worth a long row. */
static const float RISKY_ACTIVATION = 256;

/* Activations round chaotically, and libllama keeps its cache in f16. Float activations leave out a real cost. */
typedef struct {
    double share, kld; /* the gap may be this share of the KLD, and this much more */
} tolerance;
static const tolerance EXCERPT_TOLERANCE = {0.5, 0.003}, WORST_ROWS_TOLERANCE = {1, 0.001}, FLOAT_TOLERANCE = {1, 0.03};
static const double STANDARD_ERRORS = 3;
/* One position alone is evidence if it differs by this many nats, and this many times the mean KLD more. */
static const double GROSS_KLD = 4, GROSS_TIMES_MEAN = 20;

static const row_scores *loudest_left(const scores *scored, const row_peak *peaks, const bool *taken) {
    const row_scores *loudest = NULL;
    for (const row_scores *row = scored->rows; row < scored->rows + scored->row_count; row++)
        if (!taken[row->row] && (!loudest || (peaks && peaks[row->row].size > peaks[loudest->row].size)))
            loudest = row;
    return loudest;
}

bool excerpt_choose(pool *memory, const scores *scored, const row_peak *peaks, excerpt *out) {
    const panel *whole = scored->source;
    size_t *selection = POOL_ARRAY(memory, size_t, MOST_ROWS);
    bool *taken = POOL_ARRAY(memory, bool, whole->count);
    /* Replies may be few and late in a row, so every position confirms. */
    row_label *labels = whole->labels ? pool_copy(memory, whole->labels, whole->count * sizeof *labels) : NULL;
    for (size_t i = 0; labels && i < whole->count; i++)
        labels[i].replies.length = 0;
    *out = (excerpt){{.rows = POOL_ARRAY(memory, token_row, whole->count),
                      .labels = labels,
                      .count = whole->count,
                      .vocabulary = whole->vocabulary},
                     {&out->rows, selection, .from = scored->from, .phase = "confirming in libllama"},
                     0};
    while (!memory->failed && out->rows.tokens < ENOUGH_TOKENS && out->request.selected < MOST_ROWS) {
        const row_scores *next = loudest_left(scored, peaks, taken);
        if (!next)
            break;
        row_peak peak = peaks ? peaks[next->row] : (row_peak){0};
        int64_t end = scored->from + CONFIRMING_TILE_POSITIONS;
        if (out->request.selected == 0 && peak.size >= RISKY_ACTIVATION)
            end = MAX(end, (int64_t)peak.position + POSITIONS_AFTER_A_PEAK);
        token_row *row = &out->rows.rows[next->row];
        *row = (token_row){whole->rows[next->row].tokens, MIN(whole->rows[next->row].length, end + 1)};
        out->rows.tokens += row->length;
        out->largest_activation = MAX(out->largest_activation, peak.size);
        taken[next->row] = true;
        selection[out->request.selected++] = next->row;
    }
    return !memory->failed;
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

static confirmation after_nan(const scores *scored, const excerpt *part) {
    confirmation found = {request_positions(&part->request), .engine_kld = INFINITY};
    for (size_t k = 0; k < part->request.selected; k++) {
        row_scores row = *scores_find_row(scored, part->request.selection[k]);
        row.count = scored_positions(part->rows.rows[row.row], scored->from);
        found.replay_kld += row_scores_kld(&row) * (double)row.count / (double)found.positions;
    }
    return found;
}

/* Only the first row may be long. */
static void shorten_to_fit(snug_context *context, const excerpt *part, const model_arithmetic *how) {
    if (side_may_confirm(context, &part->rows, how))
        return;
    context_note(context, "The confirmation ends before the largest activation, since %s.", snug_error(context));
    context_forget_error(context);
    part->rows.rows[part->request.selection[0]].length = how->confirmable_tokens;
}

bool confirm_scores(const scores *scored, const excerpt *part, side *reference, const model_file *candidate,
                    const model_arithmetic *how, confirmation *out) {
    snug_context *context = reference->memory.context;
    pool memory = {.context = context};
    scored = scored->whole ? scored->whole : scored;
    shorten_to_fit(context, part, how);
    side *engine = side_to_confirm(context, candidate, &part->rows, how);
    scores live;
    bool ok = engine && score_sides(&memory, &part->request, reference, &engine, 1, &live);
    if (ok) {
        judge(scored, &live, how->activations, out);
    } else if ((ok = context_error_kind(context) == ERROR_NOT_FINITE)) {
        context_forget_error(context);
        *out = after_nan(scored, part);
    }
    out->largest_activation = part->largest_activation;
    side_close(engine);
    pool_free(&memory);
    return ok;
}

json_t *confirmation_to_json(const confirmation *found) {
    return json_pack("{s:I, s:o, s:o, s:o, s:b}", "positions", (json_int_t)found->positions, "engine_kld",
                     result_real(found->engine_kld), "replay_kld", result_real(found->replay_kld), "largest_activation",
                     result_real(found->largest_activation > 0 ? found->largest_activation : NAN), "agrees",
                     found->agrees);
}

const char *confirmation_explain(pool *memory, const confirmation *found, activation_mode replayed_with) {
    const char *cause =
        found->largest_activation >= RISKY_ACTIVATION
            ? pool_format(memory,
                          "its activations reach %.0f, which can overflow the F16 values in llama.cpp's kernels",
                          found->largest_activation)
        : replayed_with == ACTIVATIONS_FLOAT
            ? "the CPU rounds activations to 8 bits, which --activations float leaves out"
            : "llama.cpp's arithmetic differs from snug's replay on this model";
    const char *engine = isfinite(found->engine_kld) ? pool_format(memory, "a KLD of %.3g", found->engine_kld) : "NaN";
    return cause && engine
               ? pool_format(memory, "on %" PRId64 " positions libllama gives %s where snug's replay gives %.3g: %s",
                             found->positions, engine, found->replay_kld, cause)
               : NULL;
}
