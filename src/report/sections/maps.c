/* Layers down and kinds of tensor across: the type that each got, and how much each matters. */
#include "report/sections/sections.h"

#include "engine/sizes.h"
#include "format/model_file.h"

#include <math.h>
#include <string.h>

enum { MAX_KINDS = 48, SHADES = 6 };

typedef struct {
    char kinds[MAX_KINDS][GGML_MAX_NAME];
    const json_t *cells[MAX_LAYERS][MAX_KINDS], *outside[MAX_KINDS];
    int kind_count, layer_count, outside_count;
    size_t left_out;
    double most; /* the largest sensitivity within the blocks */
} tensor_map;

typedef void cell_writer(document *doc, const tensor_map *map, const json_t *tensor);

/* Norms and biases are never quantized, and would only crowd the map. */
static bool is_mapped(const json_t *tensor) {
    return !word_is(tensor, "chosen_by", "never quantized") && json_array_size(json_object_get(tensor, "shape")) != 1;
}

static bool place_tensor(tensor_map *map, const json_t *tensor) {
    tensor_role role = model_tensor_role(word_at(tensor, "name"));
    if (role.layer < 0) {
        if (map->outside_count == MAX_KINDS)
            return false;
        map->outside[map->outside_count++] = tensor;
        return true;
    }
    int kind = 0;
    while (kind < map->kind_count && strcmp(map->kinds[kind], role.kind) != 0)
        kind++;
    if (kind == MAX_KINDS || role.layer >= MAX_LAYERS)
        return false;
    memcpy(map->kinds[kind], role.kind, sizeof role.kind);
    map->kind_count = MAX(map->kind_count, kind + 1);
    map->layer_count = MAX(map->layer_count, role.layer + 1);
    map->cells[role.layer][kind] = tensor;
    map->most = fmax(map->most, snug_result_number(tensor, "sensitivity"));
    return true;
}

/* By name, since files list their tensors in different orders. */
static void order_kinds(const tensor_map *map, int *order) {
    for (int kind = 0; kind < map->kind_count; kind++) {
        int at = kind;
        for (; at > 0 && strcmp(map->kinds[order[at - 1]], map->kinds[kind]) > 0; at--)
            order[at] = order[at - 1];
        order[at] = kind;
    }
}

static void write_type(document *doc, const tensor_map *map, const json_t *tensor) {
    (void)map;
    static const double BITS_FROM[SHADES - 1] = {3, 4, 5, 6, 8};
    double bits = 8 * snug_result_number(tensor, "bytes") / snug_result_number(tensor, "weights");
    int shade = 0;
    while (shade < SHADES - 1 && bits >= BITS_FROM[shade])
        shade++;
    doc_markup(doc, " class=\"bits%d\">", shade);
    doc_words(doc, "%s", word_at(tensor, "type"));
}

/* Each shade is half the next. */
static void write_sensitivity(document *doc, const tensor_map *map, const json_t *tensor) {
    double value = snug_result_number(tensor, "sensitivity");
    int shade = SHADES - 1;
    while (shade > 0 && !(value > ldexp(map->most, shade - SHADES)))
        shade--;
    doc_markup(doc, " class=\"heat%d\">", shade);
    doc_words(doc, value < 0.01 ? "%.2f" : "%.0f", 1000 * value);
}

static void add_cell(document *doc, const tensor_map *map, const json_t *tensor, int span, cell_writer *write) {
    doc_markup(doc, "<td");
    if (span > 1)
        doc_markup(doc, " colspan=\"%d\"", span);
    if (tensor && (write == write_type || !isnan(snug_result_number(tensor, "sensitivity"))))
        write(doc, map, tensor);
    else
        doc_markup(doc, ">");
}

static void add_kind(document *doc, const char *kind) {
    doc_markup(doc, "<th>");
    for (const char *at = kind; *at; at += *at == '_') {
        doc_words(doc, "%.*s", (int)strcspn(at, "_"), at);
        at += strcspn(at, "_");
        doc_markup(doc, "%s", *at ? "<br>" : "");
    }
}

static void add_map(report_page *page, const json_t *tensors, cell_writer *write, const char *caption,
                    const char *name) {
    document *doc = &page->doc;
    pool memory = {.context = page->all->memory.context};
    tensor_map *map = POOL_ARRAY(&memory, tensor_map, 1);
    doc->out.failed |= !map;
    if (!map)
        return;
    for (size_t i = 0; i < json_array_size(tensors); i++)
        map->left_out += is_mapped(json_array_get(tensors, i)) && !place_tensor(map, json_array_get(tensors, i));
    doc_within(doc, "<figure><figcaption>", "</figcaption><div class=\"scroll\"><table class=\"map\"><thead><tr><th>",
               "%s %s", caption, name);
    int order[MAX_KINDS] = {0};
    order_kinds(map, order);
    for (int kind = 0; kind < map->kind_count; kind++)
        add_kind(doc, map->kinds[order[kind]]);
    doc_markup(doc, "<tbody>");
    for (int layer = 0; layer < map->layer_count; layer++) {
        doc_markup(doc, "\n<tr><th>%d", layer);
        for (int kind = 0; kind < map->kind_count; kind++)
            add_cell(doc, map, map->cells[layer][order[kind]], 1, write);
    }
    for (int i = 0; i < map->outside_count; i++) {
        doc_markup(doc, "\n<tr><th>");
        add_cell(doc, map, map->outside[i], map->kind_count, write);
        doc_words(doc, " for %s", model_tensor_role(word_at(map->outside[i], "name")).kind);
    }
    doc_markup(doc, "</table></div>");
    if (map->left_out)
        doc_note(doc, "The map leaves out %zu tensors: it holds %d layers of %d kinds.", map->left_out, MAX_LAYERS,
                 MAX_KINDS);
    doc_markup(doc, "</figure>\n");
    pool_free(&memory);
}

/* fit's own figures serve where inspect --sensitivity was not run. An importance matrix gives them no scale. */
static const json_t *find_sensitivity(const collection *all) {
    size_t cursor = 0;
    const json_t *result = collection_next(all, RESULT_SENSITIVITY, &cursor);
    for (cursor = 0; !result && (result = collection_next(all, RESULT_FIT, &cursor));)
        result = isnan(snug_result_number(result, "predicted_kld")) ? NULL : result;
    return json_object_get(result, "tensors");
}

void section_maps(report_page *page) {
    document *doc = &page->doc;
    const collection *all = page->all;
    const json_t *sensitivity = find_sensitivity(all);
    bool has_types = false;
    for (size_t i = 0; i < all->file_count; i++)
        has_types |= all->files[i].tensors != NULL;
    if (!has_types && !sensitivity)
        return;
    doc_heading(doc, 2, "Tensor by tensor");
    doc_paragraph(
        doc, "Layers run down, and kinds of tensor across.%s%s", has_types ? " A stronger blue means more bits." : "",
        sensitivity ? " Sensitivity is the KLD, in thousandths, that a tensor alone is predicted to cause at Q4_0."
                    : "");
    doc_markup(doc, "<div class=\"maps\">\n");
    if (sensitivity)
        add_map(page, sensitivity, write_sensitivity, "Sensitivity", "");
    for (size_t i = 0; i < all->file_count; i++)
        if (all->files[i].tensors)
            add_map(page, all->files[i].tensors, write_type, "Types of", all->files[i].label);
    doc_markup(doc, "</div>\n");
}
