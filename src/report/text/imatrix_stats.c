#include "report/render.h"
#include "report/tensor_names.h"

static void add_tensor(text *out, const json_t *row) {
    static const struct {
        const char *key;
        int width, decimals;
        bool is_share;
    } columns[] = {
        {"sum", 13, 2, false},         {"min", 9, 4, false},   {"max", 13, 4, false},   {"mean", 9, 2, false},
        {"deviation", 10, 2, false},   {"active", 8, 2, true}, {"values", 8, 0, false}, {"entropy", 8, 4, false},
        {"entropy_share", 8, 2, true}, {"zd", 6, 2, true},     {"cosine", 7, 4, false},
    };
    if (json_is_null(result_get(row, "layer")))
        text_printf(out, "    -  ");
    else
        text_printf(out, "%5.0f  ", snug_result_number(row, "layer"));
    text_add_printable(out, snug_result_string(row, "kind"), 24);
    for (size_t i = 0; i < COUNT_OF(columns); i++)
        text_printf(out, " %*.*f%s", columns[i].width, columns[i].decimals,
                    snug_result_number(row, columns[i].key) * (columns[i].is_share ? 100 : 1),
                    columns[i].is_share ? "%" : "");
    text_printf(out, "\n");
}

static void render(text *out, const json_t *result) {
    text_add_imatrix_summary(out, result);
    text_printf(out, "\nLayer  Tensor                         Σ(Act²)       Min           Max         μ          σ"
                     "  %% Active        N  Entropy  E (norm)      ZD  CosSim\n");
    const json_t *tensors = result_get(result, "tensors"), *layers = result_get(result, "layers");
    for (size_t i = 0; i < json_array_size(tensors); i++)
        add_tensor(out, json_array_get(tensors, i));
    text_printf(out, "\nLayer        μΣ(Act²)        μZD  μCosSim\n");
    for (size_t i = 0; i < json_array_size(layers); i++) {
        const json_t *row = json_array_get(layers, i);
        text_printf(out, "%5.0f %15.2f %9.4f%% %8.4f\n", snug_result_number(row, "layer"),
                    snug_result_number(row, "sum"), 100 * snug_result_number(row, "zd"),
                    snug_result_number(row, "cosine"));
    }
    const json_t *lacking = result_get(result, "tensors_without_data");
    if (lacking) {
        text_printf(out, "\nTensors without data: %s", json_array_size(lacking) ? "" : "none");
        text_add_tensor_names(out, lacking);
    }
    text_add_idle_experts(out, result, SIZE_MAX);
}

const text_renderer imatrix_stats_text = render;
