/* One table of cases: each op's forward step against ggml's, and its reverse rule against finite differences. */
#include "base/random.h"
#include "graph/known_ops.h"
#include "graph/ops/attention.h"
#include "graph/ops/ops.h"
#include "os/cpu_back_end.h"
#include "support/support.h"

#include <math.h>

typedef struct {
    struct ggml_context *ggml;
    uint64_t seed;
    int variant;
} maker;

typedef struct ggml_tensor tensor;

static tensor *shifted(maker *m, float shift, float spread, int64_t a, int64_t b, int64_t c, int64_t d) {
    tensor *made = ggml_new_tensor_4d(m->ggml, GGML_TYPE_F32, a, b, c, d);
    for (int64_t i = 0; i < ggml_nelements(made); i++) {
        /* Away from multiples of a half, where ReLU and the clamps below have their corners. */
        float value = spread * (float)random_normal(&m->seed), corner = rintf(2 * value) / 2;
        ((float *)made->data)[i] = shift + (fabsf(value - corner) < 0.03F ? corner + 0.06F : value);
    }
    return made;
}

static tensor *noise(maker *m, int64_t a, int64_t b, int64_t c) {
    return shifted(m, 0, 1, a, b, c, 1);
}

/* Distinct along the first axis, given a bound prime to 3. */
static tensor *indices(maker *m, enum ggml_type type, int64_t a, int64_t b, int bound) {
    tensor *made = ggml_new_tensor_2d(m->ggml, type, a, b);
    for (int64_t i = 0; i < a * b; i++) {
        int64_t index = (3 * (i % a) + i / a) % bound;
        memcpy((char *)made->data + i * made->nb[0], &index, made->nb[0]);
    }
    return made;
}

static tensor *make_binary(maker *m) {
    static const int64_t shapes[3][3] = {{19, 3, 2}, {19, 1, 1}, {1, 3, 2}};
    tensor *(*const ops[])(struct ggml_context *, tensor *, tensor *) = {ggml_add, ggml_sub, ggml_mul, ggml_div};
    const int64_t *shape = shapes[m->variant % 3];
    return ops[m->variant / 3](m->ggml, noise(m, 19, 3, 2), shifted(m, 3, 0.4F, shape[0], shape[1], shape[2], 1));
}

static tensor *make_unary(maker *m) {
    static const enum ggml_unary_op functions[] = {
        GGML_UNARY_OP_NEG,        GGML_UNARY_OP_RELU,     GGML_UNARY_OP_EXP,  GGML_UNARY_OP_TANH,
        GGML_UNARY_OP_SIGMOID,    GGML_UNARY_OP_SOFTPLUS, GGML_UNARY_OP_SILU, GGML_UNARY_OP_GELU,
        GGML_UNARY_OP_GELU_QUICK, GGML_UNARY_OP_GELU_ERF};
    return ggml_unary(m->ggml, noise(m, 40, 30, 1), functions[m->variant]);
}

static tensor *make_xielu(maker *m) {
    return ggml_xielu(m->ggml, noise(m, 19, 3, 2), 0.8F, 0.3F, 0.5F, -1e-6F);
}

static tensor *make_pointwise(maker *m) {
    tensor *(*const ops[])(struct ggml_context *, tensor *) = {ggml_sqr, ggml_sqrt, ggml_log};
    return ops[m->variant](m->ggml, shifted(m, 3, 0.4F, 19, 3, 1, 1));
}

static tensor *make_clamp(maker *m) {
    tensor *in = noise(m, 19, 3, 1), *out = ggml_clamp(m->ggml, in, -0.5F, 1);
    out->view_src = NULL;
    out->data = ggml_dup_tensor(m->ggml, in)->data;
    return out;
}

static tensor *make_scale(maker *m) {
    return ggml_scale_bias(m->ggml, noise(m, 19, 3, 2), 1.7F, 0.3F);
}

static tensor *make_glu(maker *m) {
    if (m->variant >= GGML_GLU_OP_COUNT)
        return ggml_glu(m->ggml, noise(m, 38, 3, 1), GGML_GLU_OP_SWIGLU, m->variant > GGML_GLU_OP_COUNT);
    if (m->variant == GGML_GLU_OP_SWIGLU_OAI)
        return ggml_swiglu_oai(m->ggml, noise(m, 19, 3, 1), noise(m, 19, 3, 1), 1.702F, 1);
    return ggml_glu_split(m->ggml, noise(m, 43, 30, 1), noise(m, 43, 30, 1), m->variant);
}

