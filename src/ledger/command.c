/* snug ledger, and the same result for a file that `fit` has written. */
#include "base/input_watch.h"
#include "ledger/ledger.h"

#include "base/result.h"
#include "base/text.h"
#include "format/model_layout.h"
#include "format/recipe.h"
#include "hub/name.h"
#include "ledger/budget.h"
#include "source/source.h"

#include <string.h>

#define MAX_LOG_BYTES (1024 * MEBIBYTE)

typedef struct {
    pool memory;
    source_gguf found;
    model_file model;
    recipe rules;
    size_t unmatched; /* matrices that the recipe leaves as they are */
    server_log *log;
    ledger_subject subject;
    server_settings settings;
    ledger book;
    digest log_hash;
    uint64_t log_bytes;
} ledger_run;

static bool check_options(snug_context *context, const snug_ledger_options *options) {
    if (!options->model)
        return fail(context, "ledger needs a model");
    if (options->verify && (options->log || options->recipe))
        return fail(context, "--verify boots the file as it is, so it cannot go with %s",
                    options->log ? "--log" : "--recipe");
    return options->verify || !options->server || fail(context, "--server names the program for --verify");
}

static tensor_type *types_from_recipe(ledger_run *run, const char *source) {
    snug_context *context = run->memory.context;
    tensor_type *types = POOL_ARRAY(&run->memory, tensor_type, run->model.tensor_count);
    if (!types || !recipe_load(context, source, &run->rules))
        return NULL;
    for (size_t i = 0; i < run->model.tensor_count; i++) {
        const model_tensor *tensor = &run->model.tensors[i];
        const recipe_rule *rule = NULL;
        types[i] = tensor->type;
        if (tensor_protection(tensor))
            continue;
        if (!recipe_match_in_model(&run->rules, model_is_tied(&run->model), tensor->name, &rule))
            return NULL;
        rule = !rule && run->rules.base.line ? &run->rules.base : rule;
        if (rule && tensor->shape[0] % rule->type.block)
            return fail_null(context, "%s, line %d: %s needs rows divisible by %d, and those of %s have %lld",
                             run->rules.label, rule->line, rule->type.name, rule->type.block, tensor->name,
                             (long long)tensor->shape[0]);
        types[i] = rule ? rule->type : tensor->type;
        run->unmatched += !rule;
    }
    return types;
}

static bool read_log(ledger_run *run, const char *path, snug_serving *given) {
    snug_context *context = run->memory.context;
    mapped_file file = {0};
    run->log = POOL_ARRAY(&run->memory, server_log, 1);
    bool ok =
        run->log && file_map(context, path, &file) &&
        (file.size <= MAX_LOG_BYTES || fail(context, "%s is longer than 1 GiB; keep the part with the boot", path)) &&
        server_log_parse(context, path, (const char *)file.bytes, file.size, run->log) &&
        hash_bytes(context, file.bytes, file.size, &run->log_hash);
    /* A running server goes on writing, so the result names just the part that was read. */
    run->log_bytes = file.size;
    input_let_grow(context, path);
    file_unmap(&file);
    if (ok)
        server_log_fill(run->log, given);
    return ok;
}

static bool follow_runtime(ledger_run *run, const snug_ledger_options *options, const tensor_type *types,
                           snug_serving *given) {
    given->is_ik |= run->model.runtime == RUNTIME_IK;
    for (size_t i = 0; types && i < run->model.tensor_count; i++)
        given->is_ik |= !types[i].standard;
    if (given->is_ik)
        serving_turn_to_ik(&run->model, given);
    return !given->is_ik || !options->verify ||
           fail(run->memory.context, "--verify reads llama.cpp's log, and only ik_llama.cpp serves this file");
}

