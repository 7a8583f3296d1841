/* `snug report`: results as a page, a model card or a plot. */
#include "base/file.h"
#include "report/publish.h"
#include "report/sections/sections.h"

#include <curl/curl.h>
#include <stdlib.h>
#include <string.h>

static bool write_page(report_page *page) {
    static void (*const SECTIONS[])(report_page *) = {
        section_headline, section_choice,  section_files,     section_grades, section_decisions,
        section_verdicts, section_tails,   section_passages,  section_maps,   section_memory,
        section_speed,    section_recipes, section_provenance};
    document *doc = &page->doc;
    doc_markup(
        doc, "<!doctype html>\n<html lang=\"en\"><head><meta charset=\"utf-8\">\n"
             "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">\n"
             "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n<title>");
    doc_words(doc, "%s: snug report", page->all->title);
    doc_markup(doc, "</title>\n<style>\n%s%s</style></head>\n<body><main>\n", STYLE_CHARTS, STYLE_PAGE);
    for (size_t i = 0; i < COUNT_OF(SECTIONS); i++)
        SECTIONS[i](page);
    doc_markup(doc, "</main><footer>Written by snug %s.</footer></body></html>\n", snug_version());
    return true;
}

/* A string in JSON's quotes is YAML too. */
static void add_front_key(text *out, const char *key, const char *value) {
    if (!*value)
        return;
    text plain = {0};
    text_add_printable(&plain, value, 0);
    json_t *string = plain.failed ? NULL : json_string(plain.bytes);
    char *quoted = json_dumps(string, JSON_ENCODE_ANY | JSON_ENSURE_ASCII);
    out->failed |= !quoted;
    text_printf(out, "%s: %s\n", key, quoted ? quoted : "");
    free(quoted);
    json_decref(string);
    text_free(&plain);
}

static bool write_card(report_page *page) {
    static void (*const SECTIONS[])(report_page *) = {
        section_headline, section_choice, section_memory, section_files,   section_grades,    section_decisions,
        section_verdicts, section_tails,  section_speed,  section_recipes, section_provenance};
    text *out = &page->doc.out;
    size_t cursor = 0;
    const json_t *fit = collection_next(page->all, RESULT_FIT, &cursor);
    const char *base_model = word_at(fit, "model.hub_name");
    page->doc.markdown = true;
    text_printf(out, "---\n");
    add_front_key(out, "license", word_at(fit, "model.license"));
    add_front_key(out, "base_model", base_model);
    add_front_key(out, "base_model_relation", *base_model ? "quantized" : "");
    text_printf(out, "pipeline_tag: text-generation\ntags:\n- gguf\n- %s\n- snug\n---\n\n",
                result_get(fit, "output.runtime") ? "ik_llama.cpp" : "llama.cpp");
    for (size_t i = 0; i < COUNT_OF(SECTIONS); i++)
        SECTIONS[i](page);
    return true;
}

/* It brings its own background, so it can be read on any. */
static bool write_plot(report_page *page) {
    enum { WIDTH = CHART_WIDTH + 92, HEIGHT = SIZE_PLOT_HEIGHT + 144 };
    document *doc = &page->doc;
    const trial *scored = page->all->trial_count ? page->all->trials[0] : NULL;
    if (!scored || !size_plot_has_points(scored))
        return fail(page->all->memory.context,
                    "a plot needs a result of fit or compare, with a file whose size and KLD are above 0");
    doc_markup(doc,
               "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%d\" height=\"%d\" viewBox=\"0 0 %d "
               "%d\">\n<style>\n%s</style>\n"
               "<rect class=\"paper\" x=\".5\" y=\".5\" width=\"%d\" height=\"%d\" rx=\"8\"/>\n<text class=\"title\" "
               "x=\"16\" y=\"28\">",
               WIDTH, HEIGHT, WIDTH, HEIGHT, STYLE_CHARTS, WIDTH - 1, HEIGHT - 1);
    doc_within(doc, "", "</text>\n", "%s", page->all->title);
    size_plot(doc, scored, true);
    doc_markup(doc, "<text x=\"16\" y=\"%d\">", HEIGHT - 14);
    doc_within(doc, "", "</text></svg>\n", "Measured %s. Bars are 95%% intervals.",
               trial_conditions(page->all, scored));
    return true;
}

