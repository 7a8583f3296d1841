/* G is taken as a multiple of the identity, such that an error of a given share of a matrix's output costs what it
 * typically does in a tensor of its kind. */
#include "curvature/guess.h"

#include "format/model_layout.h"

#include <math.h>
#include <string.h>

enum { SAMPLED_ROWS = 64 };

/* KLD over half the relative squared error, with a kind rounded in all layers: geometric means of what
 * bench/sensitivity.c measures on the models in docs/imatrix.md. The first prefix that fits counts. A kind that holds
 * several others gets their sum. */
static const struct {
    const char *prefix;
    double sensitivity;
} KINDS[] = {
    {"token_embd", 2.3},   {"output", 8.7},   {"attn_qkv", 10.9}, {"attn_q", 2.2},
    {"attn_kv", 8.7},      {"attn_k", 3.8},   {"attn_v", 4.9},    {"attn_output", 3.8},
    {"ffn_gate_up", 17.8}, {"ffn_gate", 7.5}, {"ffn_up", 10.3},   {"ffn_down", 4.2},
};
static const double OTHER_KINDS = 5;

static double kind_sensitivity(const char *kind) {
    for (size_t i = 0; i < COUNT_OF(KINDS); i++)
        if (strncmp(kind, KINDS[i].prefix, strlen(KINDS[i].prefix)) == 0)
            return KINDS[i].sensitivity;
    return OTHER_KINDS;
}

bool guess_is_possible(const imatrix *importance, const model_tensor *weight) {
    return imatrix_find(importance, weight->name) || model_tensor_role(weight->name).layer < 0;
}

const float *guess_input(const imatrix *importance, const model_tensor *weight, int64_t matrix) {
    const imatrix_entry *entry = imatrix_find(importance, weight->name);
    return entry && matrix < entry->matrices ? entry->means + matrix * entry->columns : NULL;
}

/* Mean squares bound a peak only from below. This takes all of a block's energy to come from one token in many. */
product_peaks guess_peaks(const imatrix *importance, const model_tensor *weight) {
    enum { BLOCK = 32, TOKENS_PER_PEAK = 16384 };
    const imatrix_entry *entry = imatrix_find(importance, weight->name);
    double column = 0, block = 0, largest_block = 0;
    for (int64_t i = 0; entry && i < entry->matrices * entry->columns; i++) {
        block = entry->means[i] + (i % entry->columns % BLOCK ? block : 0);
        column = fmax(column, entry->means[i]);
        largest_block = fmax(largest_block, block);
    }
    return (product_peaks){
        .input = {(float)sqrt(TOKENS_PER_PEAK * column), (float)sqrt(TOKENS_PER_PEAK * largest_block)}};
}

static double share_of_tokens(const imatrix_entry *entry, int64_t matrix) {
    double total = 0;
    for (int64_t i = 0; entry && i < entry->matrices; i++)
        total += entry->counts[i] + 1;
    return entry && matrix < entry->matrices ? (entry->counts[matrix] + 1) / total : 1;
}

double guess_kind_weight(const model_file *model, const model_tensor *weight) {
    tensor_role role = model_tensor_role(weight->name);
    bool is_tied = strcmp(role.kind, "token_embd") == 0 && model_is_tied(model);
    return kind_sensitivity(role.kind) + (is_tied ? kind_sensitivity("output") : 0);
}

const float *guess_output(pool *memory, const model_file *model, const imatrix *importance, const model_tensor *weight,
                          int64_t matrix) {
    int64_t columns = weight->shape[0], rows = weight->shape[1], sampled = MIN(rows, SAMPLED_ROWS);
    const float *squares = guess_input(importance, weight, matrix);
    float *row = POOL_ARRAY(memory, float, columns), *diagonal = POOL_ARRAY(memory, float, rows);
    if (!row || !diagonal)
        return NULL;
    double energy = 1e-20;
    for (int64_t i = 0; i < sampled; i++) {
        if (!model_read_rows(memory->context, weight, matrix * rows + i * rows / sampled, 1, row))
            return NULL;
        for (int64_t column = 0; column < columns; column++)
            energy +=
                (double)row[column] * row[column] * (squares ? squares[column] : 1) * (double)rows / (double)sampled;
    }
    double share = share_of_tokens(imatrix_find(importance, weight->name), matrix);
    int layers = model_tensor_role(weight->name).layer < 0 ? 1 : MAX(imatrix_last_layer(importance) + 1, 1);
    float value = (float)(guess_kind_weight(model, weight) / layers * share / energy);
    for (int64_t i = 0; i < rows; i++)
        diagonal[i] = value;
    return diagonal;
}