static tensor *make_norm(maker *m) {
    tensor *(*const ops[])(struct ggml_context *, tensor *, float) = {ggml_rms_norm, ggml_norm, ggml_l2_norm};
    return ops[m->variant](m->ggml, shifted(m, 0.5F, 1, 19, 3, 2, 1), 1e-3F);
}

static tensor *make_softmax(maker *m) {
    return ggml_soft_max_ext(m->ggml, noise(m, 19, 3, 2), noise(m, 19, 3, 1), 0.7F, 0);
}

static tensor *make_rope(maker *m) {
    tensor *in = noise(m, 24, 3, 5);
    if (m->variant == 2)
        return ggml_rope_multi(m->ggml, in, indices(m, GGML_TYPE_I32, 20, 1, 50), NULL, 16, (int[4]){3, 3, 2, 0},
                               GGML_ROPE_TYPE_IMROPE, 64, 100, 1, 0, 1, 32, 1);
    return ggml_rope_ext(m->ggml, in, indices(m, GGML_TYPE_I32, 5, 1, 50), shifted(m, 3, 0.2F, 8, 1, 1, 1), 16,
                         m->variant ? GGML_ROPE_TYPE_NEOX : GGML_ROPE_TYPE_NORMAL, 64, 100, 0.5F, 1, 1.1F, 32, 1);
}

static tensor *make_rope_back(maker *m) {
    tensor *out = make_rope(m);
    out->op = GGML_OP_ROPE_BACK;
    return out;
}

#ifdef GGML_HAS_DSV4
static tensor *make_stream_sum(maker *m) {
    tensor *streams = noise(m, 19, 4, 5), *weights = noise(m, 4, 5, 1);
    return m->variant ? ggml_dsv4_hc_post(m->ggml, noise(m, 19, 5, 1), streams, weights, noise(m, 4, 4, 5))
                      : ggml_dsv4_hc_pre(m->ggml, streams, weights);
}

/* Before the iteration settles, and after. An epsilon this large shows where it is left out. */
static tensor *make_stream_mixing(maker *m) {
    static const int iterations[] = {1, 2, 20};
    return ggml_dsv4_hc_comb(m->ggml, noise(m, 24, 5, 1), shifted(m, 1.5F, 0.3F, 3, 1, 1, 1), noise(m, 24, 1, 1),
                             m->variant == 1 ? 0.1F : 1e-6F, iterations[m->variant]);
}
#endif

static tensor *make_product(maker *m) {
    return ggml_mul_mat(m->ggml, noise(m, 19, 7, m->variant + 1), noise(m, 19, 5, 4));
}

static tensor *make_expert_product(maker *m) {
    return ggml_mul_mat_id(m->ggml, noise(m, 19, 7, 11), noise(m, 19, m->variant + 1, 5),
                           indices(m, GGML_TYPE_I32, 2, 5, 11));
}

static tensor *make_copy(maker *m) {
    tensor *in = noise(m, 6, 4, 3);
    if (m->variant == 2)
        return ggml_cpy(m->ggml, in, noise(m, 12, 6, 1));
    if (m->variant == 3)
        return ggml_dup(m->ggml, in);
    return ggml_cont_2d(m->ggml, m->variant ? ggml_transpose(m->ggml, in) : ggml_permute(m->ggml, in, 0, 2, 1, 3), 18,
                        4);
}

static tensor *make_rows(maker *m) {
    if (m->variant == 2)
        return ggml_get_rows(m->ggml, noise(m, 5, 4, 2), indices(m, GGML_TYPE_I32, 6, 2, 4));
    int64_t width = m->variant ? 1 : 9;
    return ggml_set_rows(m->ggml, noise(m, width, 7, 1), noise(m, width, 4, 1), indices(m, GGML_TYPE_I64, 4, 1, 7));
}

static tensor *make_concat(maker *m) {
    return ggml_concat(m->ggml, noise(m, 4, 4, 2), ggml_transpose(m->ggml, noise(m, 4, 4, 2)), m->variant);
}

