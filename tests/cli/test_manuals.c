/* Help, suggestions, the man page and the shells' completions, for every command. */
#include "support/programs.h"

#include <stdlib.h>
#include <string.h>

#define SCRIPTS SOURCE_FOLDER "/packaging/completions"

/* The lines of `printed`, then NULL. */
static char **lines_of(fixture *test, const char *printed) {
    char **lines = POOL_ARRAY(&test->memory, char *, strlen(printed) + 1), *rest = NULL;
    lines[0] = strtok_r(pool_format(&test->memory, "%s", printed), "\n", &rest);
    for (size_t i = 0; lines[i]; i++)
        lines[i + 1] = strtok_r(NULL, "\n", &rest);
    assert_non_null(lines[0]);
    return lines;
}

static char **command_names(fixture *test) {
    return lines_of(
        test, run_ok(test, "snug --help | grep -v '^  snug ' | sed -n -E 's/^  (.{16}) .*/\\1/p' | sed 's/ *$//'").out);
}

/* test_documented.c runs the examples. */
static void every_command_has_help_with_an_example(void **state) {
    fixture *test = *state;
    for (char **name = command_names(test); *name; name++) {
        const char *help = run_ok(test, "snug help %s", *name).out;
        assert_contains(help, pool_format(&test->memory, "usage: snug %s", *name));
        assert_contains(help, pool_format(&test->memory, "example:\n  snug %s", *name));
        assert_null(strstr(help, "...."));
    }
}

static void help_groups_flags_under_headings(void **state) {
    fixture *test = *state;
    for (char **name = command_names(test); *name; name++) {
        const char *longest =
            run_ok(test, "snug help %s | awk '/^  -/ && ++n > most {most = n} /^$/ {n = 0} END {print most}'", *name)
                .out;
        assert_int_in_range(strtol(longest, NULL, 10), 1, 12);
    }
    const char *help = run_ok(test, "snug fit --help").out;
    assert_contains(help, "this machine):\n  --size SIZE");
    assert_contains(strstr(help, "  --size SIZE"), "\nCalibration:\n  --calibration FILE");
    assert_contains(help, "\nThe machine to fit:\n  --ram SIZE");
    assert_contains(run_ok(test, "snug --man-page").out, ".PP\n\\&Calibration:\n.TP");
}

static void the_manual_lists_every_command_and_shows_only_real_flags(void **state) {
    fixture *test = *state;
    const char *index = run_ok(test, "cat '%s/docs/commands.md'", SOURCE_FOLDER).out;
    for (char **name = command_names(test); *name; name++)
        assert_contains(index, pool_format(&test->memory, "`%s`", *name));
    /* Those within a sentence or a table stand for other words, so --help only parses them. */
    const char *shown = run_ok(test,
                               "cat '%s'/*.md '%s'/docs/*.md | grep -oP '`\\Ksnug [a-z]+ [^`>|#$\\\\]*(`|$)' | "
                               "tr -d '`' | sed -E 's/ (N|X|SIZE|CAP)\\b/ 1/g'",
                               SOURCE_FOLDER, SOURCE_FOLDER)
                            .out;
    for (char **line = lines_of(test, shown); *line; line++) {
        const char *complaint = run(test, "%s --help", *line).err;
        if (strstr(complaint, "has no flag") || strstr(complaint, "no command"))
            fail_msg("%s: %s", *line, complaint);
    }
}

static char *with_a_slip(fixture *test, const char *word) {
    char *slip = pool_format(&test->memory, "%s", word), *last = slip + strlen(slip) - 1;
    *last = *last == 'q' ? 'z' : 'q';
    return slip;
}

