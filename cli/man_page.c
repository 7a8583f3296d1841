/* snug(1), from the tables of commands and flags. */
#include "command.h"

/* Left alone, roff would turn these into typographer's marks, and a copied command would not run. */
static void put_escaped(FILE *out, const char *string) {
    static const char *const ESCAPES[128] = {['-'] = "\\-",   ['\\'] = "\\e",  ['\''] = "\\(aq", ['"'] = "\\(dq",
                                             ['~'] = "\\(ti", ['^'] = "\\(ha", ['`'] = "\\(ga"};
    fputs("\\&", out);
    for (const unsigned char *at = (const unsigned char *)string; *at; at++) {
        if (*at < 128 && ESCAPES[*at])
            fputs(ESCAPES[*at], out);
        else
            fputc(*at, out);
    }
}

static void put_between(FILE *out, const char *before, const char *string, const char *after) {
    fputs(before, out);
    put_escaped(out, string);
    fputs(after, out);
}

static void put_flags(FILE *out, const flag *table) {
    for (const flag *item = table; item && item->names; item++) {
        if (!*item->names) {
            put_between(out, ".PP\n", item->help, ":\n");
            continue;
        }
        put_between(out, flag_is_positional(item) ? ".TP\n\\fI" : ".TP\n\\fB", item->names, "\\fR");
        if (item->value_name)
            put_between(out, " \\fI", item->value_name, "\\fR");
        put_between(out, "\n", item->help, "\n");
    }
}

static void put_command(FILE *out, const command *item) {
    fputs(".SS ", out);
    help_usage(out, item);
    put_between(out, "\n", item->summary, "\n");
    put_between(out, ".IP\n\\fB", item->example, "\\fR\n");
    put_flags(out, item->flags);
    put_flags(out, item->more_flags);
}

void man_page(FILE *out) {
    fprintf(out,
            ".TH SNUG 1 \"\" \"snug %s\"\n.nh\n.ad l\n.SH NAME\nsnug \\- make %s\n"
            ".SH SYNOPSIS\n.B snug\n.I COMMAND\n.RI [ ARGUMENTS ]\n"
            ".SH DESCRIPTION\nsnug quantizes a model to a size or a machine, and measures the result against the "
            "original.\nIts files hold only standard ggml types.\n.PP\n"
            "Results go to standard output and progress to standard error.\n"
            "An output appears whole or not at all, and never replaces an input.\n.SH COMMANDS\n",
            snug_version(), HELP_PURPOSE);
    for (const command *const *item = COMMANDS; *item; item++)
        put_command(out, *item);
    fputs(".SH FLAGS OF EVERY COMMAND\n", out);
    put_flags(out, COMMON_FLAGS);
    fputs(".SH EXIT STATUS\n0 done or PASS, 1 FAIL, 2 an error, 3 INCONCLUSIVE.\n"
          ".SH FILES\n.TP\n\\(ti/.cache/snug\nDownloads and unfinished work; under XDG_CACHE_HOME if that is set.\n"
          ".SH SEE ALSO\nThe manual, in share/doc/snug of the prefix that holds snug.\n",
          out);
}
