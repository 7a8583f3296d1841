/* `fit`, as its stages. Whatever can be refused is refused before the long work.
 *
 *     inputs → curvature → prices → allocation → rounded tensors → file → proof
 *
 * The last four repeat where a check or a search calls for it: see check.h and search.c. */
#include "base/team.h"
#include "device/device.h"
#include "fit/check.h"
#include "fit/output.h"
#include "fit/result.h"
#include "os/host.h"

/* Makes the menus from what is known so far, and refuses a target that they cannot reach. */
static bool make_plan(pool *memory, const fit_inputs *inputs, const model_writer *header,
                      const model_curvature *curvature, plan *out) {
    const fit_target *target = &inputs->target;
    plan_limits limits = {inputs->options->types, inputs->options->recipe ? &inputs->rules : NULL,
                          target->kind == TARGET_RECIPE, target->kind == TARGET_MACHINE ? &target->machine : NULL,
                          .activations = target->activations};
    bool ok = fit_header_bytes(inputs, header, &limits.header_bytes) &&
              plan_make(memory, &inputs->model, curvature, &limits, out);
    for (size_t i = 0; ok && i < target->file_count; i++)
        ok = target_allocate(target, target_bytes(target, i), out);
    return ok;
}

/* The first plan, from names alone, refuses most of what the second would, without running the model. */
static bool prepare(pool *memory, const fit_inputs *inputs, curvature_provider *provider, model_writer *header,
                    plan *out, snug_strings *earlier_parts) {
    if (!team_leads(inputs->context))
        return provider->start(provider);
    return fit_make_header(inputs, provider, header) &&
           (inputs->target.kind != TARGET_RULE || fit_prepare_search(memory, inputs, &provider->fingerprint, header)) &&
           make_plan(memory, inputs, header, NULL, out) && fit_check_outputs(memory, inputs, out, earlier_parts) &&
           provider->start(provider) && make_plan(memory, inputs, header, &provider->curvature, out);
}

static bool open_corrector(pool *memory, const fit_crew *crew, plan *choices, corrector *out) {
    if (!crew->inputs->effort->corrects)
        return true;
    if (crew->provider->row_count)
        return crew->inputs->options->dry_run || corrector_open(memory, crew->rounder, crew->provider, choices, out);
    context_note(memory->context, "Correcting for earlier errors needs calibration, so with --imatrix it is left out.");
    return true;
}

/* In one pass, so that the files share each factor of the curvature too. */
static bool round_for_all_files(pool *memory, const fit_crew *crew, plan *choices) {
    const fit_target *target = &crew->inputs->target;
    size_t tensors = choices->model->tensor_count;
    rounding_order *orders = POOL_ARRAY(memory, rounding_order, target->file_count * tensors);
    for (size_t i = 0; i < target->file_count; i++) {
        if (!orders || !target_allocate(target, target_bytes(target, i), choices))
            return false;
        rounding_orders(choices, orders + i * tensors);
    }
    return crew_round_ahead(crew, orders, target->file_count * tensors);
}

/* Each new start has fewer types to choose from. */
static bool write_and_prove(checker *tool, size_t index, plan *choices, fit_draft *draft, digest *hash,
                            fit_proof *proof, json_t *into) {
    const fit_crew *crew = tool->crew;
    snug_context *context = crew->inputs->context;
    bool searches = crew->inputs->target.kind == TARGET_RULE;
    for (;;) {
        bool ok = (searches ? fit_search(tool, choices, draft, proof, into)
                            : fit_write_checked(tool, target_bytes(&crew->inputs->target, index), choices, draft)) &&
                  hash_file(context, draft->file.partial_path, hash, NULL) &&
                  (searches || fit_prove(crew, &draft->file, hash, proof));
        if (ok ? !proof->objection : !proof_object_to_overflow(crew, proof))
            return ok;
        if (!plan_shun_fragile_types(choices))
            return fail(context, "no file was written, since %s", proof->objection);
        context_note(context, "Making the file again without Q4_1, Q5_1 and F16, since %s.", proof->objection);
        json_decref(proof->statistics);
        *proof = (fit_proof){0};
    }
}

/* The first file also speaks for the model. */
static bool make_file(checker *tool, size_t index, plan *choices, delivery *outputs, json_t *into) {
    const fit_crew *crew = tool->crew;
    const fit_inputs *inputs = crew->inputs;
    bool fits = target_allocate(&inputs->target, target_bytes(&inputs->target, index), choices);
    const char *path = fits ? fit_output_path(&outputs->memory, inputs, choices, index) : NULL;
    if (!path || inputs->options->dry_run)
        return path && fit_describe_file(crew, choices, index, path, into);
    fit_draft draft = {0};
    fit_proof proof = {0};
    digest hash;
    bool ok = output_open(inputs->context, path, &draft.file) &&
              write_and_prove(tool, index, choices, &draft, &hash, &proof, into) &&
              (draft.file.path = fit_output_path(&outputs->memory, inputs, choices, index)) &&
              fit_describe_proof(crew, &draft, &proof, into) &&
              fit_describe_file(crew, choices, index, draft.file.path, into) &&
              (index > 0 || fit_describe_model(crew, choices, proof.figures, into)) &&
              delivery_add(outputs, tool->header, draft.rounded, &draft.file, &hash, into);
    json_decref(proof.statistics);
    output_close(&draft.file);
    return ok;
}

