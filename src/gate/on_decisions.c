/* `snug gate` and `snug compare` on decision rows: from the user's paths to an evaluation set and its candidates. */
#include "base/input_watch.h"
#include "device/device.h"
#include "gate/run.h"
#include "source/source.h"

typedef struct {
    const char *path;
    model_file file;
    answer_file answers;
    const model_file *model;   /* &file, or ... */
    const answer_file *stored; /* ... &answers */
} decision_side;

typedef struct {
    decision_side *sides; /* the reference, then the candidates */
    size_t count;
    const model_file *vocabulary; /* the first model among them, if any */
    tokenizer *words;
    eval_set set;
} open_decisions;

static bool open_side(pool *memory, const char *path, const char *role, decision_side *out, json_t *result) {
    snug_context *context = memory->context;
    out->path = path;
    if (file_exists(path) && !file_is_folder(path) && !model_has_magic(path)) {
        out->stored = &out->answers;
        return answers_load(memory, path, &out->answers) && result_add_input(context, result, role, path, NULL, 0);
    }
    if (!source_open(context, path, MODEL_WITH_DATA, &out->file))
        return false;
    out->model = &out->file;
    return model_add_inputs(context, out->model, role, result);
}

static bool check_sides(snug_context *context, const open_decisions *open, const snug_rows_options *rows,
                        const char *decisions) {
    const decision_side *end = open->sides + open->count;
    bool runs = open->vocabulary;
    for (const decision_side *one = open->sides; one < end; one++)
        if (runs && !decisions && one->stored && !one->stored->count)
            return fail(context, "%s is empty", one->path);
    if (!decisions_check_options(context, rows))
        return false;
    if (runs != (decisions != NULL))
        return fail(context, runs ? "a model needs the prompts behind these probabilities: add --decisions FILE"
                                  : "both sides are probabilities, so --decisions has nothing to run");
    for (const decision_side *one = open->sides; one < end; one++)
        if (one->model && one->model != open->vocabulary &&
            !tokenizers_require_same(context, open->vocabulary, one->model))
            return false;
    return true;
}

static bool check_stored_rows(const open_decisions *open, const char *owner) {
    const eval_set *set = &open->set;
    for (const decision_side *one = open->sides; one < open->sides + open->count; one++) {
        if (one->stored && decisions_expect_replies(set->decisions))
            return fail(set->memory->context, "the rows of %s expect replies, so %s must be a model", owner, one->path);
        if (one->stored && !answers_check_rows(set->memory, one->stored, set->rows->labels, set->rows->count, owner))
            return false;
    }
    return true;
}

/* Call close_all whatever the outcome. */
static bool open_all(pool *memory, const snug_compare_options *options, const snug_decision_options *decisions,
                     json_t *result, open_decisions *out) {
    snug_context *context = memory->context;
    *out = (open_decisions){POOL_ARRAY(memory, decision_side, 1 + options->candidates.count), .set.memory = memory};
    eval_set *set = &out->set;
    bool ok = out->sides && arithmetic_parse(context, &options->arithmetic, &set->how);
    for (size_t i = 0; ok && i <= options->candidates.count; i++) {
        ok = open_side(memory, i ? options->candidates.items[i - 1] : options->reference, i ? "candidate" : "reference",
                       &out->sides[out->count++], result);
        out->vocabulary = out->vocabulary ? out->vocabulary : out->sides[i].model;
    }
    if (!ok || !check_sides(context, out, &options->rows, decisions->path))
        return false;
    set->model = out->sides->model;
    if (out->vocabulary)
        ok = (set->words = out->words = tokenizer_open(context, out->vocabulary)) &&
             decisions_load(memory, decisions->path, set->words, &set->decisions) &&
             result_add_input(context, result, "decisions", decisions->path, NULL, 0);
    return ok && eval_set_load_head(set, decisions, result) && eval_set_label_rows(set, out->sides->stored) &&
           check_stored_rows(out, decisions->path ? decisions->path : options->reference) &&
           result_set(context, result, "settings.activations",
                      json_string(activation_mode_name(set->how.activations))) &&
           result_set(context, result, "settings.engine", json_boolean(set->how.engine)) &&
           (!options->rows_output || output_check(context, options->rows_output, (snug_strings){0}, 0));
}

