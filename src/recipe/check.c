/* snug recipe check */
#include "recipe/findings.h"
#include "recipe/stand_ins.h"
#include "source/source.h"

typedef struct {
    uint64_t tensors, weights, bytes;
} tally;

static void count_tensor(tally *sum, const model_tensor *tensor) {
    sum->tensors++;
    sum->weights += model_tensor_weights(tensor);
    sum->bytes += tensor->bytes;
}

static json_t *bits_per_weight(tally sum) {
    return result_real(8.0 * (double)sum.bytes / (double)sum.weights);
}

/* Adds `tensors` and `bytes` for what the rule takes and the tool does not skip; a NULL rule stands for the base. */
static json_t *with_taken(json_t *object, const recipe *rules, const recipe_rule *rule, const applied_recipe *applied) {
    json_t *names = json_array();
    tally sum = {0};
    bool ok = true;
    for (size_t i = 0; ok && i < applied->count; i++) {
        const model_tensor *tensor = &applied->written[i];
        if (applied->taken_by[i] != rule ||
            (quantizer_skips(rules->dialect, &applied->source[i]) && (!rule || rule->type.id != tensor->type.id)))
            continue;
        count_tensor(&sum, tensor);
        ok = json_array_append_new(names, result_text(tensor->name)) == 0;
    }
    ok = json_object_set_new(object, "tensors", names) == 0 && ok &&
         json_object_set_new(object, "bytes", json_integer((json_int_t)sum.bytes)) == 0;
    return result_finish(object, ok);
}

static json_t *describe_rules(const recipe *rules, const applied_recipe *applied) {
    json_t *list = json_array();
    bool ok = true;
    for (const recipe_rule *rule = rules->rules; ok && rule < rules->rules + rules->count; rule++) {
        json_t *item =
            json_pack("{s:i, s:s, s:s}", "line", rule->line, "pattern", rule->pattern, "type", rule->type.name);
        ok = json_array_append_new(list, applied ? with_taken(item, rules, rule, applied) : item) == 0;
    }
    return result_finish(list, ok);
}

static json_t *describe_tensors(const applied_recipe *applied) {
    json_t *list = json_array();
    bool ok = true;
    for (size_t i = 0; ok && i < applied->count; i++) {
        const model_tensor *tensor = &applied->written[i];
        json_t *line = applied->taken_by[i] ? json_integer(applied->taken_by[i]->line) : json_null();
        ok = json_array_append_new(list,
                                   json_pack("{s:o, s:s, s:I, s:o}", "name", result_text(tensor->name), "type",
                                             tensor->type.name, "bytes", (json_int_t)tensor->bytes, "line", line)) == 0;
    }
    return result_finish(list, ok);
}

static bool add_sizes(snug_context *context, json_t *result, const model_file *model, const applied_recipe *applied) {
    tally total = {0}, by_type[TENSOR_TYPE_ID_LIMIT] = {{0}};
    for (size_t i = 0; i < applied->count; i++) {
        count_tensor(&total, &applied->written[i]);
        count_tensor(&by_type[applied->written[i].type.id], &applied->written[i]);
    }
    json_t *types = json_array();
    bool ok = true;
    for (int id = 0; ok && id < TENSOR_TYPE_ID_LIMIT; id++) {
        tally sum = by_type[id];
        tensor_type type = tensor_type_of(id);
        ok = !sum.tensors ||
             json_array_append_new(types, json_pack("{s:s, s:I, s:I, s:o}", "type", type.name, "tensors",
                                                    (json_int_t)sum.tensors, "bytes", (json_int_t)sum.bytes,
                                                    "bits_per_weight", bits_per_weight(sum))) == 0;
    }
    uint64_t bytes = 0;
    return result_set(context, result, "types", result_finish(types, ok)) &&
           recipe_file_bytes(context, model, applied, &bytes) &&
           result_set(context, result, "bytes", json_integer((json_int_t)bytes)) &&
           result_set(context, result, "tensor_bytes", json_integer((json_int_t)total.bytes)) &&
           result_set(context, result, "bits_per_weight", bits_per_weight(total));
}

static bool add_findings(json_t *result, const recipe *rules, const applied_recipe *applied, const model_file *model,
                         bool strict) {
    snug_context *context = rules->memory.context;
    finding_list findings = {.context = context, .list = json_array()};
    if (!result_set(context, result, "findings", findings.list) || !recipe_find_all(&findings, rules, applied, model))
        return false;
    const model_tensor *stop = model ? applied->stops_at : NULL;
    if (stop && !applied->taken_by[stop - applied->source] &&
        !finding_add(&findings, &(recipe_rule){.pattern = "--base"}, FINDING_ERROR, "row-length",
                     "no rule takes %s, and llama-quantize cannot write it in the base type; give it a rule",
                     stop->name))
        return false;
    bool failed = findings.counts[FINDING_ERROR] || (strict && findings.counts[FINDING_WARNING]);
    return result_set(context, result, "errors", json_integer(findings.counts[FINDING_ERROR])) &&
           result_set(context, result, "warnings", json_integer(findings.counts[FINDING_WARNING])) &&
           result_set(context, result, "verdict", json_string(failed ? "FAIL" : "PASS"));
}

static bool check(json_t *result, recipe *rules, const model_file *model, const snug_recipe_check_options *options) {
    pool *memory = &rules->memory;
    snug_context *context = memory->context;
    size_t count = model ? model->tensor_count : 0;
    const model_tensor *tensors = model ? model->tensors : recipe_stand_ins(memory, rules, 1, &count);
    if (!count)
        return model && fail(context, "%s has no tensors", options->model);
    tensor_type base;
    applied_recipe applied;
    bool ok = recipe_parse_base(context, options->base, &base) &&
              recipe_apply(memory, rules, &base, tensors, count, &applied) &&
              result_set(context, result, "settings.format", json_string(recipe_format_name(rules->dialect))) &&
              result_set(context, result, "settings.base", json_string(base.name)) &&
              result_set(context, result, "settings.strict", json_boolean(options->strict)) &&
              add_findings(result, rules, &applied, model, options->strict) &&
              result_set(context, result, "rules", describe_rules(rules, model ? &applied : NULL));
    if (!ok || !model)
        return ok;
    return result_set(context, result, "base",
                      with_taken(json_pack("{s:s}", "type", base.name), rules, NULL, &applied)) &&
           result_set(context, result, "tensors", describe_tensors(&applied)) &&
           (applied.stops_at ? result_set(context, result, "stops_at", result_text(applied.stops_at->name))
                             : add_sizes(context, result, model, &applied)) &&
           model_add_header_input(context, model, "model", result);
}

snug_result *snug_recipe_check(snug_context *context, const snug_recipe_check_options *options) {
    BEGIN_COMMAND(context);
    if (!options->recipe)
        return fail_null(context, "recipe check needs a recipe");
    json_t *result = result_new(context, "snug.recipe_check/1");
    recipe rules = {0};
    model_file model = {0};
    bool ok = result && recipe_load(context, options->recipe, &rules) && recipe_add_input(&rules, "recipe", result) &&
              recipe_parse_format(context, options->format, &rules.dialect) &&
              (!options->model || source_open(context, options->model, MODEL_HEADER_ONLY, &model)) &&
              check(result, &rules, options->model ? &model : NULL, options);
    model_close(&model);
    recipe_free(&rules);
    return result_finish(result, ok);
}
