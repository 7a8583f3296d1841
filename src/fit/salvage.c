#include "fit/salvage.h"

#include <stdio.h>
#include <string.h>

enum { HALF_SEAL = FIT_SEAL_LENGTH / 2 };

typedef struct {
    char text[FIT_SEAL_LENGTH + 1];
} seal;

static void hash_word(hasher *state, const char *word) {
    hasher_add(state, word, strlen(word) + 1);
}

/* The first half names the work, and the second the tensors. */
static bool seal_of(const work_folder *work, const model_file *part, seal *out) {
    snug_context *context = part->memory.context;
    hasher state = {0};
    digest of_work, of_tensors;
    hash_word(&state, file_base_name(work->path));
    hash_word(&state, work->purpose.hex);
    bool ok = hasher_finish(context, &state, &of_work);
    for (const model_tensor *tensor = part->tensors; ok && tensor < part->tensors + part->tensor_count; tensor++) {
        digest of_bytes;
        ok = hash_mapped(context, tensor->data, tensor->bytes, &of_bytes);
        hash_word(&state, tensor->name);
        hash_word(&state, tensor_type_spelling(tensor->type.id));
        hash_word(&state, of_bytes.hex);
    }
    ok = hasher_finish(context, &state, &of_tensors) && ok;
    snprintf(out->text, sizeof out->text, "%.*s%.*s", HALF_SEAL, of_work.hex, HALF_SEAL, of_tensors.hex);
    return ok;
}

/* It stands for the second half where a tensor was rounded cautiously, and so is not what its type alone would give. */
static const char NOT_TO_REUSE = '-';

bool salvage_seal_part(const work_folder *work, const model_writer *header, rounded_tensors rounded, file_part part,
                       output_file *file) {
    model_file written;
    seal made;
    bool ok = model_open_part(file->memory.context, file->partial_path, &written) && seal_of(work, &written, &made);
    model_close(&written);
    for (size_t i = part.first; i < part.end; i++)
        if (rounded.choices->menus[i].is_cautious)
            memset(made.text + HALF_SEAL, NOT_TO_REUSE, HALF_SEAL);
    part.seal = made.text;
    return ok && fit_rewrite_header(header, rounded.choices, part, file);
}

static bool adopt_tensors(const model_file *part, rounded_tensors into) {
    const model_file *source = into.choices->model;
    for (const model_tensor *tensor = part->tensors; tensor < part->tensors + part->tensor_count; tensor++) {
        const model_tensor *own = model_find_tensor(source, tensor->name);
        if (own && own->type.id != tensor->type.id && memcmp(own->shape, tensor->shape, sizeof own->shape) == 0 &&
            !into.choices->menus[own - source->tensors].is_corrected &&
            !rounded_adopt(into.journal, own - source->tensors, tensor))
            return false;
    }
    return true;
}

static bool salvage_part(const work_folder *work, const char *path, rounded_tensors into, size_t *reused) {
    snug_context *context = work->memory->context;
    model_file part;
    seal expected;
    const char *found = model_open_part(context, path, &part) ? model_string(&part, FIT_SEAL_KEY, &part.memory) : NULL;
    context_forget_error(context);
    bool ok = !found || seal_of(work, &part, &expected);
    if (ok && found && strcmp(found, expected.text) == 0) {
        ok = adopt_tensors(&part, into);
        ++*reused;
    } else if (ok && !(found && strncmp(found, expected.text, HALF_SEAL) == 0 && found[HALF_SEAL] == NOT_TO_REUSE)) {
        ok = context->settings.force ||
             fail(context, "%s exists, and is damaged or comes from another fit; add --force to replace it", path);
    }
    model_close(&part);
    return ok;
}

bool salvage_parts(const work_folder *work, snug_strings paths, rounded_tensors into) {
    size_t reused = 0;
    for (size_t i = 0; i < paths.count; i++)
        if (!salvage_part(work, paths.items[i], into, &reused))
            return false;
    if (reused)
        context_note(work->memory->context, "Reusing the tensors of %zu parts that are there already.", reused);
    return true;
}
