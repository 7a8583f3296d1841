#include "report/labels.h"

#include "base/text.h"

#include <ctype.h>
#include <string.h>

static const char OUR_MARK[] = "snug-";

/* At a hyphen or a dot, so that "model-Q4_0" and "model-Q4_K_M" keep their "Q4". */
static bool starts_word(const char *name, size_t at) {
    return at > 0 && name[at] && (name[at - 1] == '-' || (name[at - 1] == '.' && !isdigit((unsigned char)name[at])));
}

/* The length of the whole words that both begin with, and that leave something of each. */
static size_t shared_start(const char *name, const char *other) {
    size_t shared = 0;
    for (size_t at = 0; name[at] && name[at] == other[at]; at++)
        shared = starts_word(name, at + 1) && starts_word(other, at + 1) ? at + 1 : shared;
    return shared;
}

/* A name drops what it shares with all that begin as it does. If it is still long, it drops what it shares with the
 * name most like it. */
static const char *shorten(pool *memory, const char *const *stems, size_t count, size_t index, bool keeps_our_mark) {
    const char *stem = stems[index];
    size_t least = 0, most = 0, mark = strlen(OUR_MARK);
    for (size_t i = 0; i < count; i++) {
        size_t shared = strcmp(stem, stems[i]) != 0 ? shared_start(stem, stems[i]) : 0;
        least = shared && (!least || shared < least) ? shared : least;
        most = MAX(most, shared);
    }
    if (keeps_our_mark && least >= mark && strncmp(stem + least - mark, OUR_MARK, mark) == 0)
        least -= mark;
    if (strlen(stem + least) <= LONGEST_LABEL)
        return stem + least;
    /* Alone of its kind, a name says most at its end. */
    while (!least && stem[most] && (strlen(stem + most) > LONGEST_LABEL || !starts_word(stem, most)))
        most++;
    return stem[most] && most > least ? pool_format(memory, "…%s", stem + most) : stem + least;
}

void label_files(collection *all) {
    const char *stems[COLLECTION_MAX_FILES], *labels[COLLECTION_MAX_FILES];
    bool has_others = false;
    for (size_t i = 0; i < all->file_count; i++) {
        stems[i] = pool_string(&all->memory, all->files[i].name, string_stem_length(all->files[i].name, ".gguf"));
        has_others |= !all->files[i].ours;
    }
    for (size_t i = 0; i < all->file_count && !all->memory.failed; i++)
        labels[i] = shorten(&all->memory, stems, all->file_count, i, has_others);
    for (size_t i = 0; i < all->file_count && !all->memory.failed; i++) {
        bool is_ambiguous = false;
        for (size_t k = 0; k < all->file_count; k++)
            is_ambiguous |= strcmp(labels[i], labels[k]) == 0 && strcmp(stems[i], stems[k]) != 0;
        all->files[i].label = is_ambiguous ? stems[i] : labels[i];
    }
}