static bool make_files(const fit_crew *crew, const model_writer *header, plan *choices, json_t *result) {
    snug_context *context = crew->inputs->context;
    const fit_target *target = &crew->inputs->target;
    checker tool = {crew, .header = header};
    delivery outputs = {{.context = context}, .inputs = crew->inputs, .work = &crew->provider->work};
    json_t *others = json_array();
    bool ok = result_set(context, result, "other_files", others) &&
              (target->file_count == 1 || round_for_all_files(&outputs.memory, crew, choices)) &&
              make_file(&tool, 0, choices, &outputs, result);
    for (size_t i = 1; ok && i < target->file_count; i++)
        ok = (json_array_append_new(others, json_object()) == 0 || fail_out_of_memory(context)) &&
             make_file(&tool, i, choices, &outputs, json_array_get(others, i - 1));
    ok = ok && crew_dismiss(crew);
    if (ok && !crew->inputs->options->dry_run)
        ok = result_set(context, result, "seconds_of_checks.self_check", json_real(tool.seconds)) &&
             result_set(context, result, "seconds_of_checks.libllama", json_real(crew->scorer->confirming_seconds)) &&
             delivery_commit(&outputs) &&
             (target->kind != TARGET_MACHINE ||
              result_set(context, result, "ledger", budget_ledger(context, &target->machine, outputs.first_path)));
    delivery_close(&outputs);
    prober_close(&tool.probe);
    return ok;
}

static bool timed(snug_context *context, json_t *result, const char *key, double *since) {
    double now = host_seconds(), took = now - *since;
    *since = now;
    return result_set(context, result, key, json_real(took));
}

snug_result *snug_fit(snug_context *context, const snug_fit_options *options) {
    BEGIN_COMMAND(context);
    json_t *result = result_new(context, "snug.fit/1");
    pool memory = {.context = context};
    double clock = host_seconds();
    team ranks;

    /* Inputs. */
    fit_inputs inputs = {0};
    curvature_provider provider = {0};
    model_writer header = {.memory = {.context = context}};
    plan choices = {0};
    const digest *hashes = NULL;
    snug_strings earlier_parts = {0};
    bool ok = team_begin(context, &ranks) && result &&
              fit_read_inputs(context, options, team_leads(context), &inputs, &provider) &&
              (inputs.target.kind != TARGET_RULE || rule_record(context, &inputs.target.rule, "rule", result)) &&
              prepare(&memory, &inputs, &provider, &header, &choices, &earlier_parts) &&
              (hashes = fit_describe_inputs(&memory, &inputs, &provider, result)) &&
              fit_record_source(&inputs.model, hashes, &header) &&
              fit_join_ranks(&memory, &provider, &inputs, &choices, result);

    /* A fit reserves its work until it is done. A dry run reserves nothing, and spares what a fit has reserved. */
    int ranks_in_all = team_size(context);
    journal kept = {0};
    matrix_rounder rounder = {context, &provider.curvature, &kept, ok ? inputs.effort->rounding : EFFORT_DEFAULT};
    corrector correcting = {0};
    scorer scoring = {{.context = context}, &inputs, .shares_rows = ranks_in_all > 1};
    const fit_crew crew = {&inputs, &provider, &rounder, &correcting, &scoring, ranks_in_all};
    ok = ok && provider.plan(&provider, hashes, result) &&
         work_folder_open_journal(&provider.work, inputs.effort->name, &kept) &&
         open_corrector(&memory, &crew, &choices, &correcting) &&
         salvage_parts(&provider.work, earlier_parts, (rounded_tensors){&choices, &kept}) &&
         fit_estimate(&memory, &crew, &choices, result) && (options->dry_run || work_folder_reserve(&provider.work)) &&
         timed(context, result, "seconds.preparing", &clock);
    bool spares_journal = ok && options->dry_run && work_folder_is_reserved(&provider.work);

    /* Curvature. */
    ok = ok && provider.finish(&provider) && timed(context, result, "seconds.calibrating", &clock);

    /* Prices. */
    ok = ok && plan_price(&rounder, &choices) && plan_probe(&rounder, provider.run, &provider.text, &choices) &&
         (options->dry_run || fit_describe_experts(&provider.curvature, result)) &&
         timed(context, result, "seconds.pricing", &clock);

    /* Allocation, rounded tensors, file and proof. */
    ok = ok && (team_leads(context) ? make_files(&crew, &header, &choices, result) : crew_follow(&crew, &choices)) &&
         timed(context, result, "seconds.rounding_and_proof", &clock) && device_record(context, result) &&
         result_set(context, result, "peak_memory_bytes", json_integer((json_int_t)host_peak_memory()));

    result = team_end(context, result, ok);
    journal_close(&kept, result && !spares_journal);
    corrector_close(&correcting);
    scorer_close(&scoring);
    model_writer_free(&header);
    provider_close(&provider, result);
    fit_close_inputs(&inputs);
    pool_free(&memory);
    return result;
}
