/* The types of each fitted file, as rules that llama-quantize takes. */
#include "report/sections/sections.h"

static void add_kinds(document *doc, const json_t *fit) {
    const char *name = NULL, *type = NULL;
    json_t *kind = NULL, *count = NULL;
    doc_table(doc, "Kind of tensor|>Size|>Bits per weight|Types");
    json_object_foreach(json_object_get(fit, "kinds"), name, kind) {
        double bytes = snug_result_number(kind, "bytes");
        const char *separator = "";
        doc_cell(doc, "%s", name);
        doc_cell(doc, "%s", figure_size(bytes).text);
        doc_cell(doc, "%s", figure_of(8 * bytes / snug_result_number(kind, "weights")).text);
        doc_open_cell(doc);
        json_object_foreach(json_object_get(kind, "types"), type, count) {
            doc_words(doc, "%s%s×%s", separator, type, figure_whole(json_number_value(count)).text);
            separator = ", ";
        }
    }
    doc_table_end(doc);
}

void section_recipes(report_page *page) {
    document *doc = &page->doc;
    size_t count = 0;
    for (const collected_file *file = page->all->files; file < page->all->files + page->all->file_count; file++) {
        if (!file->fit)
            continue;
        if (!count++) {
            doc_heading(doc, 2, "Recipe");
            doc_paragraph(doc, "With these rules llama-quantize chooses the same types. It rounds "
                               "differently, so the figures above hold only for the files that snug wrote.");
        }
        doc_fold(doc, "%s", file->name);
        add_kinds(doc, file->fit);
        doc_paragraph(doc, "The rules, for recipe.txt:");
        text code = {0};
        text_printf(&code, "%s", word_at(file->fit, "recipe.recipe"));
        doc_code(doc, "", &code);
        text_add_printable(&code, word_at(file->fit, "recipe.command"), 0);
        doc_code(doc, "sh", &code);
        const json_t *caveats = result_get(file->fit, "recipe.caveats");
        for (size_t i = 0; i < json_array_size(caveats); i++)
            doc_note(doc, "%s", word_at(json_array_get(caveats, i), "message"));
        doc_fold_end(doc);
    }
}
