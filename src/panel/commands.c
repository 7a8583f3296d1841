/* panel build, verify, import and export. */
#include "base/output.h"
#include "base/text.h"
#include "engine/tokenizer.h"
#include "panel/capture_plan.h"
#include "source/source.h"

#include <string.h>

/* What one command holds. */
typedef struct {
    pool memory;
    model_file model;
    panel rows;
    json_t *result;
} job;

static bool start(job *work, snug_context *context, const char *schema) {
    *work = (job){.memory = {.context = context}, .result = result_new(context, schema)};
    return work->result != NULL;
}

static snug_result *finish(job *work, const char *input_role, bool ok) {
    snug_context *context = work->memory.context;
    ok = ok && panel_add_inputs(context, &work->rows, input_role, work->result) &&
         result_set(context, work->result, "panel", panel_summary(context, &work->rows));
    model_close(&work->model);
    panel_free(&work->rows);
    pool_free(&work->memory);
    return result_finish(work->result, ok);
}

/* Only the header is read, so only the header is hashed. */
static bool open_model(job *work, const char *source) {
    snug_context *context = work->memory.context;
    return source_open_or_capture(context, source, MODEL_HEADER_ONLY, &work->model) &&
           model_add_header_input(context, &work->model, "model", work->result);
}

/* Against every input known so far. */
static bool check_output(job *work, const char *path) {
    if (!path)
        return fail(work->memory.context, "name the file to write with -o");
    snug_strings inputs =
        panel_input_paths(&work->memory, &work->rows, (snug_strings){work->model.paths, work->model.part_count});
    return !work->memory.failed &&
           output_check(work->memory.context, path, inputs, work->rows.tokens * sizeof(int32_t));
}

static bool record_output(job *work, const char *key, const char *path) {
    digest hash;
    uint64_t bytes = 0;
    return hash_file(work->memory.context, path, &hash, &bytes) &&
           result_set(
               work->memory.context, work->result, key,
               json_pack("{s:o, s:I, s:s}", "path", result_text(path), "bytes", (json_int_t)bytes, "sha256", hash.hex));
}

static bool save_panel(job *work, const char *path) {
    return check_output(work, path) && panel_save(work->memory.context, &work->rows, path) &&
           record_output(work, "output", path);
}

static bool choose_built_in(snug_context *context, const snug_panel_build_options *options, built_in_text *which) {
    if (!options->model)
        return fail(context, "name the model whose tokenizer the panel is for");
    if (!options->built_in)
        return options->sources.count || fail(context, "give at least one [DOMAIN=]FILE, or --built-in held-out");
    *which = strcmp(options->built_in, "calibration") == 0 ? BUILT_IN_CALIBRATION : BUILT_IN_HELD_OUT;
    return *which == BUILT_IN_CALIBRATION || strcmp(options->built_in, "held-out") == 0 ||
           fail(context, "--built-in is calibration or held-out");
}

static bool add_built_in(job *work, const snug_panel_build_options *options, snug_strings *sources) {
    if (!options->built_in || !sources->count)
        return true;
    const char **items = POOL_ARRAY(&work->memory, const char *, sources->count + 1);
    if (!items)
        return false;
    items[0] = "built-in";
    memcpy((void *)(items + 1), (const void *)sources->items, sources->count * sizeof *items);
    *sources = (snug_strings){items, sources->count + 1};
    return true;
}

static json_t *describe_settings(const snug_panel_build_options *options) {
    json_t *fields = json_array();
    for (size_t i = 0; i < options->fields.count; i++)
        json_array_append_new(fields, result_text(options->fields.items[i]));
    return json_pack("{s:o, s:o, s:b, s:b, s:b, s:o, s:s?}", "row_length",
                     options->row_length ? json_integer(options->row_length) : json_null(), "tokens",
                     options->tokens ? json_integer(options->tokens) : json_null(), "equal_domains",
                     options->equal_domains, "pack", options->pack, "whole_chats", options->whole_chats, "fields",
                     fields, "built_in", options->built_in);
}

snug_result *snug_panel_build(snug_context *context, const snug_panel_build_options *options) {
    BEGIN_COMMAND(context);
    job work;
    panel_request request = {.sources = options->sources,
                             .row_length = options->row_length,
                             .pack = options->pack,
                             .max_tokens = options->tokens,
                             .equal_domains = options->equal_domains,
                             .fields = options->fields,
                             .whole_chats = options->whole_chats};
    bool ok = start(&work, context, "snug.panel_build/1") && add_built_in(&work, options, &request.sources) &&
              choose_built_in(context, options, &request.built_in) && check_output(&work, options->output) &&
              open_model(&work, options->model) && panel_make(context, &work.model, &request, &work.rows) &&
              save_panel(&work, options->output) &&
              result_set(context, work.result, "settings", describe_settings(options));
    int64_t remainder = options->pack ? PANEL_DEFAULT_ROW_LENGTH : PANEL_MAX_DOMAINS;
    if (ok && options->tokens - work.rows.tokens >= MAX(remainder, options->pack * options->row_length))
        context_note(context, "%s gives only %lld of the %lld tokens asked for",
                     options->equal_domains ? "the smallest domain" : "the text", (long long)work.rows.tokens,
                     (long long)options->tokens);
    return finish(&work, "text", ok);
}

