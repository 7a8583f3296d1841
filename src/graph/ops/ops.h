/* The steps that the table of rules is made of. */
#pragma once

#include "graph/op.h"

#include <math.h>

/* Any op at all, through ggml's own CPU kernels on this thread. */
op_step forward_by_ggml;

op_step binary_forward, binary_reverse;
op_step scale_forward, scale_reverse;
op_step pointwise_reverse;
bool pointwise_has_slope(const struct ggml_tensor *tensor);
op_step glu_forward, glu_reverse;
/* The function of a gated unit's first half, for all but SWIGLU_OAI. */
enum ggml_unary_op glu_gate(const struct ggml_tensor *tensor);
static const float GELU_ROOT = 0.7978845608F, GELU_CUBIC = 0.044715F, GELU_QUICK_SHARPNESS = 1.702F;

op_step rms_norm_forward, norm_reverse;
op_step softmax_reverse;
op_step rope_forward, rope_reverse;
typedef struct {
    int64_t pairs, step, partner; /* pair i is elements i·step and i·step + partner */
} rope_pairing;
rope_pairing rope_pairing_of(const op_call *call);
/* For each token, pairs of a cosine and a sine. It lasts until the workspace meets another rope. */
const float *rope_rotations(const op_call *call);
op_step attention_forward, attention_reverse;

/* A product takes this many tokens at a time, so its bits are the same whether or not the row comes in strips. */
enum { STRIP_TOKENS = 1024 };
op_step product_forward, product_reverse;
op_step expert_product_forward, expert_product_reverse;
/* What a product with a weight needs of the general scratch, where its input's rows are `depth` long. */
int64_t product_scratch_floats(const struct ggml_tensor *out, int64_t depth);

op_step copy_forward, copy_reverse;
op_step get_rows_forward, get_rows_reverse;
op_step set_rows_forward, set_rows_reverse;
op_step concat_reverse, pad_reverse, spread_reverse, add_id_reverse;

op_step read_streams_forward, read_streams_reverse, write_streams_forward, write_streams_reverse;
op_step stream_mixing_reverse;

/* The inputs of SSM_SCAN and of GATED_DELTA_NET. */
enum { SCAN_STATE, SCAN_X, SCAN_STEP, SCAN_A, SCAN_B, SCAN_C, SCAN_SLOT };
enum { DELTA_QUERY, DELTA_KEY, DELTA_VALUE, DELTA_GATE, DELTA_RATE, DELTA_STATE };
op_step convolution_reverse, state_space_reverse, delta_net_reverse;

/* The output vectors (i1, i2) of a product that come from one matrix of its weight. */
typedef struct {
    int32_t i1, i2;
} vector_place;
/* `places` has room for all of the output's vectors. Tokens from `length` on, of `padded_length`, are left out. */
int64_t product_places(const op_call *call, int64_t matrix, int64_t length, int64_t padded_length,
                       vector_place *places);
void gather_vectors(const view *from, const vector_place *places, int64_t count, float *to);

static inline float sigmoid(float x) {
    return 1 / (1 + expf(-x));
}

static inline float softplus(float x) {
    return x > 20 ? x : log1pf(expf(x));
}
