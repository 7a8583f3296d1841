/* Matrix products: with a weight that the device holds, through its experts, and between other values. */
#include "base/size.h"
#include "graph/emit/steps.h"

enum { MATRIX, INPUT };
/* Keeps the shapes few, and away from the kernels for single tokens. */
enum { TOKEN_STEP = 16 };

/* Never in bf16, whose 8 bits would spoil attention's scores. */
term *emit_multiply(const emit_call *call, term *a, term *b) {
    split_parts parts = call->approximate ? PARTS_HIGH : PARTS_HIGH_AND_LOW;
    return term_product(call->card, split_matrices(call->card, a, parts), split_vectors(call->card, b, parts));
}

/* The tokens of this piece: see STRIP_TOKENS. */
static term *strip_of(emit_call *call, term *whole) {
    int axis = call->routes ? 2 : 1;
    int64_t first = call->piece * STRIP_TOKENS;
    call->pieces = divide_up(whole->ne[axis], STRIP_TOKENS);
    return term_part(call->card, whole, axis, first, MIN(STRIP_TOKENS, whole->ne[axis] - first));
}

/* Forwards, a product's input; backwards, the gradient of its output. One vector after another. */
static term *vectors_of(emit_call *call, bool forwards) {
    term *strip = strip_of(call, forwards ? call->in[INPUT] : call->out_gradient);
    term *vectors = term_shaped(call->card, strip, strip->ne[0], ggml_nrows(strip), 1, 1);
    int block = forwards ? call->host->activation_block : 0;
    return block ? term_rounded_to_8_bits(call->card, vectors, block) : vectors;
}

static void deliver(emit_call *call, term *result, bool forwards) {
    term *out = strip_of(call, call->out);
    result = term_shaped(call->card, result, result->ne[0], out->ne[1], out->ne[2], out->ne[3]);
    if (forwards) {
        term_store(call->card, result, out);
    } else if (call->pieces == 1) {
        emit_gradient(call, INPUT, result);
    } else {
        call->in_gradient[INPUT] = strip_of(call, emit_gradient_place(call, INPUT));
        emit_gradient(call, INPUT, result);
    }
}

static split split_for_weight(const emit_call *call, term *vectors) {
    return split_vectors(call->card, vectors, device_parts(call->card, call->approximate));
}

/* One for each row under way, if the rows share several. */
static term *matrices_of(const emit_call *call) {
    term *a = plain_input(call, MATRIX);
    return a->ne[2] == 1 || a->ne[3] == call->out->ne[3]
               ? a
               : ggml_repeat_4d(call->all, a, a->ne[0], a->ne[1], a->ne[2], call->out->ne[3]);
}

/* Each matrix meets a run of the vectors. */
static term *in_runs(const emit_call *call, term *vectors, const term *matrices) {
    return term_shaped(call->card, vectors, vectors->ne[0], ggml_nrows(vectors) / matrices->ne[2] / matrices->ne[3],
                       matrices->ne[2], matrices->ne[3]);
}

static bool has_floats(const emit_call *call) {
    return call->in[INPUT]->type == GGML_TYPE_F32 && (call->weight.tensor || call->in[MATRIX]->type == GGML_TYPE_F32);
}

static term *multiplied(emit_call *call, bool forwards) {
    term *vectors = vectors_of(call, forwards);
    if (call->weight.tensor)
        return term_weight_product(call->card, call->weight, 0, call->weight.tensor->shape[1],
                                   split_for_weight(call, vectors), !forwards);
    term *matrices = matrices_of(call);
    return emit_multiply(call, forwards ? matrices : term_turned(call->card, matrices),
                         in_runs(call, vectors, matrices));
}

bool emit_product(emit_call *call) {
    if (!has_floats(call))
        return false;
    deliver(call, multiplied(call, true), true);
    return true;
}

bool emit_product_reverse(emit_call *call) {
    device *card = call->card;
    if (call->in_gradient[INPUT])
        deliver(call, multiplied(call, false), false);
    if (call->in_gradient[MATRIX]) {
        term *inputs = in_runs(call, vectors_of(call, true), call->in[MATRIX]);
        term *from = in_runs(call, vectors_of(call, false), call->in[MATRIX]);
        emit_gradient(call, MATRIX, emit_multiply(call, term_turned(card, inputs), term_turned(card, from)));
    }
    return true;
}

/* The slots of a strip, sorted by expert, with each expert's run padded. A slot is one choice of one token. */
typedef struct {
    int64_t *starts;  /* of each expert's run, and then the end */
    int32_t *sources; /* by place: the vector that goes there */
    int32_t *places;  /* by slot */
} sorting;

static bool sort_slots(const emit_call *call, int64_t slots, int64_t vectors, pool *memory, sorting *out) {
    int64_t experts = call->weight.tensor->shape[2];
    const int32_t *routes = call->routes + call->piece * STRIP_TOKENS * call->out->ne[1];
    *out = (sorting){POOL_ARRAY(memory, int64_t, experts + 1),
                     POOL_ARRAY(memory, int32_t, slots + experts * TOKEN_STEP), POOL_ARRAY(memory, int32_t, slots)};
    int64_t *counts = POOL_ARRAY(memory, int64_t, experts);
    if (memory->failed)
        return false;
    for (int64_t slot = 0; slot < slots; slot++)
        out->places[slot] = (int32_t)counts[routes[slot]]++;
    for (int64_t expert = 0; expert < experts; expert++)
        out->starts[expert + 1] = out->starts[expert] + round_up(counts[expert], TOKEN_STEP);
    for (int64_t slot = 0; slot < slots; slot++) {
        out->places[slot] += (int32_t)out->starts[routes[slot]];
        out->sources[out->places[slot]] = (int32_t)(slot / (slots / vectors));
    }
    return true;
}

/* The host sorts the tokens, since CUDA's own product through experts sums in f16 whatever precision is asked for. */
static bool through_experts(emit_call *call, bool forwards) {
    if (!call->weight.tensor)
        return false;
    device *card = call->card;
    const int64_t *shape = call->weight.tensor->shape;
    term *vectors = vectors_of(call, forwards);
    int64_t slots = ggml_nrows(strip_of(call, call->out));
    pool memory = {.context = call->host->context};
    sorting sorted;
    bool ok = sort_slots(call, slots, vectors->ne[1], &memory, &sorted);
    if (ok) {
        int64_t total = sorted.starts[shape[2]];
        split gathered = split_for_weight(
            call, ggml_get_rows(call->all, vectors, term_given(card, GGML_TYPE_I32, total, 1, sorted.sources)));
        term *results = ggml_new_tensor_2d(call->all, GGML_TYPE_F32, shape[forwards], total);
        for (int64_t expert = 0; expert < shape[2]; expert++) {
            int64_t first = sorted.starts[expert], count = sorted.starts[expert + 1] - first;
            if (count)
                term_store(card,
                           term_weight_product(card, call->weight, expert * shape[1], shape[1],
                                               split_part(card, gathered, 1, first, count), !forwards),
                           term_part(card, results, 1, first, count));
        }
        deliver(call, ggml_get_rows(call->all, results, term_given(card, GGML_TYPE_I32, slots, 1, sorted.places)),
                forwards);
    }
    pool_free(&memory);
    return ok;
}

bool emit_expert_product(emit_call *call) {
    return through_experts(call, true);
}

bool emit_expert_product_reverse(emit_call *call) {
    return through_experts(call, false);
}
