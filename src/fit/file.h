/* The file that `fit` writes, from tensors that are rounded already: whole, or in parts as llama-gguf-split makes them.
 */
#pragma once

#include "fit/inputs.h"
#include "fit/rounded.h"
#include "format/preset.h"

const preset *fit_preset(const plan *choices, uint64_t tensor_bytes);
/* Everything in the header but the types and the source's hashes, at its final size. `out` starts empty. */
bool fit_make_header(const fit_inputs *inputs, const curvature_provider *provider, model_writer *out);
/* What general.file_type will say. With NULL it names the preset nearest in size. */
bool fit_name_preset(model_writer *header, const preset *like);
/* `hashes` is NULL while they are not known. */
bool fit_record_source(const model_file *model, const digest *hashes, model_writer *header);

/* The tensors from `first` to before `end`. The first part has every key. `count` is 0 for a file that is whole. */
typedef struct {
    size_t index, count, first, end;
    const char *seal; /* see salvage.h; NULL while it is not known */
} file_part;

#define FIT_SEAL_KEY "snug.part.seal"
enum { FIT_SEAL_LENGTH = 32 };

/* The parts of at most `limit` bytes each, as far as whole tensors allow. */
const file_part *fit_split(pool *memory, const model_writer *header, const plan *choices, uint64_t limit);
/* Whether tensors are rounded straight into the unfinished output, so that they take no room in the work folder. That
 * needs one whole file, whose types are known before any is rounded. */
bool fit_rounds_in_place(const fit_inputs *inputs, const curvature_provider *provider);
/* Opens the file that fit_write takes. If it is `in_place`, it is the journal's annex, laid out for this plan. */
bool fit_open_draft(const model_writer *header, rounded_tensors rounded, const char *path, bool in_place,
                    output_file *file);
/* Short of the commit. `part` may be NULL. */
bool fit_write(const model_writer *header, rounded_tensors rounded, const file_part *part, output_file *file);
/* Over the header of a part that is written. */
bool fit_rewrite_header(const model_writer *header, const plan *choices, file_part part, output_file *file);