static bool compute(ledger_run *run, const snug_ledger_options *options) {
    snug_context *context = run->memory.context;
    snug_serving given = options->serving;
    const tensor_type *types = NULL;
    model_extent extent = options->verify ? MODEL_WITH_DATA : MODEL_HEADER_ONLY;
    return source_find(&run->memory, options->model, extent, NULL, &run->found) &&
           source_open_found(context, &run->found, extent, &run->model) &&
           source_refuse_capture(context, options->model, &run->model) &&
           source_fetch_companions(&run->memory, options->model, NULL, &given) &&
           (!options->recipe || (types = types_from_recipe(run, options->recipe))) &&
           (!options->log || read_log(run, options->log, &given)) && follow_runtime(run, options, types, &given) &&
           ledger_subject_open(context, &run->model, types, &given, &run->subject) &&
           settings_resolve(&run->memory, &given, run->subject.model.training_context, run->subject.model.layers,
                            &run->settings) &&
           ledger_compute(&run->subject, &run->settings, &run->book) &&
           (!run->log || ledger_follow_split(&run->subject, run->log, &run->settings, &run->book));
}

static bool add_recipe(ledger_run *run, json_t *result) {
    if (run->unmatched)
        json_array_append_new(
            json_object_get(result, "notes"),
            json_sprintf("No rule of the recipe takes %zu matrices, which keep their present types.", run->unmatched));
    return recipe_add_input(&run->rules, "recipe", result);
}

static bool add_fit_advice(const ledger_run *run, const char *source, json_t *result) {
    snug_context *context = run->memory.context;
    bool is_needed = !run->book.fits && !json_array_size(json_object_get(result, "remedies"));
    return result_set(context, result, "fit_command",
                      is_needed ? fit_advice(context, source, &run->found, &run->settings.given) : json_null());
}

/* The file that the printed command serves. */
static const char *served_path(ledger_run *run, const snug_ledger_options *options) {
    if (options->recipe)
        return "QUANTIZED.gguf";
    if (!run->found.is_header)
        return run->model.paths[0];
    /* llama-server takes no revision. */
    if (run->found.file && strcmp(run->found.revision, HUB_MAIN_REVISION) == 0) {
        run->settings.repository = run->found.repository;
        return run->found.file;
    }
    const char *name = source_short_name(&run->memory, options->model);
    return name ? pool_format(&run->memory, "%s.gguf", name) : NULL;
}

static bool add_import_note(const ledger_run *run, const snug_ledger_options *options, const char *path,
                            json_t *result) {
    if (options->recipe || !run->found.is_header || run->settings.repository)
        return true;
    text note = {0};
    text_printf(&note, "Only headers were read. To make the file that the command serves: snug import ");
    /* Notes go into cards, and paths do not. */
    text_add_shell_word(&note, run->found.repository ? options->model : "FOLDER");
    text_printf(&note, " -o %s", path);
    bool ok = !note.failed && json_array_append_new(json_object_get(result, "notes"), result_text(note.bytes)) == 0;
    text_free(&note);
    return ok || fail_out_of_memory(run->memory.context);
}

snug_result *snug_ledger(snug_context *context, const snug_ledger_options *options) {
    BEGIN_COMMAND(context);
    ledger_run run = {.memory = {.context = context}};
    json_t *result = NULL;
    const char *path = NULL;
    bool ok = check_options(context, options) && compute(&run, options) && (path = served_path(&run, options)) &&
              (result = ledger_result(&run.subject, &run.settings, &run.book, path)) &&
              add_fit_advice(&run, options->model, result) && add_import_note(&run, options, path, result) &&
              (!options->recipe || add_recipe(&run, result)) &&
              (!options->log || (result_add_input(context, result, "log", options->log, &run.log_hash, run.log_bytes) &&
                                 verify_against_log(&run.subject, &run.settings, &run.book, run.log, result))) &&
              (!options->verify || verify_by_booting(&run.subject, &run.settings, &run.book, options->server, result));
    ledger_free(&run.book);
    ledger_subject_close(&run.subject);
    recipe_free(&run.rules);
    model_close(&run.model);
    pool_free(&run.memory);
    return result_finish(result, ok);
}

json_t *budget_ledger(snug_context *context, const machine_budget *budget, const char *path) {
    json_t *result = snug_ledger(context, &(snug_ledger_options){.model = path, .serving = budget->serving});
    json_t *sentences = result ? json_array() : NULL;
    for (size_t i = 0; result && i < budget->assumptions.count; i++)
        json_array_append_new(sentences, result_text(budget->assumptions.items[i]));
    return result_finish(result, result && result_set(context, result, "assumptions", sentences));
}
