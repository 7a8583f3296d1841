#include "hub/choice.h"

#include "base/text.h"
#include "format/model_file.h"
#include "format/model_start.h"

#include <regex.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { MAX_CANDIDATES = 4096, LIST_BYTES = 600, ORIGINAL_BITS = 16 };

/* A GGUF, whole or split. */
typedef struct {
    const char *path;        /* of its first part */
    const char *stem, *type; /* "Qwen3-8B" and "UD-Q4_K_XL"; the type may be empty */
    uint64_t bytes;
} candidate;

typedef struct {
    candidate *items;
    size_t count;
} candidates;

static bool is_projector(const char *path) {
    return string_ends_with(path, ".gguf") && strstr(file_base_name(path), "mmproj");
}

static bool is_model(const char *path) {
    static const char *const OTHERS[] = {"mmproj", "imatrix", "mtp-", "eagle3-", "dflash-", "dspark-"};
    for (size_t i = 0; i < COUNT_OF(OTHERS); i++)
        if (strstr(file_base_name(path), OTHERS[i]))
            return false;
    return string_ends_with(path, ".gguf");
}

bool hub_has_model(hub_files files) {
    for (size_t i = 0; i < files.count; i++)
        if (is_model(files.items[i].name))
            return true;
    return false;
}

/* The last type in the name, since a model may be called "X-FP8". Suffixes after it tell no models apart. */
static void split_name(pool *memory, const regex_t *types, candidate *one) {
    const char *name = file_base_name(one->path);
    regmatch_t found[3];
    one->stem = name;
    one->type = "";
    for (const char *at = name; regexec(types, at, COUNT_OF(found), found, at > name ? REG_NOTBOL : 0) == 0;
         at += found[2].rm_eo) {
        one->stem = pool_string(memory, name, at + found[0].rm_so - name);
        one->type = pool_string(memory, at + found[2].rm_so, found[2].rm_eo - found[2].rm_so);
    }
}

static bool add_part(pool *memory, const regex_t *types, const hub_file *file, candidates *all) {
    const char *first = model_first_part_path(memory, file->name);
    if (!first)
        return false;
    size_t known = all->count;
    while (known && strcmp(all->items[known - 1].path, first) != 0)
        known--;
    if (!known && all->count == MAX_CANDIDATES)
        return fail(memory->context, "the repository has over %d GGUFs; name one as OWNER/NAME/FILE.gguf",
                    MAX_CANDIDATES);
    if (!known) {
        all->items[all->count] = (candidate){.path = first};
        split_name(memory, types, &all->items[all->count]);
        known = ++all->count;
    }
    all->items[known - 1].bytes += file->bytes;
    return !memory->failed;
}

static bool list_candidates(pool *memory, hub_files files, bool (*is_wanted)(const char *), candidates *all) {
    regex_t types;
    *all = (candidates){POOL_ARRAY(memory, candidate, MIN(files.count, MAX_CANDIDATES) + 1), 0};
    if (!all->items || regcomp(&types, "(^|[-._])(" MODEL_TYPE_IN_NAME ")[-.]", REG_EXTENDED | REG_ICASE) != 0)
        return fail_out_of_memory(memory->context);
    bool ok = true;
    for (size_t i = 0; ok && i < files.count; i++)
        ok = !is_wanted(files.items[i].name) || add_part(memory, &types, &files.items[i], all);
    regfree(&types);
    return ok;
}

static bool refuse_listing(snug_context *context, const char *cause, candidates some, bool by_type) {
    text list = {0};
    size_t shown = 0;
    for (; shown < some.count && list.length < LIST_BYTES; shown++) {
        const candidate *one = &some.items[shown];
        text_printf(&list, "%s%s", shown ? ", " : "", by_type && *one->type ? one->type : one->path);
    }
    if (shown < some.count)
        text_printf(&list, " and %zu more", some.count - shown);
    context_record_error(context, "%s: %s", cause, list.bytes ? list.bytes : "none");
    text_free(&list);
    return false;
}

/* llama.cpp takes the tag anywhere before a dot or a dash. Here it must also start a word, or F16 would find BF16. */
static bool holds_tag(const char *path, const char *tag) {
    for (const char *at = path; (at = strcasestr(at, tag)); at++)
        if ((at == path || strchr("-._/", at[-1])) && (at[strlen(tag)] == '.' || at[strlen(tag)] == '-'))
            return true;
    return false;
}

