/* The lists of --size, --bpw and --like, and the presets that they name or come nearest to. */
#include "fit/target.h"

#include "base/text.h"
#include "source/source.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Adds the file for one item of a list. */
typedef bool item_reader(pool *memory, const char *item, uint64_t parameters, fit_target *self);

static bool add_file(pool *memory, fit_target *self, uint64_t bytes, const char *label, const preset *like) {
    if (self->file_count == FIT_MAX_FILES)
        return fail(memory->context, "one fit makes up to %d files", FIT_MAX_FILES);
    for (size_t i = 0; label && i < self->file_count; i++)
        if ((bytes && self->sizes[i] == bytes) || strcasecmp(self->size_labels[i], label) == 0)
            return fail(memory->context, "the list has %s twice", label);
    self->sizes[self->file_count] = bytes;
    self->size_labels[self->file_count] = label;
    self->likes[self->file_count++] = like;
    return label;
}

static bool read_list(pool *memory, const char *list, const char *separators, item_reader *read, uint64_t parameters,
                      fit_target *self) {
    self->file_count = 0;
    for (const char *at = list; *(at += strspn(at, ", ")); at += strcspn(at, separators)) {
        size_t length = strcspn(at, separators);
        while (at[length - 1] == ' ')
            length--;
        const char *item = pool_string(memory, at, length);
        if (!item || !read(memory, item, parameters, self))
            return false;
    }
    /* Its reader says what is needed. */
    return self->file_count > 0 || read(memory, "", parameters, self);
}

static bool read_bits(pool *memory, const char *item, uint64_t parameters, fit_target *self) {
    char *end = NULL;
    double bits = strtod(item, &end);
    if (*end || !(bits > 0 && bits <= 64))
        return fail(memory->context, "--bpw needs numbers such as 4.25 or 3,4,5, not '%s'", item);
    return add_file(memory, self, (uint64_t)(bits * (double)parameters / 8), pool_format(memory, "%sbpw", item), NULL);
}

static bool read_size(pool *memory, const char *item, uint64_t parameters, fit_target *self) {
    (void)parameters;
    uint64_t bytes = 0;
    if (!snug_parse_size(item, &bytes) || !bytes)
        return fail(memory->context, "--size needs a size such as 4GB or 3.5GiB, or several as in 3GB,4GB, not '%s'",
                    item);
    size_t number = strcspn(item, " ");
    return add_file(memory, self, bytes,
                    pool_format(memory, "%.*s%s", (int)number, item, item + number + strspn(item + number, " ")), NULL);
}

static bool measure_other_file(snug_context *context, const char *path, uint64_t *bytes) {
    model_file other;
    bool ok = source_open_or_capture(context, path, MODEL_HEADER_ONLY, &other);
    uint64_t stored = 0;
    for (size_t i = 0; ok && i < other.part_count; i++)
        stored += other.parts[i].size;
    /* Some writers leave out the last padding; a header fetched alone still says how large its file is. */
    *bytes = other.bytes - stored <= other.alignment * other.part_count ? stored : other.bytes;
    model_close(&other);
    return ok;
}

/* A file wins over a preset of its name, but a folder does not: split files often lie in one. */
static bool read_like(pool *memory, const char *item, uint64_t parameters, fit_target *self) {
    (void)parameters;
    const preset *like = file_is_ordinary(item) ? NULL : preset_named(item);
    if (like)
        return add_file(memory, self, 0, like->name, like);
    if (!file_exists(item) && !strpbrk(item, "/.")) {
        const char *meant = *item ? preset_suggest(item) : NULL;
        return fail(memory->context, "--like needs a GGUF or a preset of llama-quantize, not '%s'; %s %s%s", item,
                    meant ? "did you mean" : "one is", meant ? meant : "Q4_K_M", meant ? "?" : "");
    }
    uint64_t bytes = 0;
    if (!measure_other_file(memory->context, item, &bytes) ||
        !add_file(memory, self, bytes, pool_format(memory, "%.6gMB", (double)bytes / 1e6), NULL))
        return false;
    self->like_paths[self->file_count - 1] = item;
    return true;
}

bool target_read_sizes(pool *memory, const snug_fit_options *options, uint64_t parameters, fit_target *self) {
    self->sizes[0] = options->size;
    if (options->like)
        return read_list(memory, options->like, file_exists(options->like) ? "" : ",", read_like, parameters, self);
    return options->size ||
           (options->sizes ? read_list(memory, options->sizes, ",", read_size, parameters, self)
                           : read_list(memory, options->bits_per_weight, ", ", read_bits, parameters, self));
}

static void add_baseline(fit_target *self, const preset_file *file) {
    for (size_t i = 0; i < self->baseline_count; i++)
        if (self->baselines[i].kind == file->kind)
            return;
    self->baselines[self->baseline_count++] = *file;
}

/* A preset's size on this model may be far from its usual one, so all are sized. */
static bool add_nearest_baselines(pool *memory, const model_file *model, fit_target *self) {
    size_t count = 0;
    const preset *kinds = preset_labels(&count);
    preset_file *all = POOL_ARRAY(memory, preset_file, count);
    for (size_t i = 0; i < count; i++)
        if (!all || !preset_file_plan(memory, model, &kinds[i], self->matrix_record, &all[i]))
            return false;
    for (size_t file = 0; all && file < self->file_count; file++) {
        const preset_file *nearest = all;
        double bytes = (double)self->sizes[file];
        for (size_t i = 0; i < count; i++)
            nearest = fabs((double)all[i].bytes - bytes) <= fabs((double)nearest->bytes - bytes) ? &all[i] : nearest;
        if (!self->likes[file])
            add_baseline(self, nearest);
    }
    return all;
}

bool target_size_presets(pool *memory, const model_file *model, bool with_baselines, fit_target *self) {
    bool has_plain_size = false;
    for (size_t i = 0; i < self->file_count; i++) {
        preset_file file;
        has_plain_size |= !self->likes[i];
        if (!self->likes[i])
            continue;
        if (!preset_file_plan(memory, model, self->likes[i], self->matrix_record, &file))
            return false;
        self->sizes[i] = file.bytes;
        if (with_baselines)
            add_baseline(self, &file);
    }
    return !with_baselines || !has_plain_size || add_nearest_baselines(memory, model, self);
}
