/* For someone who wants one file: which to pick, where it is, and how to run it. */
#include "report/sections/sections.h"

#include "base/file.h"
#include "report/claims.h"

#include <ctype.h>
#include <math.h>
#include <string.h>

static const double GIBIBYTE = 1 << 30;

/* fit's files in the first trial, by size. */
typedef struct {
    const trial *scored;
    const measurement *items[COLLECTION_MAX_FILES];
    size_t count;
    bool has_memory, has_rivals;
} offer;

static double memory_of(const measurement *item) {
    return snug_result_number(item->file->fit, "serving.memory_bytes");
}

static offer list_offer(const collection *all) {
    offer found = {all->trial_count ? all->trials[0] : NULL, .has_memory = true};
    for (size_t i = 0; found.scored && i < found.scored->count; i++) {
        const measurement *item = &found.scored->items[i];
        if (!item->file->fit)
            continue;
        found.items[found.count++] = item;
        found.has_memory &= memory_of(item) > 0;
        found.has_rivals |= rival_of_same_size(found.scored, item) != NULL;
    }
    return found;
}

static const char *name_of(const json_t *described) {
    return file_base_name(word_at(described, "path"));
}

/* A stranger's result may hold anything there. */
static const char *repository_of(const collected_file *file) {
    const char *repository = word_at(file->fit_result, "settings.repository");
    return repository_is_valid(repository) ? repository : NULL;
}

static void add_link(report_page *page, const collected_file *file, const json_t *described, const char *words) {
    const char *repository = repository_of(file);
    const char *folder =
        repository ? pool_format(&page->all->memory, "https://huggingface.co/%s/resolve/main/", repository) : "./";
    doc_link(&page->doc, folder ? folder : "", name_of(described), words);
}

static void add_links(report_page *page, const collected_file *file) {
    enum { MOST_PARTS = 999 };
    const json_t *parts = result_get(file->fit, "output.parts");
    doc_open_cell(&page->doc);
    doc_swatch(&page->doc, file_style(file));
    add_link(page, file, json_object_get(file->fit, "output"), file->name);
    for (size_t i = 1; page->doc.markdown && i < MIN(json_array_size(parts), MOST_PARTS); i++) {
        doc_words(&page->doc, ", %s", i > 1 ? "" : json_array_size(parts) > 2 ? "with parts " : "with part ");
        add_link(page, file, json_array_get(parts, i), figure_whole((double)i + 1).text);
    }
}

static void add_table(report_page *page, const offer *files) {
    document *doc = &page->doc;
    doc_table(doc, files->has_memory ? "File|>Size|>Memory|>Mean KLD|>Same top token"
                                     : "File|>Size|>Mean KLD|>Same top token");
    if (trial_has_grades(files->scored))
        doc_number_column(doc, "Grade");
    if (files->has_rivals)
        doc_number_column(doc, "Rival of that size");
    for (size_t i = 0; i < files->count; i++) {
        const measurement *item = files->items[i], *rival = rival_of_same_size(files->scored, item);
        add_links(page, item->file);
        doc_cell(doc, "%s", figure_size(item->file->bytes).text);
        if (files->has_memory)
            doc_cell(doc, "%s GiB", figure_of(memory_of(item) / GIBIBYTE).text);
        doc_cell(doc, "%s", figure_of(measurement_kld(item)).text);
        doc_cell(doc, "%s", figure_percent(snug_result_number(item->statistics, "top1")).text);
        if (trial_has_grades(files->scored))
            doc_cell(doc, "%s", word_at(item->grade, "word"));
        if (rival)
            doc_cell(doc, "%s: %s", rival->file->label, figure_of(measurement_kld(rival)).text);
        else if (files->has_rivals)
            doc_cell(doc, "–");
    }
    doc_table_end(doc);
}

/* The most faithful that is not ruined and leaves a tenth of the machine, up to 4 GiB, to the system, as the ledger
 * does. */
static const measurement *pick_for(const offer *files, double gibibytes) {
    const measurement *best = NULL;
    for (size_t i = 0; i < files->count; i++)
        if (memory_of(files->items[i]) <= (gibibytes - fmin(gibibytes / 10, 4)) * GIBIBYTE &&
            !measurement_is_ruined(files->items[i]) &&
            (!best || measurement_kld(files->items[i]) < measurement_kld(best)))
            best = files->items[i];
    return best;
}