/* A file of exactly that type comes first, so Q4_K_M is not UD-Q4_K_M where there are both. */
static void keep_tagged(candidates all, const char *tag, candidates *kept) {
    for (int exactly = 1; exactly >= 0 && !kept->count; exactly--)
        for (size_t i = 0; i < all.count; i++)
            if (exactly ? strcasecmp(all.items[i].type, tag) == 0 : holds_tag(all.items[i].path, tag))
                kept->items[kept->count++] = all.items[i];
}

/* BF16 is ahead of F16, which has the same size but may overflow. */
static int float_rank(const candidate *one) {
    static const char *const RISING[] = {"F16", "FP16", "BF16", "F32", "FP32"};
    for (size_t i = 0; i < COUNT_OF(RISING); i++)
        if (strcasecmp(one->type, RISING[i]) == 0)
            return (int)i + 1;
    return 0;
}

static bool is_more_exact(const candidate *one, const candidate *other) {
    if (strcasecmp(one->stem, other->stem) != 0 || strcasecmp(one->type, other->type) == 0)
        return false;
    return float_rank(one) != float_rank(other) ? float_rank(one) > float_rank(other) : one->bytes > other->bytes;
}

/* Of each model that the repository holds. */
static void keep_most_exact(candidates all, candidates *kept) {
    for (size_t i = 0; i < all.count; i++) {
        bool is_beaten = false;
        for (size_t k = 0; k < all.count && !is_beaten; k++)
            is_beaten = is_more_exact(&all.items[k], &all.items[i]);
        if (!is_beaten)
            kept->items[kept->count++] = all.items[i];
    }
}

static int bits_of(const char *type) {
    return (int)strtol(type + strcspn(type, "123456789"), NULL, 10);
}

/* In the model's folder or the nearest above it, and then the nearest in bits. */
static void keep_nearest(candidates all, const candidate *model, candidates *kept) {
    int bits = *model->type ? bits_of(model->type) : ORIGINAL_BITS, best = INT_MIN;
    for (size_t i = 0; i < all.count; i++) {
        const candidate *one = &all.items[i];
        int depth = (int)(file_base_name(one->path) - one->path), score = 100 * depth - abs(bits_of(one->type) - bits);
        if (strncmp(one->path, model->path, depth) == 0 && score > best) {
            best = score;
            *kept->items = *one;
            kept->count = 1;
        }
    }
}

static bool list_parts(pool *memory, hub_files files, const char *path, hub_files *parts) {
    size_t count = 0;
    const char **names = model_part_paths(memory, path, &count);
    *parts = (hub_files){0};
    for (size_t i = 0; names && i < count; i++) {
        const hub_file *part = hub_files_find(files, names[i]);
        if (!part)
            return fail(memory->context, "the repository lacks %s", names[i]);
        if (!hub_files_add(memory, part, parts))
            return false;
    }
    return names;
}

/* With `model`, a projector for it. */
static bool choose(pool *memory, hub_files files, const hub_name *name, const candidate *model, hub_files *parts) {
    snug_context *context = memory->context;
    if (name->file && hub_files_find(files, name->file))
        return list_parts(memory, files, name->file, parts);
    candidates all, kept = {0};
    if (!list_candidates(memory, files, model ? is_projector : is_model, &all) ||
        !(kept.items = POOL_ARRAY(memory, candidate, all.count + 1)))
        return false;
    if (!all.count)
        return fail(context, "the repository holds no %s", model ? "projector" : "model as a GGUF");
    if (name->file)
        return refuse_listing(context, "the repository has no such file; it has", all, false);
    if (name->tag)
        keep_tagged(all, name->tag, &kept);
    else if (model)
        keep_nearest(all, model, &kept);
    else
        keep_most_exact(all, &kept);
    if (!kept.count)
        return refuse_listing(context, "no file matches; the repository has", all, name->tag);
    if (kept.count > 1)
        return refuse_listing(context, "several files match; name one as OWNER/NAME/FILE.gguf", kept, false);
    return list_parts(memory, files, kept.items->path, parts);
}

bool hub_choose_model(pool *memory, hub_files files, const hub_name *name, hub_files *parts) {
    return choose(memory, files, name, NULL, parts);
}

static bool is_any(const char *path) {
    return path;
}

bool hub_choose_projector(pool *memory, hub_files files, const hub_name *name, const char *model, hub_files *parts) {
    candidates own;
    return list_candidates(memory, (hub_files){&(hub_file){.name = model ? model : ""}, 1}, is_any, &own) &&
           choose(memory, files, name, own.items, parts);
}
