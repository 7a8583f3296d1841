/* How to make each figure again, and the hashes that tie the figures to files. */
#include "report/sections/sections.h"

#include "base/file.h"
#include "report/arguments.h"

static const char *const GIVES[RESULT_OTHER] = {
    [RESULT_FIT] = "The file, its recipe and its first measurement",
    [RESULT_BISECT] = "The repair and its verdict",
    [RESULT_COMPARE] = "Divergence, its tail and its domains",
    [RESULT_DECISIONS] = "The figures on decision rows",
    [RESULT_GATE] = "The verdict",
    [RESULT_SENSITIVITY] = "Sensitivity",
    [RESULT_LEDGER] = "Memory",
    [RESULT_BENCH] = "Speed",
};

/* The presets are not published, so a reader needs the means to make them. */
static void add_baseline_commands(document *doc, const json_t *result) {
    enum { MOST = 64 };
    const json_t *baselines = json_object_get(result, "baselines");
    const json_t *made = json_object_get(result, "baseline_imatrix"),
                 *matrix = made ? made : stored_input(result, "imatrix", NULL);
    text code = {0};
    for (size_t i = 0; i < MIN(json_array_size(baselines), MOST); i++) {
        const char *words[] = {file_base_name(word_at(matrix, "path")), "SOURCE.gguf",
                               word_at(json_array_get(baselines, i), "name"),
                               word_at(json_array_get(baselines, i), "preset")};
        text_printf(&code, "\nllama-quantize%s --imatrix", baseline_is_quantized(result) ? " --allow-requantize" : "");
        for (size_t k = 0; k < COUNT_OF(words); k++) {
            text_add(&code, " ", 1);
            text_add_shell_word(&code, words[k]);
        }
    }
    if (!json_array_size(baselines))
        return;
    doc_fold(doc, "The presets, which that llama.cpp writes to the byte");
    doc_code(doc, "sh", &code);
    doc_fold_end(doc);
}

static void add_commands(report_page *page) {
    const collection *all = page->all;
    for (size_t i = 0; i < json_array_size(all->results); i++) {
        const json_t *result = json_array_get(all->results, i);
        const char *gives = GIVES[result_kind_of(result)], *card = word_at(result, "device.description");
        text code = {0};
        if (!gives)
            continue;
        bool has_command = text_add_own_command(&code, result);
        doc_paragraph(&page->doc, "%s (%s, by snug %s with llama.cpp %s%s%s)%s", gives,
                      file_base_name(all->paths.items[i]), word_at(result, "versions.snug"),
                      word_at(result, "versions.llama_cpp"), *card ? ", on " : "", card,
                      has_command ? ":" : ": made through the library, with the settings that it records.");
        if (has_command)
            doc_code(&page->doc, "sh", &code);
        add_baseline_commands(&page->doc, result);
    }
}

/* A file is listed under each name by which the commands know it. */
static void add_hash(report_page *page, json_t *listed, const json_t *described, const char *role) {
    document *doc = &page->doc;
    const char *hash = word_at(described, "sha256"), *path = word_at(described, "path");
    const char *name = file_last_name(*path ? path : word_at(described, "name"));
    const char *key = pool_format(&page->all->memory, "%s %s", hash, name);
    if (!*hash || !key || json_object_get(listed, key))
        return;
    doc->out.failed |= json_object_set_new(listed, key, json_true()) != 0;
    doc_cell(doc, "%s", name);
    doc_cell(doc, "%s", role);
    doc_cell(doc, "%s", whole_at(described, "bytes").text);
    doc_open_cell(doc);
    doc_within(doc, "<code>", "</code>", "%s", hash);
}

static void add_hashes(report_page *page) {
    document *doc = &page->doc;
    json_t *listed = json_object();
    doc_table(doc, "File|Role|>Bytes|SHA-256");
    for (size_t i = 0; i < json_array_size(page->all->results); i++) {
        json_t *outputs = stored_outputs(json_array_get(page->all->results, i));
        doc->out.failed |= !outputs;
        for (size_t k = 0; k < json_array_size(outputs); k++)
            add_hash(page, listed, json_array_get(outputs, k), "output");
        json_decref(outputs);
    }
    for (size_t i = 0; i < json_array_size(page->all->results); i++) {
        const json_t *result = json_array_get(page->all->results, i), *inputs = json_object_get(result, "inputs");
        const json_t *baselines = json_object_get(result, "baselines");
        for (size_t k = 0; k < json_array_size(baselines); k++)
            add_hash(page, listed, json_array_get(baselines, k), "baseline");
        add_hash(page, listed, json_object_get(result, "baseline_imatrix"), "imatrix");
        for (size_t k = 0; k < json_array_size(inputs); k++)
            add_hash(page, listed, json_array_get(inputs, k), word_at(json_array_get(inputs, k), "role"));
    }
    doc_table_end(doc);
    json_decref(listed);
}

void section_provenance(report_page *page) {
    document *doc = &page->doc;
    doc_heading(doc, 2, "Reproduce and verify");
    add_commands(page);
    doc_paragraph(doc, "To check that these figures belong to the files that you have:");
    text code = {0};
    text_printf(&code, "snug report --verify");
    for (size_t i = 0; i < page->all->paths.count; i++) {
        const char *name = file_base_name(page->all->paths.items[i]);
        text_printf(&code, " %s", *name == '-' ? "./" : "");
        text_add_shell_word(&code, name);
    }
    doc_code(doc, "sh", &code);
    if (doc->markdown)
        doc_fold(doc, "Hashes");
    add_hashes(page);
    if (doc->markdown)
        doc_fold_end(doc);
}
