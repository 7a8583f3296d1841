#include "graph/head.h"

#include "device/device.h"
#include "graph/expand.h"
#include "kernel/dense.h"
#include "kernel/rows.h"

#include <math.h>

/* A whole number of dense.c's tiles. */
enum { TOKENS_PER_STEP = 4096 };

const char *activation_mode_name(activation_mode mode) {
    return mode == ACTIVATIONS_Q8 ? "q8" : "float";
}

bool activations_fit_the_cpu(snug_context *context, const model_tensor *weight, activation_peaks peaks) {
    half_quantity found = largest_half_quantity(BACKEND_CPU, weight->type.id, (product_peaks){.input = peaks});
    /* An infinity arose earlier, and is explained there. */
    return !overflows_half(found.peak) || isinf(peaks.value) ||
           fail_as(
               context, ERROR_OVERFLOW,
               "a NaN or an infinity arises at tensor %s: for %s, llama.cpp's CPU kernels keep the %s in F16, which "
               "%.0f overflows",
               weight->name, weight->type.name, found.name, found.peak);
}

static device_weight on_device(const model_head *head) {
    return (device_weight){&head->weight, head->device_key, head->approximate};
}

bool head_expand(model_head *head, pool *memory, uint64_t allowance) {
    if (device_weight_bytes(memory->context, on_device(head)))
        return true;
    uint64_t count = head->weight.shape[0] * head->weight.shape[1];
    bool as_bf16 = head->approximate && dense_has_bf16(memory->context);
    if (head->expanded || count * (as_bf16 ? sizeof(uint16_t) : sizeof(float)) > allowance)
        return true;
    head->expanded = expand_tensor(memory, &head->weight, as_bf16, head->comes_in_strips);
    head->is_expanded_to_bf16 = as_bf16;
    return head->expanded;
}

uint64_t head_strip_bytes(const model_head *head) {
    const model_tensor *weight = &head->weight;
    return MIN(TOKENS_PER_STEP, weight->shape[1]) *
           (weight->shape[0] * sizeof(float) + weight->bytes / weight->shape[1]);
}

void head_release(const model_head *head) {
    if (head->comes_in_strips)
        file_release_pages(head->weight.data, head->weight.bytes);
}

static operand expanded_rows(const model_head *head, int64_t first) {
    int64_t width = head->weight.shape[0];
    return head->is_expanded_to_bf16 ? (operand){NULL, width, true, (const uint16_t *)head->expanded + first * width}
                                     : transposed((const float *)head->expanded + first * width, width);
}

static bool multiply(pool *memory, const model_head *head, const float *hidden, int64_t positions, int64_t first,
                     int64_t count, float *logits) {
    int64_t width = head->weight.shape[0];
    if (first % DEVICE_ROW_STEP == 0 && count >= DEVICE_ROW_STEP &&
        device_weight_bytes(memory->context, on_device(head)))
        return device_multiply(memory->context, &(device_product){on_device(head), first, count, 1, &positions, hidden,
                                                                  width, logits, .out_stride = count});
    float *decoded = head->expanded ? NULL : POOL_ARRAY(memory, float, MIN(count, TOKENS_PER_STEP) * width);
    for (int64_t done = 0; done < count; done += TOKENS_PER_STEP) {
        int64_t step = MIN(TOKENS_PER_STEP, count - done);
        if (!head->expanded &&
            !(decoded && model_read_rows(memory->context, &head->weight, first + done, step, decoded)))
            return false;
        head_release(head);
        operand rows = head->expanded ? expanded_rows(head, first + done) : transposed(decoded, width);
        if (!dense_product(memory->context, (matrix_product){positions, step, width, plain(hidden, width), rows,
                                                             logits + done, count, .approximate = head->approximate}))
            return false;
    }
    return true;
}

static void finish(const row_kernels *kernels, const model_head *head, int64_t first, int64_t count, float *logits) {
    if (head->bias)
        kernels->add(logits, logits, head->bias + first, count);
    if (head->scale != 1)
        kernels->scale(logits, logits, head->scale, 0, count);
    for (int64_t i = 0; head->softcap != 0 && i < count; i++)
        logits[i] = head->softcap * tanhf(logits[i] / head->softcap);
}

bool head_logits(snug_context *context, const model_head *head, const float *hidden, int64_t positions, int64_t first,
                 int64_t count, float *logits) {
    const row_kernels *kernels = KERNELS(row_kernels, context->cpu);
    pool memory = {.context = context};
    int block = head->activations == ACTIVATIONS_Q8 ? tensor_type_activation_block(head->weight.type.id) : 0;
    if (block) {
        activation_peaks peaks = {0};
        kernels->raise_peaks(&peaks, hidden, positions * head->weight.shape[0]);
        if (!activations_fit_the_cpu(context, &head->weight, peaks))
            return false;
        float *rounded = POOL_ARRAY(&memory, float, positions * head->weight.shape[0]);
        if (rounded)
            kernels->round_to_8_bits(rounded, hidden, block, positions * head->weight.shape[0]);
        hidden = rounded;
    }
    bool ok = hidden && multiply(&memory, head, hidden, positions, first, count, logits);
    for (int64_t position = 0; ok && position < positions; position++)
        finish(kernels, head, first, count, logits + position * count);
    pool_free(&memory);
    return ok;
}