static void close_all(open_decisions *open) {
    tokenizer_close(open->words);
    for (size_t i = 0; i < open->count; i++)
        model_close(&open->sides[i].file);
}

static gate_candidate as_candidate(const decision_side *one) {
    return (gate_candidate){one->model ? one->file.paths[0] : one->path, one->model, .stored = one->stored,
                            .keys = one->model};
}

bool gate_decisions(pool *memory, const snug_gate_options *options, gate_request *request, json_t *result) {
    snug_compare_options sides = {options->reference,
                                  {&options->candidate, 1},
                                  options->rows,
                                  options->arithmetic,
                                  .rows_output = options->rows_output};
    open_decisions open;
    bool ok = open_all(memory, &sides, &options->decisions, result, &open);
    if (ok) {
        gate_candidate candidate = as_candidate(&open.sides[1]);
        gate_run gate;
        request->vocabulary = open.vocabulary;
        ok = eval_set_check_rule(&open.set, request->rule) &&
             gate_check_request(&open.set, &candidate, request, result) &&
             eval_set_find_answers(&open.set, open.sides->stored) &&
             gate_evaluate(&open.set, &candidate, request, result, &gate) &&
             gate_save_rows(&gate, options->rows_output);
    }
    close_all(&open);
    return ok;
}

/* A gate without bounds. Only a candidate that gives no figures to trust, as after a NaN, has a verdict. */
static bool measure_candidate(const eval_set *set, const decision_side *one, const gate_request *request,
                              output_file *rows_file, json_t *result) {
    snug_context *context = set->memory->context;
    gate_candidate candidate = as_candidate(one);
    gate_run gate;
    json_t *report = json_pack("{s:o}", "path", result_text(one->path));
    bool ok = result_append(context, json_object_get(result, "candidates"), report) &&
              gate_evaluate(set, &candidate, request, report, &gate);
    if (!ok)
        return false;
    json_object_del(report, "verdict");
    json_object_del(report, "red_arms");
    return (gate.verdict != SNUG_FAIL || result_set(context, result, "verdict", json_string("FAIL"))) &&
           (!rows_file || gate_write_rows(&gate, one->path, rows_file));
}

static bool compare_all(pool *memory, const snug_compare_options *options, const snug_decision_options *decisions,
                        json_t *result) {
    snug_context *context = memory->context;
    gate_rule rule = rule_without_bounds();
    open_decisions open;
    output_file rows_file = {0}, *rows = options->rows_output ? &rows_file : NULL;
    bool ok = open_all(memory, options, decisions, result, &open);
    gate_request request = {&rule, .calibration = options->calibration, .vocabulary = open.vocabulary};
    for (size_t i = 1; ok && i < open.count; i++) {
        gate_candidate candidate = as_candidate(&open.sides[i]);
        ok = gate_check_request(&open.set, &candidate, &request, i == 1 ? result : NULL);
    }
    ok = ok && (!rows || output_open(context, options->rows_output, rows)) &&
         eval_set_find_answers(&open.set, open.sides->stored) &&
         result_set(context, result, "candidates", json_array());
    for (size_t i = 1; ok && i < open.count; i++)
        ok = measure_candidate(&open.set, &open.sides[i], &request, rows, result);
    ok = ok && (!rows || output_commit(rows));
    output_close(&rows_file);
    close_all(&open);
    return ok;
}

snug_result *snug_compare_decisions(snug_context *context, const snug_compare_options *options,
                                    const snug_decision_options *decisions) {
    BEGIN_COMMAND(context);
    if (!options->reference || !options->candidates.count)
        return fail_null(context, "compare needs a reference and a candidate");
    if (!decisions->path)
        return fail_null(context, "--pointer-head and --temperature need --decisions");
    if (context->settings.team && context->settings.team->size > 1)
        return fail_null(context, "decision rows do not split across ranks; run this once");
    if (options->seed.given || decisions->red.count)
        return fail_null(context, "compare takes neither --seed nor --red with --decisions");
    if (options->answers.given)
        return fail_null(context, "--answers is for running text; leave it out with --decisions");
    pool memory = {.context = context};
    json_t *result = result_new(context, "snug.compare_decisions/1");
    bool ok = inputs_held(context,
                          result && compare_all(&memory, options, decisions, result) && device_record(context, result));
    pool_free(&memory);
    return result_finish(result, ok);
}
