/* `snug gate`: from the user's paths to an evaluation set and its candidate. */
#include "base/input_watch.h"
#include "compare/comparison.h"
#include "compare/rows.h"
#include "device/device.h"
#include "gate/run.h"
#include "panel/capture_plan.h"

/* Unless the user chose the rows, those of one stored side must not leave any of the other's unjudged. */
static bool check_candidates_own_rows(const comparison *open, const snug_gate_options *options) {
    snug_context *context = open->memory.context;
    const compared *other = &open->sides[1];
    if (rows_are_given(&options->rows))
        return true;
    panel planned = {0};
    bool is_plan = other->kind == STORED_DUMP && !file_is_folder(other->path);
    bool ok = !is_plan || panel_load_plan(context, other->path, NULL, &planned);
    size_t count = is_plan ? planned.count : other->captured.rows.count;
    panel_free(&planned);
    return ok && (count <= open->rows.count ||
                  fail(context,
                       "%s holds %zu rows and the reference only %zu; to judge some of them, name those with --panel",
                       other->path, count, open->rows.count));
}

static bool check_text_options(const comparison *open, const gate_rule *rule, const snug_gate_options *options) {
    snug_context *context = open->memory.context;
    if (options->decisions.pointer_head || options->decisions.temperature)
        return fail(context, "--pointer-head and --temperature need --decisions");
    const side *reference = open->sides[0].logits;
    if (rule_has_bound_on(rule, &STATISTICS[STATISTIC_COSINE]) &&
        (!reference->width || reference->width != open->sides[1].logits->width))
        return fail(context, "rule %s bounds the cosine of hidden states, which these sides do not both hold",
                    rule->name);
    return check_candidates_own_rows(open, options) && rule_check_rows(context, rule, &open->rows, false);
}

static bool gate_running_text(pool *memory, const snug_gate_options *options, gate_request *request, json_t *result) {
    snug_compare_options sides = {
        options->reference, {&options->candidate, 1}, options->rows, .arithmetic = options->arithmetic};
    comparison open;
    bool ok = comparison_open(memory->context, &sides, &open);
    const model_file *file = open.count == 2 && open.sides[1].file.part_count ? &open.sides[1].file : NULL;
    const char *name = file ? file->paths[0] : options->candidate;
    /* The reference opens first, so this tells the sides apart even where they are one file. */
    bool reference_is_open = open.count == 2 && open.sides[0].logits;
    if (!ok && reference_is_open && gate_error_is_nan(memory->context, name)) {
        ok = gate_fail_for_nan(memory, name, result) &&
             (file ? model_add_inputs(memory->context, file, "candidate", result)
                   : result_add_input(memory->context, result, "candidate", options->candidate, NULL, 0));
        comparison_close(&open);
        return ok;
    }
    ok = ok && check_text_options(&open, request->rule, options) &&
         (open.sides[1].kind != STORED_MODEL || side_may_confirm(memory->context, &open.rows, &open.arithmetic)) &&
         comparison_describe(&open, result);
    if (ok) {
        compared *reference = &open.sides[0], *other = &open.sides[1];
        eval_set set = {memory,           &open.rows,      reference->kind == STORED_MODEL ? &reference->file : NULL,
                        open.arithmetic,  .of_text = true, .reference = reference->logits,
                        .from = open.from};
        gate_candidate candidate = {.name = pool_format(memory, "%s", other->logits->name)};
        candidate.keys = other->kind == STORED_MODEL || other->kind == STORED_CAPTURE ? &other->file : NULL;
        /* The gate runs a model itself, since it has more to ask of it than these rows. */
        if (other->kind == STORED_MODEL) {
            candidate.model = &other->file;
            side_close(other->logits);
            other->logits = NULL;
        }
        candidate.logits = other->logits;
        request->vocabulary = open.vocabulary;
        gate_run gate;
        ok = candidate.name && gate_check_request(&set, &candidate, request, result) &&
             (!options->rows_output ||
              output_check(memory->context, options->rows_output, comparison_input_paths(&open), 0)) &&
             gate_evaluate(&set, &candidate, request, result, &gate) &&
             comparison_check_alignment(&open, 1, &gate.found.scored) && gate_save_rows(&gate, options->rows_output);
    }
    comparison_close(&open);
    return ok;
}

snug_result *snug_gate(snug_context *context, const snug_gate_options *options) {
    BEGIN_COMMAND(context);
    if (!options->reference || !options->candidate)
        return fail_null(context, "gate needs a reference and a candidate");
    pool memory = {.context = context};
    gate_rule rule;
    gate_request request = {&rule, .red_arms = true, .red = options->decisions.red, .calibration = options->calibration,
                            .chosen_on = options->chosen_on};
    /* Of all sides, only probabilities are text. */
    bool of_decisions = (file_hides_kind(options->reference) && file_hides_kind(options->candidate)) ||
                        options->decisions.path || answers_are_in(options->reference) ||
                        answers_are_in(options->candidate);
    json_t *result = result_new(context, "snug.gate/1");
    bool ok = result && rule_load(&memory, options->rule, &rule) && rule_record(context, &rule, "rule", result) &&
              (of_decisions ? gate_decisions : gate_running_text)(&memory, options, &request, result) &&
              device_record(context, result);
    ok = inputs_held(context, ok);
    pool_free(&memory);
    return result_finish(result, ok);
}
