#include "graph/head.h"

#include "base/size.h"
#include "device/device.h"
#include "kernel/rows.h"

#include <math.h>
#include <stdlib.h>

/* Few enough to be still in a cache when they are multiplied. */
enum { TOKENS_PER_STEP = 1536 };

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
    return (device_weight){&head->weight, head->device_key, head->precision != PRECISION_FULL};
}

static expanded_weight expanded_shape(const snug_context *context, const model_head *head) {
    return weight_for_products(context, &head->weight, head->weight.shape[1],
                               (product_needs){head->precision, head->activations, false, head->runtime});
}

uint64_t head_expanded_bytes(const snug_context *context, const model_head *head) {
    expanded_weight shape = expanded_shape(context, head);
    return expanded_bytes(&shape);
}

bool head_expand(model_head *head, pool *memory, uint64_t allowance) {
    if (device_weight_bytes(memory->context, on_device(head)) || head->expanded.data ||
        head_expanded_bytes(memory->context, head) > allowance)
        return true;
    head->expanded = expanded_shape(memory->context, head);
    return expand_tensor(memory, &head->weight, head->comes_in_strips, &head->expanded);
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

static bool multiply_in_strips(snug_context *context, const model_head *head, int64_t first, matrix_product whole) {
    expanded_weight strip = expanded_shape(context, head);
    strip.rows = MIN(TOKENS_PER_STEP, whole.columns);
    if (!(strip.data = aligned_alloc(64, round_up((int64_t)expanded_bytes(&strip), 64))))
        return fail_out_of_memory(context);
    bool ok = true;
    for (int64_t done = 0; ok && done < whole.columns; done += TOKENS_PER_STEP) {
        matrix_product part = whole;
        part.columns = strip.rows = MIN(TOKENS_PER_STEP, whole.columns - done);
        part.c += done;
        ok = expand_rows(context, &head->weight, first + done, &strip, false) &&
             multiply_by_weight(context, &strip, 0, 0, true, part);
        head_release(head);
    }
    free(strip.data);
    return ok;
}

/* `block` is that of the activations' rounding, which packing does by itself. */
static bool multiply(pool *memory, const model_head *head, int block, int64_t first, matrix_product work) {
    snug_context *context = memory->context;
    bool uses_device = first % DEVICE_ROW_STEP == 0 && work.columns >= DEVICE_ROW_STEP &&
                       device_weight_bytes(context, on_device(head));
    expanded_weight shape = expanded_shape(context, head);
    if (block && (uses_device || !weight_is_packed(&shape))) {
        float *rounded = POOL_ARRAY(memory, float, work.rows *work.depth);
        if (!rounded)
            return false;
        KERNELS(row_kernels, context->cpu)->round_to_8_bits(rounded, work.a.values, block, work.rows * work.depth);
        work.a.values = rounded;
    }
    if (uses_device)
        return device_multiply(context,
                               &(device_product){on_device(head), first, work.columns, work.rows, work.a.values,
                                                 work.depth, work.c, .out_stride = work.columns});
    return head->expanded.data && first % PACKED_VECTOR_STEP == 0
               ? multiply_by_weight(context, &head->expanded, 0, first, true, work)
               : multiply_in_strips(context, head, first, work);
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
    int block = head->activations == ACTIVATIONS_Q8 ? runtime_activation_block(head->runtime, head->weight.type.id) : 0;
    if (block) {
        activation_peaks peaks = {0};
        kernels->raise_peaks(&peaks, hidden, positions * head->weight.shape[0]);
        if (!activations_fit_the_cpu(context, &head->weight, peaks))
            return false;
    }
    int64_t width = head->weight.shape[0];
    bool ok = multiply(&memory, head, block, first,
                       (matrix_product){positions, count, width, plain(hidden, width), .c = logits, .c_stride = count});
    for (int64_t position = 0; ok && position < positions; position++)
        finish(kernels, head, first, count, logits + position * count);
    pool_free(&memory);
    return ok;
}
