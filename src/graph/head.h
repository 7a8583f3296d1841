/* From final hidden states to logits: z = scale · (W h + bias), then softcap · tanh(z / softcap) if there is a cap. */
#pragma once

#include "graph/expand.h"
#include "types/overflow.h"

/* As --activations spells it. */
const char *activation_mode_name(activation_mode mode);

/* Fails if they overflow the CPU's kernel for this weight. llama.cpp itself goes on with NaNs, and yet its logits may
 * be finite: rounding to Q8_K turns a block of NaNs into zeros, so a head of a K type finds all tokens equally likely.
 */
bool activations_fit_the_cpu(snug_context *context, const model_tensor *weight, activation_peaks peaks);

typedef struct {
    model_tensor weight; /* shape[0] is the width, shape[1] the vocabulary */
    const float *bias;   /* may be NULL */
    float scale, softcap;
    activation_mode activations;
    product_precision precision;
    expanded_weight expanded; /* by head_expand; without data, the weight is decoded at each call */
    uint64_t device_key;      /* see device.h */
    bool comes_in_strips;     /* it lies in a mapped file, whose pages are let go once they are read */
    runtime_kind runtime;     /* whose rounding of activations it follows */
} model_head;

/* Makes head_logits quicker, if that takes no more than `allowance` bytes. */
bool head_expand(model_head *head, pool *memory, uint64_t allowance);
uint64_t head_expanded_bytes(const snug_context *context, const model_head *head);
/* What head_logits holds of a head that is not expanded. */
uint64_t head_strip_bytes(const model_head *head);
/* For whoever else reads the weight. */
void head_release(const model_head *head);
/* logits[positions × count] for the tokens from `first` on, from hidden[positions × width]. Any thread may call it. */
bool head_logits(snug_context *context, const model_head *head, const float *hidden, int64_t positions, int64_t first,
                 int64_t count, float *logits);