static void add_picks(document *doc, const offer *files) {
    static const double MACHINES[] = {0.5, 1,  2,   3,   4,   6,   8,   12,  16,   24,   32,  48,
                                      64,  96, 128, 192, 256, 384, 512, 768, 1024, 1536, 2048};
    const measurement *last = NULL, *roomiest = pick_for(files, INFINITY);
    doc_markup(doc, "<p>");
    doc_words(doc, "Take the most faithful file that your memory holds: a lower KLD is nearer to %s.",
              baseline_name(files->scored->result));
    for (size_t i = 0; files->has_memory && i < COUNT_OF(MACHINES); i++) {
        const measurement *pick = pick_for(files, MACHINES[i]);
        if (!pick || pick == last)
            continue;
        doc_words(doc, " With %g GB%s, take ", MACHINES[i], pick == roomiest ? " or more" : "");
        doc_strong(doc, "%s", pick->file->label);
        doc_words(doc, ".");
        last = pick;
    }
    doc_end_paragraph(doc);
}

void section_choice(report_page *page) {
    offer files = list_offer(page->all);
    if (files.count < (page->doc.markdown ? 1 : 2))
        return;
    doc_heading(&page->doc, 2, files.count > 1 ? "Which file to pick" : "Download");
    if (files.count > 1)
        add_picks(&page->doc, &files);
    add_table(page, &files);
    if (files.has_memory)
        doc_note(&page->doc,
                 "Memory is what llama-server is projected to take on a CPU, with a context of %s tokens and the flags "
                 "under Serving. With a GPU, about as much is divided between RAM and VRAM.",
                 whole_at(files.items[0]->file->fit, "serving.context").text);
    else if (!result_get(files.items[0]->file->fit, "ledger"))
        doc_note(&page->doc,
                 "A file takes its own size in memory, and more for the context; snug ledger says how much.");
}

static void add_word(text *code, const char *before, const char *word) {
    text_printf(code, "%s", before);
    text_add_shell_word(code, word ? word : "");
}

static void add_llama_server(report_page *page, const collected_file *file) {
    const char *repository = repository_of(file);
    double context = snug_result_number(file->fit, "serving.context");
    bool needs_ik = result_get(file->fit, "output.runtime");
    text code = {0};
    if (repository)
        add_word(&code, needs_ik ? "llama-server -hfr " : "llama-server -hf ", repository);
    add_word(&code, repository ? " -hff " : "llama-server -m ", name_of(json_object_get(file->fit, "output")));
    if (context > 0 && context < 1e9)
        text_printf(&code, " -c %.0f -np 1 --cache-ram 0", context);
    if (needs_ik && word_is(file->fit_result, "model.architecture", "deepseek4"))
        text_printf(&code, " --swa-compress");
    doc_paragraph(&page->doc, "With %s:", needs_ik ? "ik_llama.cpp" : "llama.cpp");
    doc_code(&page->doc, "sh", &code);
}

/* Ollama takes only letters, digits and a few marks in a name. */
static const char *ollama_name(collection *all) {
    char *name = pool_format(&all->memory, "%.60s-snug", isalnum((unsigned char)*all->title) ? all->title : "model");
    for (char *at = name; at && *at; at++)
        *at = (char)(isalnum((unsigned char)*at) || strchr("._", *at) ? tolower((unsigned char)*at) : '-');
    return name;
}

/* Ollama loads no file in parts. */
static void add_ollama(report_page *page, const collected_file *file) {
    pool *memory = &page->all->memory;
    const char *repository = repository_of(file), *name = name_of(json_object_get(file->fit, "output"));
    bool is_split = result_get(file->fit, "output.parts");
    text code = {0};
    if (repository && !is_split) {
        add_word(&code, "ollama run ", pool_format(memory, "hf.co/%s:%s", repository, name));
    } else {
        if (is_split) {
            add_word(&code, "llama-gguf-split --merge ", name);
            text_printf(&code, " merged.gguf\n");
        }
        add_word(&code, "echo ", pool_format(memory, "FROM ./%s", is_split ? "merged.gguf" : name));
        add_word(&code, " > Modelfile\nollama create ", ollama_name(page->all));
        add_word(&code, "\nollama run ", ollama_name(page->all));
    }
    doc_paragraph(&page->doc, "With Ollama:");
    doc_code(&page->doc, "sh", &code);
}

void add_running_commands(report_page *page, bool with_llama_server) {
    offer files = list_offer(page->all);
    size_t middle = files.count / 2;
    while (middle + 1 < files.count && measurement_is_ruined(files.items[middle]))
        middle++;
    const collected_file *example = files.count ? files.items[middle]->file : NULL;
    for (size_t i = 0; !example && i < page->all->file_count; i++)
        example = page->all->files[i].fit && *page->all->files[i].sha256 ? &page->all->files[i] : NULL;
    if (!example)
        return;
    if (with_llama_server) {
        doc_heading(&page->doc, 2, "Serving");
        add_llama_server(page, example);
    }
    if (!result_get(example->fit, "output.runtime"))
        add_ollama(page, example);
    if (files.count > 1)
        doc_note(&page->doc, "Put in the name of the file that you picked.");
}
