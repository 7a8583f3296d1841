/* A product's arithmetic and its reading of memory overlap, but not wholly. The cube root of the sum of their cubes
 * fits the last column of bench/kernel_times.c. The times outside products were fitted to llama-bench on five models of
 * 135M to 1.5B weights. */
#include "pace/pace.h"

#include "format/model_layout.h"
#include "format/tensor_use.h"

#include <math.h>
#include <string.h>

enum { PROMPT_TOKENS = 512, REPACKED_ROWS = 8 };
static const double BYTES_PER_SECOND = 30e9;
/* For each value that enters or leaves a product; and for each that attention gives, with each earlier token. */
static const double PROMPT_VALUE_TIME = 1600, GENERATION_VALUE_TIME = 4500, ATTENTION_TIME = 125;

processor processor_of_family(cpu_family family) {
    return (processor){family, 1, BYTES_PER_SECOND};
}

const char *cpu_family_name(cpu_family family) {
    static const char *const NAMES[] = {[FAMILY_AVX2] = "avx2", [FAMILY_AVX512] = "avx512", [FAMILY_ARM] = "arm"};
    return NAMES[family];
}

static bool is_multiplied(const model_file *model, const model_tensor *tensor) {
    if (tensor_is_lookup(tensor))
        return tensor == model_embedding(model) && model_is_tied(model);
    return model_tensor_rows(tensor) > 1 && tensor_type_holds_weights(tensor->type.id) &&
           !strstr(tensor->name, ".bias");
}

/* Past the last layer's attention, llama.cpp keeps only a prompt's last token. */
static bool sees_whole_prompt(const model_tensor *tensor, tensor_role role, int layers) {
    if (role.layer < 0)
        return !tensor_is_lookup(tensor) && strcmp(role.kind, "output") != 0;
    return role.layer < layers - 1 || strncmp(role.kind, "ffn_", 4) != 0;
}

static void add_tensor(pace_model *self, const machine_budget *machine, size_t index, int layers) {
    const model_tensor *tensor = &self->model->tensors[index];
    tensor_role role = model_tensor_role(tensor->name);
    if (role.layer >= layers || !is_multiplied(self->model, tensor) ||
        (machine && machine->homes[index].cpu_share == 0))
        return;
    double met = tensor_matrices_met(self->model, tensor), columns = (double)tensor->shape[0],
           rows = (double)tensor->shape[1];
    bool is_routed = model_tensor_is_expert_stack(tensor), has_gpu = machine && budget_has_gpu(machine);
    double prompt_share = has_gpu ? 0 : sees_whole_prompt(tensor, role, layers) ? 1 : 1.0 / PROMPT_TOKENS;
    /* With a GPU, the CPU's weights lie in pinned memory as they are stored. Experts take their tokens one by one. */
    bool may_repack = !has_gpu && !(machine && machine->serving.no_repack) && tensor->shape[1] % REPACKED_ROWS == 0 &&
                      (is_routed || tensor->shape[2] == 1);
    self->work[index] = (tensor_work){met * columns * rows, prompt_share, prompt_share == 1 && !is_routed, may_repack};
    self->rest.of[PACE_GENERATION] += met * (columns + rows) * GENERATION_VALUE_TIME;
    self->rest.of[PACE_PROMPT] += prompt_share * met * (columns + rows) * PROMPT_VALUE_TIME;
    if (strcmp(role.kind, "attn_output") == 0)
        self->rest.of[PACE_PROMPT] += prompt_share * columns * PROMPT_TOKENS / 2 * ATTENTION_TIME;
}

bool pace_model_make(pool *memory, const model_file *model, const machine_budget *machine, pace_model *out) {
    *out = (pace_model){model, .work = POOL_ARRAY(memory, tensor_work, model->tensor_count)};
    int layers = model_layers_that_run(model);
    for (size_t i = 0; out->work && i < model->tensor_count; i++)
        add_tensor(out, machine, i, layers);
    return out->work;
}

token_time pace_of_tensor(const pace_model *self, processor cpu, size_t tensor, int type) {
    const tensor_work *work = &self->work[tensor];
    tensor_type layout = tensor_type_of(type);
    kernel_time kernel = self->runtime == RUNTIME_IK ? type_kernel_time_in_ik(type) : (kernel_time){0};
    if (kernel.single == 0)
        kernel = type_kernel_time(type, cpu.family, self->model->tensors[tensor].shape[0], work->may_repack);
    double arithmetic = kernel.single / cpu.cores,
           reading = 1e12 * tensor_type_bits(&layout) / 8 / cpu.bytes_per_second;
    double in_prompt = work->prompt_share * (work->is_batched ? kernel.batch / cpu.cores : arithmetic);
    return (token_time){{[PACE_PROMPT] = round(work->weights * in_prompt),
                         [PACE_GENERATION] = round(work->weights * cbrt(pow(arithmetic, 3) + pow(reading, 3))),
                         [PACE_MEMORY] = round(work->weights * reading)}};
}

token_time pace_of_rest(const pace_model *self, processor cpu) {
    token_time time;
    for (int measure = 0; measure < PACE_MEASURES; measure++)
        time.of[measure] = round(self->rest.of[measure] / cpu.cores);
    return time;
}