static tensor *make_reshaping(maker *m) {
    tensor *in = noise(m, 5, 2, 3);
    if (m->variant == 0)
        return ggml_pad_ext(m->ggml, in, 1, 2, 0, 1, 2, 0, 0, 0);
    if (m->variant == 1)
        return ggml_repeat_4d(m->ggml, in, 10, 6, 3, 1);
    if (m->variant == 4)
        return ggml_mean(m->ggml, in);
    return m->variant == 2 ? ggml_sum_rows(m->ggml, in)
                           : ggml_add_id(m->ggml, in, noise(m, 5, 4, 1), indices(m, GGML_TYPE_I32, 2, 3, 4));
}

static tensor *make_convolution(maker *m) {
    return ggml_ssm_conv(m->ggml, noise(m, 9, 5, 1), noise(m, 4, 5, 1));
}

static tensor *make_scan(maker *m) {
    return ggml_ssm_scan(m->ggml, noise(m, 16, 3, 4), noise(m, 3, 4, 6), noise(m, 4, 6, 1),
                         shifted(m, -0.5F, 0.1F, m->variant ? 16 : 1, 4, 1, 1), noise(m, 16, 2, 6), noise(m, 16, 2, 6),
                         indices(m, GGML_TYPE_I32, 1, 1, 1));
}

static tensor *make_delta_net(maker *m) {
    tensor *query = noise(m, 8, 2, 6), *key = shifted(m, 0, 0.35F, 8, 2, 6, 1), *value = noise(m, 8, 4, 6);
    tensor *decay = shifted(m, -0.4F, 0.1F, m->variant ? 8 : 1, 4, 6, 1), *rate = shifted(m, 0.5F, 0.1F, 1, 4, 6, 1);
#ifdef GGML_HAS_DELTA_NET_SNAPSHOTS
    return ggml_gated_delta_net(m->ggml, query, key, value, decay, rate, noise(m, 8, 8, 4), 1);
#else
    return ggml_gated_delta_net(m->ggml, query, key, value, decay, rate, noise(m, 8 * 8 * 4, 1, 1));
#endif
}

static const struct {
    attention_settings settings;
    int tokens, heads;
    bool has_table, has_sinks;
} ATTENTIONS[] = {
    {{0.4F, 0, 0, {20, false, false}}, 150, 4, true, false},
    {{0.4F, 0, 8, {0, false, true}}, 150, 6, true, true},
    {{0.4F, 2, 8, {70, true, true}}, 150, 6, false, true},
    {{0.4F, 0, 0, {200, false, false}}, 531, 2, false, false}, /* two bands of queries */
};

/* Grouped heads over several tiles. */
static tensor *make_attention(maker *m) {
    attention_settings how = ATTENTIONS[m->variant].settings;
    int tokens = ATTENTIONS[m->variant].tokens, heads = ATTENTIONS[m->variant].heads, cells = tokens + 10;
    tensor *query = ggml_permute(m->ggml, noise(m, 8, heads, tokens), 0, 2, 1, 3);
    tensor *scores = ggml_mul_mat(m->ggml, ggml_permute(m->ggml, noise(m, 8, heads / 2, cells), 0, 2, 1, 3), query);
    tensor *mask = ggml_new_tensor_2d(m->ggml, GGML_TYPE_F32, cells, tokens);
    mask_write_table(how.mask, tokens, cells, mask->data);
    if (how.cap != 0)
        scores = ggml_tanh(m->ggml, ggml_scale(m->ggml, scores, how.scale));
    tensor *weights = ggml_soft_max_ext(m->ggml, scores, mask, how.cap != 0 ? how.cap : how.scale, how.max_bias);
    ggml_soft_max_add_sinks(weights, ATTENTIONS[m->variant].has_sinks ? noise(m, heads, 1, 1) : NULL);
    return ggml_mul_mat(m->ggml, noise(m, cells, 6, heads / 2), weights);
}

