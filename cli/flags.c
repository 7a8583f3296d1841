/* Command-line words to a struct of options. llama.cpp's flags such as -ngl are beyond getopt. */
#include "command.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

const flag COMMON_FLAGS[] = {
    {"--json", NULL, FLAG_SWITCH, offsetof(common_options, json), "print the result as one JSON object"},
    {"--force", NULL, FLAG_SWITCH, offsetof(common_options, settings.force), "replace an existing output"},
    {"-t --threads", "N", FLAG_COUNT, offsetof(common_options, settings.threads), "threads (default: all cores)"},
    {"--memory", "SIZE", FLAG_SIZE, offsetof(common_options, settings.memory),
     "memory for snug's own work (default: most of what is free)"},
    {"--cpu", "KIND", FLAG_STRING, offsetof(common_options, settings.cpu), "kernels: scalar, avx2, avx512 or neon"},
    {"-q --quiet", NULL, FLAG_SWITCH, offsetof(common_options, quiet), "show no progress"},
    {"-h --help", NULL, FLAG_SWITCH, offsetof(common_options, help), "show this help"},
    {0},
};

enum { MAX_NAMES = 256, MAX_NAME_LENGTH = 48 };

/* Every spelling of every flag that a command takes. */
typedef struct {
    char storage[MAX_NAMES][MAX_NAME_LENGTH];
    const char *names[MAX_NAMES];
    const flag *flags[MAX_NAMES];
    void *structs[MAX_NAMES];
    size_t count;
} spellings;

bool flag_is_positional(const flag *item) {
    return item->names[0] != '-';
}

static void add_spellings(spellings *all, const flag *table, void *options) {
    for (const flag *item = table; item->names; item++) {
        for (const char *name = item->names; !flag_is_positional(item) && *name && all->count < MAX_NAMES;) {
            int length = (int)strcspn(name, " ");
            snprintf(all->storage[all->count], MAX_NAME_LENGTH, "%.*s", length, name);
            all->names[all->count] = all->storage[all->count];
            all->flags[all->count] = item;
            all->structs[all->count++] = options;
            name += length + (name[length] == ' ');
        }
    }
}

static bool parse_whole(const char *word, int64_t *value) {
    char *end = NULL;
    errno = 0;
    *value = strtoll(word, &end, 10);
    if (end == word || errno)
        return false;
    if (tolower((unsigned char)*end) == 'k' && !__builtin_mul_overflow(*value, 1024, value))
        end++;
    return *end == '\0';
}

static bool append(snug_strings *list, const char *word) {
    const char **items = realloc((void *)list->items, (list->count + 1) * sizeof *items);
    if (!items)
        return false;
    items[list->count] = word;
    *list = (snug_strings){items, list->count + 1};
    return true;
}

static bool store(flag_kind kind, void *place, const char *word) {
    char *end = NULL;
    switch (kind) {
    case FLAG_SWITCH:
        return *(bool *)place = true;
    case FLAG_STRING:
        *(const char **)place = word;
        return *word;
    case FLAG_STRINGS:
        return *word && append(place, word);
    case FLAG_COUNT:
        return parse_whole(word, place) && *(int64_t *)place > 0;
    case FLAG_OPTIONAL:
        ((snug_optional *)place)->given = true;
        return parse_whole(word, &((snug_optional *)place)->value);
    case FLAG_REAL:
        *(double *)place = strtod(word, &end);
        return *end == '\0' && isfinite(*(double *)place) && *(double *)place > 0;
    case FLAG_SIZE:
        return snug_parse_size(word, place) && *(uint64_t *)place > 0;
    }
    return false;
}

static bool set_value(const flag *item, void *options, const char *name, const char *word) {
    static const char *const expected[] = {
        [FLAG_STRING] = "a value",
        [FLAG_STRINGS] = "a value",
        [FLAG_COUNT] = "a whole number above 0",
        [FLAG_OPTIONAL] = "a whole number",
        [FLAG_REAL] = "a number above 0",
        [FLAG_SIZE] = "a size such as 4GB or 3.5GiB",
    };
    if (store(item->kind, (char *)options + item->offset, word))
        return true;
    fprintf(stderr, "snug: %s needs %s%s%s%s\n", name, expected[item->kind], *word ? ", not '" : "", word,
            *word ? "'" : "");
    return false;
}

static bool refuse_flag(const command *chosen, const spellings *all, const char *name) {
    const char *nearest = snug_nearest_word(name, (snug_strings){all->names, all->count});
    if (nearest)
        fprintf(stderr, "snug: %s has no flag %s; did you mean %s?\n", chosen->name, name, nearest);
    else
        fprintf(stderr, "snug: %s has no flag %s; see snug %s --help\n", chosen->name, name, chosen->name);
    return false;
}

/* Moves `*at` past a value that stands in the next word. */
static bool parse_flag(const command *chosen, const spellings *all, int count, char **arguments, int *at) {
    char name[MAX_NAME_LENGTH];
    const char *word = arguments[*at], *equals = strchr(word, '=');
    snprintf(name, sizeof name, "%.*s", (int)strcspn(word, "="), word);
    for (size_t i = 0; i < all->count; i++) {
        if (strcmp(all->names[i], name) != 0)
            continue;
        const char *value = equals ? equals + 1 : "";
        if (all->flags[i]->kind == FLAG_SWITCH && equals) {
            fprintf(stderr, "snug: %s takes no value\n", name);
            return false;
        }
        if (all->flags[i]->kind != FLAG_SWITCH && !equals && *at + 1 < count)
            value = arguments[++*at];
        return set_value(all->flags[i], all->structs[i], name, value);
    }
    return refuse_flag(chosen, all, name);
}

static const flag *next_positional(const flag *item) {
    while (item->names && !flag_is_positional(item))
        item++;
    return item;
}

bool flags_parse(const command *chosen, int count, char **arguments, common_options *common, void *options) {
    spellings all = {0};
    add_spellings(&all, chosen->flags, options);
    if (chosen->more_flags)
        add_spellings(&all, chosen->more_flags, (char *)options + chosen->more_offset);
    add_spellings(&all, COMMON_FLAGS, common);
    const flag *open = next_positional(chosen->flags);
    bool flags_ended = false, open_has_value = false;
    for (int at = 0; at < count; at++) {
        const char *word = arguments[at];
        if (!flags_ended && strcmp(word, "--") == 0) {
            flags_ended = true;
        } else if (!flags_ended && word[0] == '-' && word[1]) {
            if (!parse_flag(chosen, &all, count, arguments, &at))
                return false;
        } else if (!open->names) {
            fprintf(stderr, "snug: unexpected argument '%s'; see snug %s --help\n", word, chosen->name);
            return false;
        } else if (!set_value(open, options, open->names, word)) {
            return false;
        } else if (!(open_has_value = open->kind == FLAG_STRINGS)) {
            open = next_positional(open + 1);
        }
    }
    if (common->help || !open->names || open_has_value || open->names[0] == '[')
        return true;
    fprintf(stderr, "snug: %s needs %s; for example: %s\n", chosen->name, open->names, chosen->example);
    return false;
}

static void release_lists(const flag *table, void *options) {
    for (const flag *item = table; item && item->names; item++)
        if (item->kind == FLAG_STRINGS)
            free((void *)((snug_strings *)((char *)options + item->offset))->items);
}

void flags_release(const command *chosen, void *options) {
    release_lists(chosen->flags, options);
    release_lists(chosen->more_flags, (char *)options + chosen->more_offset);
}
