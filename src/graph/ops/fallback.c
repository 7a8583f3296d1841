#include "graph/ops/ops.h"

#include "os/cpu_back_end.h"

static void describe(struct ggml_tensor *tensor, const view *from) {
    tensor->type = from->type;
    tensor->data = from->data;
    memcpy(tensor->ne, from->ne, sizeof tensor->ne);
    memcpy(tensor->nb, from->nb, sizeof tensor->nb);
}

bool forward_by_ggml(const op_call *call) {
    struct ggml_tensor out = *call->tensor, in[GGML_MAX_SRC] = {0};
    describe(&out, &call->out);
    for (int i = 0; i < GGML_MAX_SRC; i++) {
        describe(&in[i], &call->in[i]);
        out.src[i] = call->in[i].data ? &in[i] : NULL;
    }
    if (out.op == GGML_OP_CPY && !out.src[1])
        out.src[1] = &out;
    out.flags |= GGML_TENSOR_FLAG_COMPUTE;

    _Alignas(64) char graph_memory[2048];
    struct ggml_context *owner = ggml_init((struct ggml_init_params){sizeof graph_memory, graph_memory, true});
    struct ggml_cgraph *single = ggml_new_graph_custom(owner, 1, false);
    ggml_graph_add_node(single, &out);
    const cpu_back_end *cpu = cpu_back_end_find();
    struct ggml_cplan plan = cpu->plan(single, 1, NULL);
    plan.work_data = (uint8_t *)scratch_floats(call->context, &call->space->general, (int64_t)plan.work_size / 4 + 1);
    bool ok = plan.work_data && (cpu->compute(single, &plan) == GGML_STATUS_SUCCESS ||
                                 fail(call->context, "ggml could not compute %s", ggml_op_desc(&out)));
    ggml_free(owner);
    return ok;
}
