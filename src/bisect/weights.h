/* The tensors behind a bisection: which may be restored, what each configuration holds, and the files that it makes. */
#pragma once

#include "bisect/int8.h"
#include "bisect/search.h"
#include "format/model_writer.h"

/* Some of the reference's tensors in one other type. Simulated values are stored as F32. */
typedef struct {
    const simulated_type *simulated;
    tensor_type type;
    bool *holds; /* for each tensor of the reference; NULL for an unused copy */
    output_file scratch;
    model_file file;
} rounded_copy;

enum { COPY_RESTORED = BISECT_MAX_BASES, COPY_TABLES, COPY_COUNT };

typedef struct {
    pool *memory;
    const model_file *reference, *candidate;
    rounded_copy copies[COPY_COUNT]; /* of each base first; base 0 is a copy only where it is simulated */
    const bisect_part **part_of;     /* for each tensor of the reference; NULL if no configuration changes it */
    bisect_space space;
    uint64_t block_parameters; /* of all matrices in the blocks */
    model_writer layout;       /* of the repaired file; keys may be added before bisect_weights_price */
} bisect_weights;

/* `candidate` is NULL where options->candidate names a simulated type. Call bisect_weights_free whatever the outcome.
 */
bool bisect_weights_plan(pool *memory, const model_file *reference, const model_file *candidate,
                         const snug_bisect_options *options, bisect_weights *out);
/* Completes the space with its sizes and caps. */
bool bisect_weights_price(bisect_weights *weights, const snug_bisect_options *options);
/* About the most disk that the copies and the repaired file take. */
uint64_t bisect_weights_disk_bytes(const bisect_weights *weights);
/* Writes the copies as nameless files in `folder`. A simulated candidate then exists too. */
bool bisect_weights_round(bisect_weights *weights, const char *folder);
void bisect_weights_free(bisect_weights *weights);

/* What stands for the reference's tensor `index`. */
const model_tensor *bisect_tensor(const bisect_weights *weights, const bisect_config *config, size_t index);
/* Replaces all that the file holds. */
bool bisect_write_model(bisect_weights *weights, const bisect_config *config, output_file *file);
const char *bisect_recipe(bisect_weights *weights, const bisect_config *config);
