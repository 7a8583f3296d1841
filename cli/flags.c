/* Command-line words to a struct of options. llama.cpp's flags such as -ngl are beyond getopt. */
#include "serving_flags.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

const flag COMMON_FLAGS[] = {
    {"--json", NULL, FLAG_SWITCH, offsetof(common_options, json), "print the result as one JSON object"},
    {"--passages", NULL, FLAG_SWITCH, offsetof(common_options, settings.passages),
     "let JSON, pages and cards name your texts and quote them"},
    {"--force", NULL, FLAG_SWITCH, offsetof(common_options, settings.force), "replace an existing output"},
    {"-t --threads", "N", FLAG_COUNT, offsetof(common_options, settings.threads), "threads (default: all cores)"},
    {"--memory", "SIZE", FLAG_SIZE, offsetof(common_options, settings.memory),
     "memory for snug's own work (default: most of what is free)"},
    {"--cpu", "KIND", FLAG_STRING, offsetof(common_options, settings.cpu), "kernels: scalar, avx2, avx512 or neon"},
    {"--device", "NAME", FLAG_STRING, offsetof(common_options, settings.device),
     "where to multiply, as in CUDA0 or cpu (default: a GPU if there is one)"},
    {"--device-memory", "SIZE", FLAG_SIZE, offsetof(common_options, settings.device_memory),
     "GPU memory for snug's own work (default: most of what is free)"},
    {"--converter", "PATH", FLAG_STRING, offsetof(common_options, settings.converter),
     "llama.cpp's source, to convert the families that snug does not"},
    {"--runtime-tools", "FOLDER", FLAG_STRING, offsetof(common_options, settings.runtime_tools),
     "ik_llama.cpp's programs, to confirm the figures of files with its types"},
    {"-q --quiet", NULL, FLAG_SWITCH, offsetof(common_options, quiet), "show no progress"},
    {"-h --help", NULL, FLAG_SWITCH, offsetof(common_options, help), "show this help"},
    {0},
};

bool flag_is_positional(const flag *item) {
    return item->names[0] && item->names[0] != '-';
}

static void add_spellings(spellings *all, const flag *table, size_t offset) {
    for (const flag *item = table; item && item->names; item++) {
        for (const char *name = item->names; !flag_is_positional(item) && *name && all->count < MAX_SPELLINGS;) {
            int length = (int)strcspn(name, " ");
            snprintf(all->names[all->count], MAX_SPELLING_LENGTH, "%.*s", length, name);
            all->flags[all->count] = item;
            all->offsets[all->count] = offset + item->offset;
            /* A command's own flag hides a common one. */
            all->count += spellings_find(all, all->names[all->count]) == all->count;
            name += length + (name[length] == ' ');
        }
    }
}

void spellings_list(const command *chosen, spellings *all) {
    all->count = 0;
    add_spellings(all, chosen->flags, 0);
    all->first_borrowed = all->count;
    add_spellings(all, chosen->more_flags, chosen->more_offset);
    all->first_common = all->count;
    add_spellings(all, COMMON_FLAGS, 0);
}