static const struct {
    tensor *(*make)(maker *m);
    int variants;
    unsigned inputs;        /* a bit for each that has a gradient */
    int64_t weighed_values; /* of the output; 0 for all. A recurrence's last state follows its outputs */
} CASES[] = {
    {make_binary, 12, 3, 0},
    {make_unary, 10, 1, 0},
    {make_pointwise, 3, 1, 0},
    {make_clamp, 1, 1, 0},
    {make_scale, 1, 1, 0},
    {make_glu, GGML_GLU_OP_COUNT + 2, 3, 0},
    {make_norm, 3, 1, 0},
    {make_softmax, 1, 1, 0},
    {make_rope, 3, 1, 0},
    {make_product, 2, 3, 0},
    {make_expert_product, 2, 2, 0},
    {make_copy, 4, 1, 0},
    {make_rows, 3, 1, 0},
    {make_concat, 3, 3, 0},
    {make_reshaping, 5, 1, 0},
    {make_convolution, 1, 1, 0},
    {make_scan, 2, 0x36, 3 * 4 * 6},
    {make_delta_net, 2, 0x1f, 8 * 4 * 6},
    {make_attention, COUNT_OF(ATTENTIONS), 7, 0},
    {make_xielu, 1, 1, 0},
    {make_rope_back, 3, 1, 0},
#ifdef GGML_HAS_DSV4
    {make_stream_sum, 2, 15, 0},
    {make_stream_mixing, 3, 1, 0},
#endif
};

static view view_of(const tensor *from, void *data) {
    view made = {.data = data, .type = from->type};
    memcpy(made.ne, from->ne, sizeof made.ne);
    memcpy(made.nb, from->nb, sizeof made.nb);
    return made;
}

static void fuse_attention(tensor *out, int variant) {
    const tensor *softmax = out->src[1], *scores = softmax->src[0];
    while (scores->op != GGML_OP_MUL_MAT)
        scores = scores->src[0];
    tensor *sources[] = {scores->src[1], scores->src[0], out->src[0],
                         ATTENTIONS[variant].has_table ? softmax->src[1] : NULL, softmax->src[2]};
    memcpy((void *)out->src, (void *)sources, sizeof sources);
    out->op = OP_ATTENTION;
    memcpy(out->op_params, &ATTENTIONS[variant].settings, sizeof(attention_settings));
}

static double weighed_output(fixture *test, const op_call *call, const float *weights, int64_t count) {
    assert_ok(test, op_rule_for(call->tensor).forward(call));
    double sum = 0;
    for (int64_t i = 0; i < count; i++)
        sum += (double)weights[i] * ((const float *)call->out.data)[i];
    return sum;
}

static void check_slope(fixture *test, const op_call *call, int input, const float *weights, uint64_t *seed) {
    const float step = 0.006F;
    int64_t count = ggml_nelements(call->tensor->src[input]), outputs = ggml_nelements(call->tensor);
    float *values = (float *)call->in[input].data, *saved = pool_copy(&test->memory, values, count * sizeof(float));
    float *direction = POOL_ARRAY(&test->memory, float, count);
    double predicted = 0, size = 0, sides[2];
    for (int64_t i = 0; i < count; i++) {
        /* Leaning along the gradient keeps the slope well above the noise of f16 tables. */
        float gradient = ((const float *)call->in_gradient[input].data)[i] - 1;
        direction[i] = (float)(2 * random_uniform(seed) - 1) + copysignf(0.7F, gradient);
        predicted += (double)direction[i] * gradient;
        size += fabsf(direction[i] * gradient);
    }
    for (int side = 0; side < 2; side++) {
        for (int64_t i = 0; i < count; i++)
            values[i] = saved[i] + (side ? step : -step) * direction[i];
        sides[side] = weighed_output(test, call, weights, outputs);
    }
    memcpy(values, saved, count * sizeof(float));
    double measured = (sides[1] - sides[0]) / (2 * step);
    if (!(size > 0 && fabs(measured - predicted) < 4e-3 * size))
        fail_msg("%s, input %d: slope %g by differences, %g by the rule", ggml_op_desc(call->tensor), input, measured,
                 predicted);
}

static captured_node node_of(const tensor *made) {
    captured_node node = {.tensor = *made};
    for (int i = 0; i < GGML_MAX_SRC; i++)
        node.sources[i] = made->src[i] ? i : -1;
    return node;
}

static void assert_has_no_rule(captured_node node) {
    enum ggml_op op = node.tensor.op;
    bool reads_weights = op == GGML_OP_MUL_MAT || op == GGML_OP_MUL_MAT_ID || op == GGML_OP_GET_ROWS;
    assert_null(op_rule_if_known(&node).reverse);
    assert_true(op_rule_if_known(&node).forward ==
                (reads_weights ? op_rule_for(&node.tensor).forward : forward_by_ggml));
}

