/* softmax(scale · Q Kᵀ + mask) V, a tile of queries at a time and only over the keys that the mask lets the tile see.
 * The reverse rule computes the probabilities again, so nothing of size length² is kept. */
#include "graph/ops/ops.h"

#include <math.h>

enum { QUERY, KEY, VALUE, MASK, SINKS };
enum { TILE_QUERIES = 128 };

typedef struct {
    int64_t head, first_query, queries, first_key, keys;
} tile;

typedef bool tile_step(const op_call *call, tile at, float *probabilities, float *spare);

static tile visible_keys(const op_call *call, int64_t first_query) {
    int64_t queries = MIN(TILE_QUERIES, call->out.ne[1] - first_query), all = call->in[KEY].ne[1], first = all, end = 0;
    for (int64_t query = first_query + queries - 1; query >= first_query; query--) {
        const float *mask = view_row(&call->in[MASK], query, 0, 0);
        int64_t low = 0, high = all;
        while (low < first && mask[low] == -INFINITY)
            low++;
        while (high > end && mask[high - 1] == -INFINITY)
            high--;
        first = low;
        end = high;
    }
    return (tile){0, first_query, queries, MIN(first, end - 1), MAX(end - first, 1)};
}

static float *queries_of(const view *v, tile at) {
    return view_row(v, at.first_query, at.head, 0);
}

static float *keys_of(const op_call *call, const view *v, tile at) {
    return view_row(v, at.first_key, at.head / (call->out.ne[2] / v->ne[2]), 0);
}

/* Values are stored transposed: a row for each feature. */
static float *values_of(const op_call *call, const view *v, tile at) {
    return view_row(v, 0, at.head / (call->out.ne[2] / v->ne[2]), 0) + at.first_key;
}

static bool multiply(const op_call *call, const int64_t shape[3], operand a, operand b, float *c, int64_t stride,
                     bool accumulate) {
    matrix_product work = {shape[0], shape[1], shape[2], a, b, c, stride, .accumulate = accumulate};
    return dense_product(call->context, work);
}

static bool attend(const op_call *call, tile at, float *probabilities) {
    const view *query = &call->in[QUERY], *key = &call->in[KEY];
    if (!multiply(call, (int64_t[]){at.queries, at.keys, key->ne[0]}, plain(queries_of(query, at), view_stride(query)),
                  transposed(keys_of(call, key, at), view_stride(key)), probabilities, at.keys, false))
        return false;
    float sink = call->in[SINKS].data ? ((const float *)call->in[SINKS].data)[at.head] : -INFINITY;
    for (int64_t i = 0; i < at.queries; i++)
        call->kernels->softmax(probabilities + i * at.keys,
                               view_row(&call->in[MASK], at.first_query + i, 0, 0) + at.first_key,
                               op_parameter(call, 0), sink, at.keys);
    return true;
}

static bool for_each_tile(const op_call *call, tile_step *step) {
    int64_t size = TILE_QUERIES * call->in[KEY].ne[1];
    float *room = scratch_floats(call->context, &call->space->general, 2 * size);
    if (!room)
        return false;
    for (int64_t first = 0; first < call->out.ne[1]; first += TILE_QUERIES)
        for (tile at = visible_keys(call, first); at.head < call->out.ne[2]; at.head++)
            if (!attend(call, at, room) || !step(call, at, room, room + size))
                return false;
    return true;
}

static bool mix_values(const op_call *call, tile at, float *probabilities, float *spare) {
    (void)spare;
    const view *value = &call->in[VALUE], *out = &call->out;
    return multiply(call, (int64_t[]){at.queries, out->ne[0], at.keys}, plain(probabilities, at.keys),
                    transposed(values_of(call, value, at), view_stride(value)), queries_of(out, at), view_stride(out),
                    false);
}

bool attention_forward(const op_call *call) {
    return for_each_tile(call, mix_values);
}

static bool reverse_tile(const op_call *call, tile at, float *probabilities, float *scores) {
    const view *query = &call->in[QUERY], *key = &call->in[KEY], *value = &call->in[VALUE], *to = call->in_gradient;
    const float *from = queries_of(&call->out_gradient, at);
    int64_t features = call->out.ne[0], width = key->ne[0], from_stride = view_stride(&call->out);
    if (!multiply(call, (int64_t[]){at.queries, at.keys, features}, plain(from, from_stride),
                  plain(values_of(call, value, at), view_stride(value)), scores, at.keys, false))
        return false;
    for (int64_t i = 0; i < at.queries; i++)
        call->kernels->softmax_reverse(scores + i * at.keys, probabilities + i * at.keys, op_parameter(call, 0),
                                       at.keys);
    return (!to[VALUE].data ||
            multiply(call, (int64_t[]){features, at.keys, at.queries}, transposed(from, from_stride),
                     plain(probabilities, at.keys), values_of(call, &to[VALUE], at), view_stride(value), true)) &&
           (!to[QUERY].data || multiply(call, (int64_t[]){at.queries, width, at.keys}, plain(scores, at.keys),
                                        plain(keys_of(call, key, at), view_stride(key)), queries_of(&to[QUERY], at),
                                        view_stride(query), true)) &&
           (!to[KEY].data || multiply(call, (int64_t[]){at.keys, width, at.queries}, transposed(scores, at.keys),
                                      plain(queries_of(query, at), view_stride(query)), keys_of(call, &to[KEY], at),
                                      view_stride(key), true));
}

bool attention_reverse(const op_call *call) {
    return for_each_tile(call, reverse_tile);
}