/* A spreadsheet would run a cell that starts like a formula, and join cells after a quote. */
static void add_cell(text *table, const char *label, const char *ending) {
    text_printf(table, "%s%s%s", strchr("=+-@\"", *label) ? "'" : "", label, ending);
}

static bool already_holds(snug_context *context, const char *path, const text *table) {
    mapped_file existing = {0};
    bool same = file_exists(path) && file_map(context, path, &existing) && existing.size == table->length &&
                memcmp(existing.bytes, table->bytes, table->length) == 0;
    file_unmap(&existing);
    return same;
}

static bool write_table(job *work, const char *path) {
    snug_context *context = work->memory.context;
    text table = {0};
    text_printf(&table, "index\trow_id\tdomain\ttoken_count\ttoken_ids_sha256\tdocument\n");
    for (size_t i = 0; i < work->rows.count; i++) {
        const row_label *label = &work->rows.labels[i];
        text_printf(&table, "%zu\t", i);
        add_cell(&table, label->id, "\t");
        add_cell(&table, label->domain, "\t");
        text_printf(&table, "%lld\t%s\t", (long long)work->rows.rows[i].length, label->token_hash.hex);
        add_cell(&table, label->document, "\n");
    }
    bool ok = (!table.failed || fail_out_of_memory(context)) &&
              (already_holds(context, path, &table) ||
               (check_output(work, path) && output_save(context, path, table.bytes, table.length)) ||
               fail_within(context, "every hash matches, but the table of rows was not written (see -o)"));
    text_free(&table);
    return ok && record_output(work, "output", path);
}

static const char *table_beside(pool *memory, const char *path) {
    return pool_format(memory, "%.*srows.tsv", (int)(file_base_name(path) - path), path);
}

snug_result *snug_panel_verify(snug_context *context, const snug_panel_verify_options *options) {
    BEGIN_COMMAND(context);
    job work;
    bool ok =
        start(&work, context, "snug.panel_verify/1") && (options->panel || fail(context, "name the panel")) &&
        panel_load_either(context, options->panel, &work.rows) &&
        (!options->model || (open_model(&work, options->model) && panel_check_model(context, &work.rows, &work.model)));
    const char *table = ok && !options->output ? table_beside(&work.memory, options->panel) : options->output;
    ok = ok && table && write_table(&work, table) && result_set(context, work.result, "verdict", json_string("PASS"));
    return finish(&work, "panel", ok);
}

static bool seal_to_model(job *work, const char *source) {
    snug_context *context = work->memory.context;
    return open_model(work, source) && panel_check_model(context, &work->rows, &work->model) &&
           tokenizer_hash(context, &work->model, &work->rows.tokenizer_hash, NULL);
}

snug_result *snug_panel_import(snug_context *context, const snug_panel_import_options *options) {
    BEGIN_COMMAND(context);
    job work;
    bool ok = start(&work, context, "snug.panel_import/1") && (options->plan || fail(context, "name the plan")) &&
              panel_load_plan(context, options->plan, options->token_ids, &work.rows) &&
              check_output(&work, options->output) && (!options->model || seal_to_model(&work, options->model)) &&
              save_panel(&work, options->output);
    return finish(&work, "plan", ok);
}

static const char *token_file_beside(pool *memory, const char *path) {
    size_t length = string_stem_length(path, ".json");
    return pool_format(memory, "%.*s.token-ids.i32", (int)length, path);
}

snug_result *snug_panel_export(snug_context *context, const snug_panel_export_options *options) {
    BEGIN_COMMAND(context);
    job work;
    bool ok = start(&work, context, "snug.panel_export/1") && (options->panel || fail(context, "name the panel")) &&
              panel_load(context, options->panel, &work.rows) && check_output(&work, options->output);
    const char *token_path = ok ? token_file_beside(&work.memory, options->output) : NULL;
    ok = token_path && check_output(&work, token_path) &&
         panel_save_plan(context, &work.rows, options->output, token_path) &&
         record_output(&work, "output", options->output) && record_output(&work, "token_ids", token_path);
    return finish(&work, "panel", ok);
}
