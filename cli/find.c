/* From the first words of a command line to a command, or to advice. */
#include "command.h"

#include <stdarg.h>
#include <string.h>

enum { MAX_COMMANDS = 64, MAX_NAME_LENGTH = 64 };

bool complain(const char *format, ...) {
    char message[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    snug_make_printable(message);
    fprintf(stderr, "snug: %s\n", message);
    return false;
}

bool word_asks_for_help(const char *word) {
    return strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0 || strcmp(word, "help") == 0;
}

static void join_first_two(char *joined, int count, char **words) {
    snprintf(joined, MAX_NAME_LENGTH, "%s %s", words[0], count > 1 ? words[1] : "");
}

const command *command_find(int count, char **words, int *length) {
    if (count < 1)
        return NULL;
    char two_words[MAX_NAME_LENGTH];
    join_first_two(two_words, count, words);
    for (const command *const *item = COMMANDS; *item; item++) {
        *length = strchr((*item)->name, ' ') ? 2 : 1;
        if (strcmp((*item)->name, *length == 2 ? two_words : words[0]) == 0)
            return *item;
    }
    return NULL;
}

bool command_is_in_group(const command *item, const char *group) {
    size_t length = strlen(group);
    return strncmp(item->name, group, length) == 0 && item->name[length] == ' ';
}

static void list_group(FILE *out, const char *group) {
    fprintf(out, "snug: %s needs a second word:\n", group);
    for (const command *const *item = COMMANDS; *item; item++)
        if (command_is_in_group(*item, group))
            fprintf(out, "  %-16s %s\n%19s%s\n", (*item)->name, (*item)->summary, "", (*item)->example);
}

int command_explain_unknown(int count, char **words) {
    const char *names[MAX_COMMANDS];
    snug_strings known = {names, 0};
    bool is_group = false;
    for (const command *const *item = COMMANDS; *item && known.count < MAX_COMMANDS; item++) {
        names[known.count++] = (*item)->name;
        is_group |= command_is_in_group(*item, words[0]);
    }
    bool wants_help = count > 1 && word_asks_for_help(words[1]);
    char two_words[MAX_NAME_LENGTH];
    join_first_two(two_words, count, words);
    const char *typed = words[0], *nearest = is_group ? NULL : snug_nearest_word(typed, known);
    if (!nearest && count > 1 && words[1][0] != '-' && !wants_help && (nearest = snug_nearest_word(two_words, known)))
        typed = two_words;
    if (nearest)
        complain("there is no command '%s'; did you mean %s?", typed, nearest);
    else if (is_group)
        list_group(wants_help ? stdout : stderr, words[0]);
    else
        complain("there is no command '%s'; see snug --help", typed);
    return is_group && wants_help ? SNUG_PASS : SNUG_ERROR;
}
