/* How long llama.cpp takes over a token on a CPU, predicted from the types of a model's tensors. */
#pragma once

#include "ledger/budget.h"
#include "types/kernel_times.h"

typedef enum {
    PACE_PROMPT,     /* a token of a prompt of 512 */
    PACE_GENERATION, /* a generated token, at the start of the context */
    PACE_MEMORY,     /* the same with so many cores that only the memory counts */
    PACE_MEASURES,
} pace_measure;

/* Picoseconds. A tensor's are whole, so that their sums are exact. */
typedef struct {
    double of[PACE_MEASURES];
} token_time;

static inline void token_time_add(token_time *sum, token_time more) {
    for (int measure = 0; measure < PACE_MEASURES; measure++)
        sum->of[measure] += more.of[measure];
}

typedef struct {
    cpu_family family;
    double cores;            /* its arithmetic, in cores like the one that timed the kernels */
    double bytes_per_second; /* from memory */
} processor;

typedef struct {
    double weights;      /* that the CPU multiplies for a generated token */
    double prompt_share; /* of a prompt's tokens, which it multiplies too */
    bool is_batched, may_repack;
} tensor_work;

typedef struct {
    const model_file *model;
    tensor_work *work;    /* by tensor */
    token_time rest;      /* of one core */
    runtime_kind runtime; /* whose kernels are timed: llama.cpp's, unless the caller sets it */
} pace_model;

/* With a machine, which may be NULL, only what stays on its CPU counts. A GPU reads the prompts, so they take no time.
 */
bool pace_model_make(pool *memory, const model_file *model, const machine_budget *machine, pace_model *out);
token_time pace_of_tensor(const pace_model *self, processor cpu, size_t tensor, int type);
/* Outside the products with weights. */
token_time pace_of_rest(const pace_model *self, processor cpu);

/* The core that timed the kernels. Choices of types go by it, so that they do not depend on a measurement. */
processor processor_of_family(cpu_family family);
/* avx2, avx512 or arm. */
const char *cpu_family_name(cpu_family family);
cpu_family cpu_family_of_host(void);
/* Times this machine on the context's threads, for a model of which a token reads `bytes`. */
bool processor_probe(snug_context *context, uint64_t bytes, processor *out);
