/* `snug --complete WORDS...`, which the shells' scripts in packaging/ call. Where it prints nothing, they offer files.
 */
#include "command.h"

#include <string.h>

static void offer(FILE *out, const char *typed, const char *word, size_t length, const char *purpose) {
    if (strlen(typed) <= length && strncmp(word, typed, strlen(typed)) == 0)
        fprintf(out, "%.*s\t%s\n", (int)length, word, purpose);
}

/* Commands are sorted, so those of a group stand together. */
static void offer_first_words(FILE *out, const char *typed) {
    const char *previous = "";
    for (const command *const *item = COMMANDS; *item; previous = (*item++)->name) {
        const char *name = (*item)->name;
        size_t length = strcspn(name, " ");
        if (strncmp(name, previous, length + 1) != 0)
            offer(out, typed, name, length, name[length] ? "a group of commands" : (*item)->summary);
    }
}

static void offer_second_words(FILE *out, const char *group, const char *typed) {
    size_t length = strlen(group);
    for (const command *const *item = COMMANDS; *item; item++)
        if (command_is_in_group(*item, group))
            offer(out, typed, (*item)->name + length + 1, strlen((*item)->name) - length - 1, (*item)->summary);
}

/* A value's name such as "on|off|auto" lists its choices. */
static void offer_values(FILE *out, const flag *item, const char *typed) {
    for (const char *at = strchr(item->value_name, '|') ? item->value_name : ""; *at; at += *at == '|') {
        size_t length = strcspn(at, "|");
        offer(out, typed, at, length, "");
        at += length;
    }
}

static void offer_flags(FILE *out, const command *chosen, const char *before, const char *typed) {
    spellings all;
    spellings_list(chosen, &all);
    size_t open = spellings_find(&all, before);
    if (open < all.count && all.flags[open]->value_name) {
        offer_values(out, all.flags[open], typed);
        return;
    }
    for (size_t i = 0; typed[0] == '-' && i < all.count; i++)
        offer(out, typed, all.names[i], strlen(all.names[i]), all.flags[i]->help);
}

void complete_words(FILE *out, int count, char **words) {
    int length = 0;
    const char *typed = count ? words[count - 1] : "";
    const command *chosen = command_find(count - 1, words, &length);
    if (chosen)
        offer_flags(out, chosen, words[count - 2], typed);
    else if (count == 2)
        offer_second_words(out, words[0], typed);
    else if (count < 2)
        offer_first_words(out, typed);
}