size_t spellings_find(const spellings *all, const char *name) {
    size_t index = 0;
    while (index < all->count && strcmp(all->names[index], name) != 0)
        index++;
    return index;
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

static bool parse_memory(const char *word, uint64_t *bytes) {
    char binary[64];
    const char *prefix = strpbrk(word, "kKmMgGtT");
    if (!prefix || strpbrk(prefix, "iI"))
        return snug_parse_size(word, bytes);
    int prefix_end = (int)(prefix - word) + 1;
    return snprintf(binary, sizeof binary, "%.*si%s", prefix_end, word, word + prefix_end) < (int)sizeof binary &&
           snug_parse_size(binary, bytes);
}

/* Nobody means 16 bytes by "16", but some mean gigabytes and others mebibytes. */
static bool set_memory(uint64_t *places, size_t count, const char *name, const char *word) {
    enum { LEAST_BARE_BYTES = 1000000 };
    size_t index = 0;
    while (count > 1 && index < count && places[index])
        index++;
    if (index == count)
        return complain("%s may be given %zu times at most", name, count);
    if (!parse_memory(word, &places[index]) || !places[index])
        return complain("%s needs a size such as 16GB, not '%s'%s", name, word,
                        count > 1 && strchr(word, ',') ? "; repeat the flag for each GPU" : "");
    return places[index] >= LEAST_BARE_BYTES || word[strspn(word, "0123456789. ")] ||
           complain("%s %s has no unit; did you mean %s%s?", name, word, word, places[index] <= 2048 ? "GB" : "MB");
}

static bool parse_real(const char *word, double *value) {
    char *end = NULL;
    *value = strtod(word, &end);
    return *end == '\0' && isfinite(*value);
}

static bool needs(const char *name, const char *wanted, const char *word) {
    return *word ? complain("%s needs %s, not '%s'", name, wanted, word) : complain("%s needs %s", name, wanted);
}

static bool set_value(const flag *item, void *place, const char *name, const char *word) {
    switch (item->kind) {
    case FLAG_SWITCH:
        return *(bool *)place = true;
    case FLAG_STRING:
        *(const char **)place = word;
        return *word || needs(name, "a value", word);
    case FLAG_STRINGS:
        return (*word && append(place, word)) || needs(name, "a value", word);
    case FLAG_COUNT:
        return (parse_whole(word, place) && *(int64_t *)place > 0) || needs(name, "a whole number above 0", word);
    case FLAG_OPTIONAL:
        ((snug_optional *)place)->given = true;
        return parse_whole(word, &((snug_optional *)place)->value) || needs(name, "a whole number", word);
    case FLAG_REAL:
        return (parse_real(word, place) && *(double *)place > 0) || needs(name, "a number above 0", word);
    case FLAG_SIZE:
        return (snug_parse_size(word, place) && *(uint64_t *)place > 0) ||
               needs(name, "a size such as 4GB or 3.5GiB", word);
    case FLAG_MEMORY:
        return set_memory(place, 1, name, word);
    case FLAG_MEMORIES:
        return set_memory(place, SNUG_MAX_GPUS, name, word);
    }
    return false;
}

typedef struct {
    const command *chosen;
    spellings all;
    common_options *common;
    char *options;
    char **next, **end;
} parser;

/* A flag that `name` is the start of comes before one that it resembles. Any single letter resembles any other. */
static bool refuse_flag(const parser *state, const char *name) {
    const char *names[MAX_SPELLINGS], *nearest = NULL, *command_name = state->chosen->name;
    size_t length = strlen(name);
    for (size_t i = 0; i < state->all.count; i++) {
        names[i] = state->all.names[i];
        if (!nearest && length > 4 && strncmp(names[i], name, length) == 0)
            nearest = names[i];
    }
    if (!nearest && length > 2)
        nearest = snug_nearest_word(name, (snug_strings){names, state->all.count});
    return nearest ? complain("%s has no flag %s; did you mean %s?", command_name, name, nearest)
                   : complain("%s has no flag %s; see snug %s --help", command_name, name, command_name);
}

static void keep_word(common_options *common, const char *word) {
    if (common->own_words)
        common->own_words[common->own_word_count++] = word;
}

/* Of two rules or panels, one would go unread. llama-server's flags are as there: the last stands. */
static bool drops_earlier_value(const parser *state, size_t index) {
    return index < state->all.first_borrowed && state->all.flags[index]->kind == FLAG_STRING &&
           *(const char **)(state->options + state->all.offsets[index]);
}

static snug_strings *passed_flags(const command *chosen, void *options) {
    return &((snug_serving *)((char *)options + chosen->more_offset))->passed_flags;
}

/* These stay out of the result's arguments: they change no figure, and may hold a key or an address. */
static bool parse_pasted_flag(parser *state, const char *name, const char *word) {
    bool takes_value = false;
    server_flag_fate fate =
        state->chosen->takes_pasted_flags ? server_flag_find(name, &takes_value) : SERVER_FLAG_UNKNOWN;
    if (fate == SERVER_FLAG_UNKNOWN)
        return refuse_flag(state, name);
    if (fate == SERVER_FLAG_UNSIZED)
        return complain("snug cannot size what %s does to memory; leave it out, and allow for it with --margin", name);
    if (strchr(word, '='))
        return complain("llama-server takes no '=' after %s%s", name, takes_value ? "; put a space there" : "");
    if (takes_value && (state->next == state->end || spellings_find(&state->all, *state->next) < state->all.count))
        return complain("%s needs a value", name);
    const char *value = takes_value ? *state->next++ : NULL;
    snug_strings *list = passed_flags(state->chosen, state->options);
    return fate == SERVER_FLAG_DROPPED || (append(list, word) && (!value || append(list, value))) ||
           complain("out of memory");
}

static bool parse_flag(parser *state, const char *word) {
    const spellings *all = &state->all;
    const char *equals = strchr(word, '=');
    char name[MAX_SPELLING_LENGTH];
    snprintf(name, sizeof name, "%.*s", (int)strcspn(word, "="), word);
    /* llama.cpp reads --batch_size as --batch-size. */
    for (char *at = name; (at = strchr(at, '_'));)
        *at = '-';
    size_t index = spellings_find(all, name);
    if (index == all->count)
        return parse_pasted_flag(state, name, word);
    const flag *item = all->flags[index];
    if (item->kind == FLAG_SWITCH && equals)
        return complain("%s takes no value", name);
    const char *value = equals ? equals + 1 : "";
    /* In "-o --json" a value was forgotten. */
    bool takes_next = item->kind != FLAG_SWITCH && !equals && state->next < state->end &&
                      (strcmp(item->value_name, "FLAGS") == 0 || spellings_find(all, *state->next) == all->count);
    if (takes_next)
        value = *state->next++;
    bool is_own = index < all->first_common;
    if (drops_earlier_value(state, index))
        return complain("%s is given twice, and takes one value", name);
    if (is_own)
        keep_word(state->common, word);
    if (is_own && takes_next)
        keep_word(state->common, value);
    return set_value(item, (is_own ? state->options : (char *)state->common) + all->offsets[index], name, value);
}

static const flag *next_positional(const flag *item) {
    while (item->names && !flag_is_positional(item))
        item++;
    return item;
}

/* An address may hold a password, and results get published. */
static const char *without_address(const char *word) {
    return (strchr(word, ':') || strchr(word, '?')) && access(word, F_OK) != 0 ? "URL" : word;
}

static bool names_the_server(const command *chosen, const char *word) {
    const char *slash = strrchr(word, '/');
    return chosen->takes_pasted_flags && strcmp(slash ? slash + 1 : word, "llama-server") == 0;
}

bool flags_parse(const command *chosen, int count, char **arguments, common_options *common, void *options) {
    parser state = {chosen, .common = common, .options = options, .next = arguments, .end = arguments + count};
    spellings_list(chosen, &state.all);
    const flag *open = next_positional(chosen->flags);
    bool flags_ended = false, open_has_value = false, ok = true;
    while (ok && state.next < state.end) {
        const char *word = *state.next++;
        if (!flags_ended && strcmp(word, "--") == 0) {
            flags_ended = true;
            keep_word(common, word);
        } else if (!flags_ended && word[0] == '-' && word[1]) {
            ok = parse_flag(&state, word);
        } else if (!flags_ended && names_the_server(chosen, word)) {
            continue;
        } else if (!open->names) {
            ok = complain("unexpected argument '%s'; see snug %s --help", word, chosen->name);
        } else {
            ok = set_value(open, state.options + open->offset, open->names, word);
            keep_word(common, without_address(word));
            if (!(open_has_value = open->kind == FLAG_STRINGS))
                open = next_positional(open + 1);
        }
    }
    /* A flag may stand for it, as -m does for MODEL. */
    open_has_value |= open->names && open->kind == FLAG_STRING && *(const char **)(state.options + open->offset);
    return ok && (common->help || !open->names || open_has_value || open->names[0] == '[' ||
                  complain("%s needs %s; for example: %s", chosen->name, open->names, chosen->example));
}

static void release_lists(const flag *table, void *options) {
    for (const flag *item = table; item && item->names; item++)
        if (item->kind == FLAG_STRINGS)
            free((void *)((snug_strings *)((char *)options + item->offset))->items);
}

void flags_release(const command *chosen, void *options) {
    if (chosen->takes_pasted_flags)
        free((void *)passed_flags(chosen, options)->items);
    release_lists(chosen->flags, options);
    release_lists(chosen->more_flags, (char *)options + chosen->more_offset);
}
