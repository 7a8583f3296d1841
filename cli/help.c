/* --help, from the tables of commands and flags. */
#include "command.h"

void help_overview(FILE *out) {
    fputs("snug makes the most faithful GGUF of a language model that fits a given machine, and proves it.\n\n"
          "usage: snug COMMAND [ARGUMENTS]\n\n",
          out);
    for (const command *const *item = COMMANDS; *item; item++)
        fprintf(out, "  %-16s %s\n", (*item)->name, (*item)->summary);
    fputs("\nsnug COMMAND --help lists a command's flags. For example:\n"
          "  snug fit HuggingFaceTB/SmolLM2-135M-Instruct --size 90MB -o small.gguf\n",
          out);
}

static void list_flags(FILE *out, const flag *table) {
    for (const flag *item = table; item && item->names; item++) {
        char label[96];
        snprintf(label, sizeof label, "%s %s", item->names, item->value_name ? item->value_name : "");
        fprintf(out, "  %-28s %s\n", label, item->help);
    }
}

void help_command(FILE *out, const command *chosen) {
    fprintf(out, "snug %s: %s\n\nusage: snug %s", chosen->name, chosen->summary, chosen->name);
    for (const flag *item = chosen->flags; item->names; item++)
        if (flag_is_positional(item))
            fprintf(out, " %s%s", item->names, item->kind == FLAG_STRINGS ? "..." : "");
    fputs(" [FLAGS]\n\n", out);
    list_flags(out, chosen->flags);
    list_flags(out, chosen->more_flags);
    fputc('\n', out);
    list_flags(out, COMMON_FLAGS);
    fprintf(out, "\nexample:\n  %s\n", chosen->example);
}