/* As a later ggml would extend the op. Its offset for RoPE is such a last word. */
static void check_extensions(const tensor *made) {
    captured_node node = node_of(made), with_parameter = node, with_input = node, variant = node;
    assert_true(op_rule_if_known(&node).reverse == op_rule_for(made).reverse);
    with_parameter.tensor.op_params[COUNT_OF(made->op_params) - 1] = 2;
    assert_has_no_rule(with_parameter);
    with_input.sources[GGML_MAX_SRC - 1] = 0;
    assert_has_no_rule(with_input);
    if (made->op == GGML_OP_GLU || made->op == GGML_OP_ROPE) {
        variant.tensor.op_params[made->op == GGML_OP_GLU ? 0 : 2] = GGML_GLU_OP_COUNT;
        assert_has_no_rule(variant);
    }
}

static void check_case(fixture *test, size_t index, maker *m) {
    tensor *out = CASES[index].make(m);
    struct ggml_cgraph *by_ggml = ggml_new_graph(m->ggml);
    ggml_build_forward_expand(by_ggml, out);
    float *before = pool_alloc(&test->memory, ggml_nbytes(out) + attention_extra_bytes(out), 1);
    memcpy(before, out->data, ggml_nbytes(out));
    struct ggml_cplan plan = cpu_back_end_find()->plan(by_ggml, 1, NULL);
    plan.work_data = pool_alloc(&test->memory, plan.work_size + 1, 1);
    assert_int_equal(cpu_back_end_find()->compute(by_ggml, &plan), GGML_STATUS_SUCCESS);
    const float *expected = pool_copy(&test->memory, out->data, ggml_nbytes(out));
    if (CASES[index].make == make_attention)
        fuse_attention(out, m->variant);
    check_extensions(out);

    workspace space = {0};
    op_call call = {test->context, KERNELS(row_kernels, test->context->cpu), &space, out, .out = view_of(out, before)};
    for (int i = 0; i < GGML_MAX_SRC; i++)
        if (out->src[i])
            call.in[i] = view_of(out->src[i], out->src[i]->data);
    for (int i = 0; i < GGML_MAX_SRC; i++) {
        if (!out->src[i] || !(CASES[index].inputs >> i & 1))
            continue;
        /* Rules must add to what is there. */
        float *ones = shifted(m, 1, 0, ggml_nelements(out->src[i]), 1, 1, 1)->data;
        for (int64_t j = 0; j < ggml_nelements(out->src[i]); j++)
            ones[j] = 1;
        call.in_gradient[i] = view_of(out->src[i], ones);
    }
    int64_t count = ggml_nelements(out);
    float *weights = noise(m, count, 1, 1)->data;
    for (int64_t i = CASES[index].weighed_values; i > 0 && i < count; i++)
        weights[i] = 0;
    weighed_output(test, &call, weights, count);
    for (int64_t i = 0; i < count; i++)
        assert_near(before[i], expected[i], 2e-5 * (1 + fabsf(expected[i])));

    call.out_gradient = view_of(out, pool_copy(&test->memory, weights, count * sizeof *weights));
    assert_ok(test, op_rule_for(out).reverse(&call));
    for (int i = 0; i < GGML_MAX_SRC; i++)
        if (call.in_gradient[i].data)
            check_slope(test, &call, i, weights, &m->seed);
    workspace_free(&space);
}

static void every_rule_matches_ggml_and_finite_differences(void **state) {
    fixture *test = *state;
    bool covered[GGML_OP_COUNT] = {[OP_ATTENTION] = true};
    cpu_back_end_find()->start();
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        for (int variant = 0; variant < CASES[i].variants; variant++) {
            maker m = {ggml_init((struct ggml_init_params){.mem_size = 24 << 20}), i, variant};
            covered[CASES[i].make(&m)->op] = true;
            check_case(test, i, &m);
            ggml_free(m.ggml);
        }
    }
    for (int op = 0; op < GGML_OP_COUNT; op++)
        if (op_rule_for(&(tensor){.op = op}).reverse && !covered[op])
            fail_msg("no case tests the rule for %s", ggml_op_name(op));
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(every_rule_matches_ggml_and_finite_differences)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