typedef struct {
    const char *ending, *name;
    bool (*write)(report_page *page);
} output_format;

static const output_format *format_of(const char *path) {
    static const output_format FORMATS[] = {{".html", "page", write_page},
                                            {".htm", "page", write_page},
                                            {".md", "card", write_card},
                                            {".svg", "plot", write_plot}};
    const char *ending = strrchr(path, '.');
    for (size_t i = 0; ending && i < COUNT_OF(FORMATS); i++)
        if (strcasecmp(ending, FORMATS[i].ending) == 0)
            return &FORMATS[i];
    return NULL;
}

static bool check_outputs(snug_context *context, const snug_report_options *options) {
    if (options->outputs.count == 0 || options->outputs.count > REPORT_MAX_OUTPUTS)
        return fail(context, "name what to write, up to %d times: -o report.html, -o README.md or -o plot.svg",
                    REPORT_MAX_OUTPUTS);
    for (size_t i = 0; i < options->outputs.count; i++) {
        const char *path = options->outputs.items[i];
        if (!format_of(path))
            return fail(context, "%s must end in .html for a page, .md for a model card or .svg for the plot", path);
        if (!output_check(context, path, options->results, 0))
            return false;
    }
    return true;
}

/* A card shows the plot that is written beside it. */
static const char *plot_link(pool *memory, snug_strings outputs, const char *card) {
    size_t folder = file_base_name(card) - card;
    for (size_t i = 0; i < outputs.count; i++) {
        const char *path = outputs.items[i];
        if (format_of(path)->write != write_plot || strncmp(path, card, folder) != 0 ||
            file_base_name(path) != path + folder)
            continue;
        char *escaped = curl_easy_escape(NULL, path + folder, 0);
        const char *link = escaped ? pool_format(memory, "%s", escaped) : NULL;
        curl_free(escaped);
        return link;
    }
    return NULL;
}

static bool save(snug_context *context, const char *path, const text *content, output_file *file, json_t *outputs) {
    digest hash;
    return hash_bytes(context, content->bytes, content->length, &hash) && output_open(context, path, file) &&
           output_write(file, content->bytes, content->length) &&
           result_append(context, outputs,
                         json_pack("{s:o, s:s, s:I, s:s}", "path", result_text(path), "kind", format_of(path)->name,
                                   "bytes", (json_int_t)content->length, "sha256", hash.hex));
}

bool report_write(collection *all, snug_strings paths, output_file *files, json_t *written) {
    snug_context *context = all->memory.context;
    bool ok = true;
    for (size_t i = 0; ok && i < paths.count; i++) {
        report_page page = {.all = all, .plot_link = plot_link(&all->memory, paths, paths.items[i])};
        ok = format_of(paths.items[i])->write(&page) &&
             ((!page.doc.out.failed && !all->memory.failed) || fail_out_of_memory(context)) &&
             save(context, paths.items[i], &page.doc.out, &files[i], written);
        text_free(&page.doc.out);
    }
    return ok;
}

/* None appears before all are made, so that a refusal leaves nothing behind. */
static bool write_outputs(collection *all, snug_strings outputs, json_t *result) {
    output_file files[REPORT_MAX_OUTPUTS] = {0};
    bool ok = result_set(all->memory.context, result, "outputs", json_array()) &&
              report_write(all, outputs, files, json_object_get(result, "outputs")) &&
              output_commit_all(files, outputs.count);
    for (size_t i = 0; i < outputs.count; i++)
        output_close(&files[i]);
    return ok;
}

snug_result *snug_report(snug_context *context, const snug_report_options *options) {
    BEGIN_COMMAND(context);
    if (!check_outputs(context, options))
        return NULL;
    collection all;
    json_t *result = result_new(context, "snug.report/1");
    bool ok = collection_open(context, options->results, options->title, &all) && result &&
              result_set(context, result, "settings.title", result_text(all.title));
    for (size_t i = 0; ok && i < options->results.count; i++)
        ok = !file_is_ordinary(options->results.items[i]) ||
             result_add_input(context, result, "result", options->results.items[i], NULL, 0);
    ok = ok && write_outputs(&all, options->outputs, result);
    collection_close(&all);
    return result_finish(result, ok);
}