static void every_command_suggests_its_name_and_its_flags(void **state) {
    fixture *test = *state;
    for (char **name = command_names(test); *name; name++) {
        assert_refused(run(test, "snug %s", with_a_slip(test, *name)),
                       pool_format(&test->memory, "did you mean %s?", *name));
        const char *flag = lines_of(test, run_ok(test, "snug --complete %s -- | cut -f1", *name).out)[0];
        assert_refused(run(test, "snug %s %s", *name, with_a_slip(test, flag)),
                       pool_format(&test->memory, "did you mean %s?", flag));
    }
}

static void the_man_page_holds_every_example_and_flag(void **state) {
    fixture *test = *state;
    require_program(test, "groff");
    outcome page = run_ok(test, "snug --man-page | groff -ww -k -man -Tutf8 -P-cbou -rLL=300n");
    assert_string_equal(page.err, "");
    for (char **name = command_names(test); *name; name++) {
        const char *wanted = run_ok(test, "snug %s --help | sed -n -E '$s/^  //p; s/^  (-[^ ]+).*/\\1/p'", *name).out;
        for (char **line = lines_of(test, wanted); *line; line++)
            assert_contains(page.out, *line);
    }
}

static const struct {
    const char *typed, *offered;
} COMPLETIONS[] = {
    {"i", "imatrix\nimport\ninspect\n"},     {"panel b", "build\n"},
    {"fit model.gguf --dry", "--dry-run\n"}, {"fit model.gguf --ctx-s", "--ctx-size\n"},
    {"imatrix convert --format d", "dat\n"},
};

static void bash_completes(void **state) {
    fixture *test = *state;
    write_string("ask.bash", ". '" SCRIPTS "/snug.bash'; COMP_WORDS=(snug \"$@\"); COMP_CWORD=$#; _snug snug\n"
                             "for word in \"${COMPREPLY[@]}\"; do echo \"$word\"; done\n");
    for (size_t i = 0; i < COUNT_OF(COMPLETIONS); i++)
        assert_string_equal(run_ok(test, "bash ask.bash %s", COMPLETIONS[i].typed).out, COMPLETIONS[i].offered);
    assert_string_equal(run_ok(test, "bash ask.bash fit ''").out, "");
}

static void fish_completes(void **state) {
    fixture *test = *state;
    require_program(test, "fish");
    write_string("ask.fish", "source '" SCRIPTS "/snug.fish'; complete -C \"snug $argv\" | cut -f1");
    write_string("model.gguf", "");
    for (size_t i = 0; i < COUNT_OF(COMPLETIONS); i++)
        assert_string_equal(run_ok(test, "fish -N ask.fish '%s'", COMPLETIONS[i].typed).out, COMPLETIONS[i].offered);
    assert_string_equal(run_ok(test, "fish -N ask.fish 'fit mod'").out, "model.gguf\n");
}

/* zsh completes only on a terminal, so a line is typed into one, completed with a tab, and then shown by echo. */
static void zsh_completes(void **state) {
    fixture *test = *state;
    require_program(test, "zsh");
    write_string("model.gguf", "");
    write_string("ask.zsh",
                 "zmodload zsh/zpty; zpty shell zsh -f -i\n"
                 "zpty -w shell \"fpath=('" SCRIPTS "' \\$fpath); autoload compinit; compinit -u -D; bindkey -e\"\n"
                 "for line; do zpty -w shell \"$line\"$'\\t\\001'\"echo >>typed \"; done\n"
                 "zpty -w shell exit; zpty -r shell >/dev/null; cat typed\n");
    assert_string_equal(run_ok(test, "timeout 60 zsh -f ask.zsh 'snug panel b' 'snug fit mod' 'snug fit a --dry'").out,
                        "snug panel build\nsnug fit model.gguf\nsnug fit a --dry-run\n");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(every_command_has_help_with_an_example),
        TEST(help_groups_flags_under_headings),
        TEST(the_manual_lists_every_command_and_shows_only_real_flags),
        TEST(every_command_suggests_its_name_and_its_flags),
        TEST(the_man_page_holds_every_example_and_flag),
        TEST(bash_completes),
        TEST(fish_completes),
        TEST(zsh_completes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
