/* `snug compare`: scores, pools, and lays out the result. */
#include "base/team.h"
#include "compare/comparison_grade.h"
#include "compare/grade/interview.h"
#include "device/device.h"
#include "measure/same_job.h"

enum { ROW_LINE_BYTES = 512 };

static bool add_confirmation(snug_context *context, const compared *one, json_t *candidate) {
    return one->kind != STORED_MODEL ||
           (result_set(context, candidate, "confirmed", confirmation_to_json(&one->confirmed)) &&
            result_set(context, candidate, "arithmetic", json_string(one->logits->arithmetic)) &&
            (!one->why_rescored || result_set(context, candidate, "confirmed.reason", json_string(one->why_rescored))));
}

static bool add_candidate(comparison *open, const compared *one, const scores *scored, uint64_t seed,
                          json_t *candidate) {
    snug_context *context = open->memory.context;
    json_t *summary = summary_json(context, scored, &(summary_request){seed, true, true});
    return summary && (json_object_update_new(candidate, summary) == 0 || fail_out_of_memory(context)) &&
           add_confirmation(context, one, candidate) &&
           result_set(context, candidate, "worst", worst_positions(open->words, scored));
}

/* A winner needs an interval that leaves out zero. */
static json_t *describe_pair(json_int_t first, json_int_t second, kld_difference found) {
    bool is_won = interval_is_known(found.kld) && (found.kld.high < 0 || found.kld.low > 0);
    return json_pack("{s:I, s:I, s:{s:o, s:o, s:I, s:I}, s:o}", "first", first, "second", second, "kld", "mean",
                     result_real(found.kld.mean), "ci95", interval_json(found.kld), "rows_first_wins",
                     (json_int_t)found.rows_first_wins, "rows_second_wins", (json_int_t)found.rows_second_wins,
                     "winner", is_won ? json_integer(found.kld.high < 0 ? first : second) : json_null());
}

static bool add_pairs(snug_context *context, const scores *scored, size_t count, uint64_t seed, json_t *result) {
    json_t *pairs = json_array();
    bool ok = result_set(context, result, "pairs", pairs);
    for (size_t first = 0; ok && first < count; first++) {
        for (size_t second = first + 1; ok && second < count; second++) {
            kld_difference found;
            ok = summary_difference(context, &scored[first], &scored[second], seed, &found) &&
                 result_append(context, pairs, describe_pair((json_int_t)first, (json_int_t)second, found));
        }
    }
    return ok;
}

static json_t *describe_row(const char *candidate, const scores *scored, const row_scores *row, const exposure *seen) {
    const row_label *label = &scored->source->labels[row->row];
    double largest = 0, same = 0, reference_nll = 0, candidate_nll = 0, change = 0, count = (double)row->count;
    for (const position_score *at = row->positions; at < row->positions + row->count; at++) {
        largest = MAX(largest, at->kld);
        same += at->reference_top == at->candidate_top;
        reference_nll += at->reference_nll;
        candidate_nll += at->candidate_nll;
        change += score_probability_change(at);
    }
    return json_pack("{s:s, s:o, s:s, s:s, s:s, s:s, s:I, s:o, s:o, s:f, s:o, s:o, s:o, s:s, s:o}", "schema",
                     "snug.row/1", "candidate", result_text(candidate), "id", label->id, "domain", label->domain,
                     "document", label->document, "token_ids_sha256", label->token_hash.hex, "positions",
                     (json_int_t)row->count, "kld", result_real(row_scores_kld(row)), "kld_max", result_real(largest),
                     "top1", same / count, "dp", result_real(change / count), "reference_nll",
                     result_real(reference_nll / count), "candidate_nll", result_real(candidate_nll / count),
                     "exposure", exposure_name(seen->label), "overlap", result_real(seen->row_overlap[row->row]));
}

static bool write_rows(comparison *open, const scores *scored, output_file *file) {
    bool ok = true;
    for (size_t index = 1; ok && index < open->count; index++, scored++) {
        exposure seen;
        ok = comparison_exposure(open, index, &seen);
        for (size_t i = 0; ok && i < scored->row_count; i++)
            ok = output_write_json_line(file, describe_row(open->sides[index].path, scored, &scored->rows[i], &seen));
    }
    return ok && output_commit(file);
}

/* All that can fail before the scores are there. */
static bool start_result(comparison *open, const char *rows_path, output_file *rows_file, json_t *result) {
    snug_context *context = open->memory.context;
    if (rows_path && !(output_check(context, rows_path, comparison_input_paths(open),
                                    (open->count - 1) * open->rows.count * ROW_LINE_BYTES) &&
                       output_open(context, rows_path, rows_file)))
        return false;
    bool ok = comparison_describe(open, result) && result_set(context, result, "positions", json_null()) &&
              result_set(context, result, "candidates", json_array());
    for (size_t i = 1; ok && i < open->count; i++)
        ok = result_append(context, json_object_get(result, "candidates"), comparison_describe_candidate(open, i));
    return ok && !open->memory.failed;
}

static bool finish_result(comparison *open, const snug_compare_options *options, const scores *scored, json_t *result) {
    snug_context *context = open->memory.context;
    uint64_t seed = options->seed.given ? (uint64_t)options->seed.value : BOOTSTRAP_DEFAULT_SEED;
    size_t count = options->candidates.count;
    bool ok = result_set(context, result, "settings.seed", json_integer((json_int_t)seed)) &&
              result_set(context, result, "positions", json_integer(scored->positions));
    for (size_t i = 0; ok && i < count; i++)
        ok = add_candidate(open, &open->sides[i + 1], &scored[i], seed,
                           json_array_get(json_object_get(result, "candidates"), i));
    return ok && add_pairs(context, scored, count, seed, result) &&
           comparison_grade(open, options->answers, scored, json_object_get(result, "candidates")) &&
           device_record(context, result);
}

snug_result *snug_compare(snug_context *context, const snug_compare_options *options) {
    BEGIN_COMMAND(context);
    json_t *result = result_new(context, "snug.compare/1");
    team ranks;
    comparison open = {0};
    output_file rows_file = {0};
    scores *scored = NULL;
    bool ok = team_begin(context, &ranks), leads = team_leads(context);
    const char *rows_path = leads ? options->rows_output : NULL;
    ok = ok && interview_check_count(context, options->answers) && comparison_open(context, options, &open) && result &&
         start_result(&open, rows_path, &rows_file, result) && ranks_require_same_job(context, result, &open.rows) &&
         (scored = POOL_ARRAY(&open.memory, scores, options->candidates.count)) && comparison_score(&open, scored) &&
         (!leads || finish_result(&open, options, scored, result)) &&
         (!rows_path || write_rows(&open, scored, &rows_file));
    output_close(&rows_file);
    comparison_close(&open);
    return team_end(context, result, ok);
}
