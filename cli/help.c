/* --help, from the tables of commands and flags. */
#include "command.h"

#include <string.h>

enum { LABEL_WIDTH = 28 };

const char HELP_PURPOSE[] = "the most faithful GGUF of a language model that fits a given machine";

void help_overview(FILE *out) {
    fprintf(out, "snug makes %s, and proves it.\n\nusage: snug COMMAND [ARGUMENTS]\n\n", HELP_PURPOSE);
    for (const command *const *item = COMMANDS; *item; item++)
        fprintf(out, "  %-16s %s\n", (*item)->name, (*item)->summary);
    fputs("\nsnug COMMAND --help lists a command's flags. For example:\n"
          "  snug fit HuggingFaceTB/SmolLM2-135M-Instruct --size 90MB -o small.gguf\n",
          out);
}

static bool has_flag(const flag *table, const char *names) {
    for (const flag *item = table; item && item->names; item++)
        if (strcmp(item->names, names) == 0)
            return true;
    return false;
}

/* Leaves out those of `listed`. */
static void list_flags(FILE *out, const flag *table, const flag *listed) {
    for (const flag *item = table; item && item->names; item++) {
        if (!*item->names)
            fprintf(out, "\n%s:\n", item->help);
        if (!*item->names || has_flag(listed, item->names))
            continue;
        int left = 2 + LABEL_WIDTH -
                   fprintf(out, "  %s%s%s", item->names, item->value_name ? " " : "",
                           item->value_name ? item->value_name : "");
        fprintf(out, "%s%*s %s\n", left < 0 ? "\n" : "", left < 0 ? 2 + LABEL_WIDTH : left, "", item->help);
    }
}

void help_usage(FILE *out, const command *chosen) {
    fprintf(out, "snug %s", chosen->name);
    for (const flag *item = chosen->flags; item->names; item++)
        if (flag_is_positional(item))
            fprintf(out, " %s%s", item->names, item->kind == FLAG_STRINGS && !strstr(item->names, "...") ? "..." : "");
    fputs(" [FLAGS]", out);
}

void help_command(FILE *out, const command *chosen) {
    fprintf(out, "snug %s: %s\n\nusage: ", chosen->name, chosen->summary);
    help_usage(out, chosen);
    fputs("\n\n", out);
    list_flags(out, chosen->flags, NULL);
    list_flags(out, chosen->more_flags, NULL);
    fputs("\nFor every command:\n", out);
    list_flags(out, COMMON_FLAGS, chosen->more_flags);
    fprintf(out, "\nexample:\n  %s\n", chosen->example);
}
