#include "compare/rows.h"

#include "engine/tokenizer.h"
#include "format/logit_dump.h"
#include "measure/walk.h"
#include "panel/capture_plan.h"

#include <inttypes.h>

enum { BUILT_IN_TOKENS = 8192 };

bool rows_are_given(const snug_rows_options *options) {
    return options->panel || options->text.count > 0;
}

static int64_t spaced_tokens(const panel *rows, size_t count) {
    int64_t tokens = 0;
    for (size_t i = 0; i < count; i++)
        tokens += rows->rows[i * rows->count / count].length;
    return tokens;
}

bool rows_thin(panel *rows, int64_t tokens) {
    snug_context *context = rows->memory.context;
    if (tokens <= 0 || tokens >= rows->tokens)
        return true;
    size_t count = MAX(rows->count * tokens / rows->tokens, 1);
    while (count && spaced_tokens(rows, count) > tokens)
        count--;
    if (!count)
        return fail(context, "stored rows stay whole, and the first has %" PRId64 " tokens; raise --tokens",
                    rows->rows[0].length);
    panel whole = *rows;
    for (size_t i = 0; i < count; i++) {
        whole.rows[i] = whole.rows[i * whole.count / count];
        whole.labels[i] = whole.labels[i * whole.count / count];
    }
    *rows = (panel){.memory = {.context = context}};
    bool ok =
        panel_from_rows(context, whole.rows, whole.labels, count, whole.vocabulary, &whole.tokenizer_hash, rows) &&
        panel_set_inputs(rows, whole.inputs, whole.input_count);
    rows->block_tokens = whole.block_tokens;
    panel_free(&whole);
    return ok;
}

static bool load_panel(snug_context *context, const snug_rows_options *options, const model_file *model, panel *out) {
    const char *path = options->panel;
    bool may_be_panel = panel_has_magic(path) || file_hides_kind(path);
    if (file_exists(path) && !may_be_panel && !dump_is_plan(path))
        return fail(context, "%s is not a panel; make one with snug panel build, or use --text", path);
    bool ok =
        options->tokens && model && may_be_panel
            ? panel_make(context, model, &(panel_request){.sources = {&path, 1}, .max_tokens = options->tokens}, out)
            : panel_load_either(context, path, out) && (!model || panel_check_model(context, out, model)) &&
                  rows_thin(out, options->tokens);
    /* Models with one tokenizer may pad their vocabularies differently. */
    ok = ok && (!model || tokenizer_hash(context, model, &(digest){0}, &out->vocabulary));
    return ok && (!options->row_length || options->row_length == longest_row(out) ||
                  fail(context, "the rows of %s are sealed at up to %" PRId64 " tokens; leave out -c", path,
                       longest_row(out)));
}

bool rows_make(snug_context *context, const snug_rows_options *options, const model_file *model, bool pack,
               panel *out) {
    *out = (panel){.memory = {.context = context}};
    if (!rows_are_given(options))
        return fail(context, "there are no rows to score; give --text FILE or --panel P");
    if (options->panel && options->text.count > 0)
        return fail(context, "give --panel or --text, not both");
    if (options->panel)
        return load_panel(context, options, model, out);
    if (!model)
        return fail(context, "--text needs a model or a capture for its tokenizer; give the dumps' panel with --panel");
    panel_request request = {
        .sources = options->text, .row_length = options->row_length, .max_tokens = options->tokens, .pack = pack};
    return panel_make(context, model, &request, out);
}

bool rows_built_in(snug_context *context, const snug_rows_options *options, const model_file *model, panel *out) {
    panel_request request = {.built_in = BUILT_IN_HELD_OUT,
                             .row_length = options->row_length,
                             .max_tokens = options->tokens ? options->tokens : BUILT_IN_TOKENS};
    context_note(context, "scoring snug's built-in held-out text; give your own with --text FILE or --panel P");
    return panel_make(context, model, &request, out);
}
