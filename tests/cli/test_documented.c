/* Runs every command that README.md, the pages of docs/ and each --help show, on a tiny model.
 *
 * A block that is indented or fenced as `sh` holds commands; where its lines start with "$ ", the rest is output. Each
 * block runs from top to bottom in an empty folder. documented/stand-in supplies the files that it reads, and
 * documented/snug cuts the number of tokens. */
#include "base/file.h"
#include "base/text.h"
#include "support/server.h"
#include "support/tiny_model.h"

#include <fnmatch.h>
#include <glob.h>
#include <stdlib.h>
#include <string.h>

#define HELPERS SOURCE_FOLDER "/tests/cli/documented"

/* What cannot run here. `check`, if any, is run in the checkout, with the command's words as its arguments. */
static const struct {
    const char *pattern, *reason, *check;
} EXCUSED[] = {
    {"make", "CI runs it", NULL},
    {"make *", "it builds or installs; real/install does the same", "\"$@\" --dry-run"},
    {"cc shrink.c *", "it needs an install; real/install runs it", NULL},
    {"./shrink *", "it needs an install; real/install runs it", NULL},
    {"rattler-build *", "it downloads packages", NULL},
    {"micromamba *", "it downloads packages", NULL},
    {"python3 bench/*", "it is a benchmark", "test -f \"$2\""},
    {"llama-server *", "it does not end; real/journey serves with it", NULL},
    {"sbatch *", "it needs Slurm", NULL},
    {"srun *snug *", "it needs Slurm", "until [ \"$1\" = snug ]; do shift; done; \"$@\" --help"},
};

typedef struct {
    fixture *test;
    test_server server; /* in place of the one at port 8080 */
    const char *page;
    int blocks, ran, failed;
} reader;

static bool starts_with(const char *string, const char *start) {
    return strncmp(string, start, strlen(start)) == 0;
}

static void note_failure(reader *self, const char *command, const char *cause) {
    print_error("%s: %s\n%s\n", self->page, command, cause + MAX(strlen(cause), 600) - 600);
    self->failed++;
}

static bool is_excused(reader *self, const char *command) {
    for (size_t i = 0; i < COUNT_OF(EXCUSED); i++) {
        if (fnmatch(EXCUSED[i].pattern, command, 0) != 0)
            continue;
        print_message("not run, since %s: %s\n", EXCUSED[i].reason, command);
        const char *check = EXCUSED[i].check;
        if (check && run(self->test, "cd '%s'; set -- %s\n%s", SOURCE_FOLDER, command, check).status != 0)
            note_failure(self, command, "There is no such target, script or flag.");
        return true;
    }
    return false;
}

static outcome run_in(reader *self, const char *folder, const char *command) {
    return run(self->test,
               "export REAL_SNUG='%s/snug' SERVER_LOG='%s' HF_HUB_OFFLINE=1 PATH='%s':$PATH\n"
               "set -eo pipefail; mkdir -p %s; cd %s; [ -e build ] || ln -s '%s' build\n%s",
               BUILD_FOLDER, self->server.log_path, HELPERS, folder, folder, HELPERS, command);
}

/* False if the command would reach outside the test's own folder and server. */
static bool supply_files(reader *self, const char *folder, const char *command) {
    pool *memory = &self->test->memory;
    const char *before = "";
    char *rest = pool_format(memory, "%s", command);
    for (const char *word; (word = strsep(&rest, " =")) && *word != '#'; before = word) {
        if (*word == '/' || *word == '~' || starts_with(word, "../") ||
            (strstr(word, "://") && strcmp(word, self->server.url) != 0))
            return false;
        bool is_output = strcmp(before, "-o") == 0 || strcmp(before, ">") == 0;
        if (is_output || !strpbrk(word, "./") || strpbrk(word, "'\"$:") ||
            file_exists(pool_format(memory, "%s/%s", folder, word)))
            continue;
        outcome made = run_in(self, "stand-ins", pool_format(memory, "stand-in '%s' ../%s", word, folder));
        if (made.status != 0)
            note_failure(self, word, made.err);
    }
    return true;
}

static const char *with_our_server(reader *self, const char *command) {
    static const char ADDRESS[] = "http://127.0.0.1:8080";
    const char *found = strstr(command, ADDRESS);
    return !found ? command
                  : pool_format(&self->test->memory, "%.*s%s%s", (int)(found - command), command, self->server.url,
                                found + strlen(ADDRESS));
}

/* A random model may earn any verdict. */
static bool ended_well(outcome ran) {
    return ran.status == SNUG_PASS || (ran.status == SNUG_FAIL && strstr(ran.out, "FAIL")) ||
           (ran.status == SNUG_INCONCLUSIVE && strstr(ran.out, "INCONCLUSIVE"));
}

static void run_command(reader *self, const char *shown) {
    if (*shown == '#' || is_excused(self, shown))
        return;
    const char *folder = pool_format(&self->test->memory, "block-%d", self->blocks);
    const char *command = with_our_server(self, shown);
    assert_ok(self->test, folder_create(self->test->context, folder));
    /* llama-quantize names its output without a flag. */
    if (!starts_with(command, "llama-quantize ") && !supply_files(self, folder, command)) {
        note_failure(self, shown, "Show relative paths, and no server but http://127.0.0.1:8080.");
        return;
    }
    outcome ran = run_in(self, folder, command);
    if (!ended_well(ran))
        note_failure(self, shown, ran.status == 127 ? "Fence a block that holds no commands as ```text." : ran.err);
    self->ran++;
}

static void run_block(reader *self, text *block) {
    char *lines = text_finish(block), *rest = lines;
    bool has_prompts = starts_with(lines, "$ ");
    self->blocks++;
    for (char *line; (line = strsep(&rest, "\n"));)
        if (*line && (!has_prompts || starts_with(line, "$ ")))
            run_command(self, line + (has_prompts ? 2 : 0));
    free(lines);
}

static void add_line(text *block, const char *line) {
    bool goes_on = string_ends_with(line, "\\");
    text_printf(block, "%.*s%s", (int)strlen(line) - goes_on, line, goes_on ? "" : "\n");
}

static void run_page(reader *self, const char *path) {
    char *rest = file_read_text(&self->test->memory, path, 1 << 20, NULL);
    assert_ok(self->test, rest);
    self->page = file_base_name(path);
    text block = {0};
    const char *fence = NULL, *before = "";
    for (const char *line; (line = strsep(&rest, "\n")); before = line) {
        if (starts_with(line, "```"))
            fence = fence ? NULL : line + 3;
        if (fence && !starts_with(line, "```") && (strcmp(fence, "sh") == 0 || strcmp(fence, "bash") == 0 || !*fence))
            add_line(&block, line);
        else if (!fence && starts_with(line, "    ") && (block.length || !*before))
            add_line(&block, line + 4);
        else if (block.length)
            run_block(self, &block);
    }
}

static reader start_reading(fixture *test) {
    assert_ok(test, folder_create(test->context, "stand-ins"));
    tiny_model_write(test, "stand-ins/tiny.gguf", (tiny_model_options){.layers = 1, .context_length = 65536});
    return (reader){test, .server = server_start(test, "-m stand-ins/tiny.gguf -c 1024 -lv 4")};
}

static void run_pages(reader *self) {
    glob_t pages;
    assert_int_equal(glob(SOURCE_FOLDER "/{.,docs}/*.md", GLOB_BRACE, NULL, &pages), 0);
    for (size_t i = 0; i < pages.gl_pathc; i++)
        run_page(self, pages.gl_pathv[i]);
    globfree(&pages);
}

/* A group lists the examples of all its commands. */
static void run_examples(reader *self) {
    const char *examples = run_ok(self->test, "snug --complete '' | cut -f1 | while read -r name; do\n"
                                              "snug $name --help | sed -n -E 's/^ +(snug .*)/\\1/p'; done")
                               .out;
    self->page = "--help";
    for (char *rest = pool_format(&self->test->memory, "%s", examples), *line; *(line = strsep(&rest, "\n"));) {
        self->blocks++;
        run_command(self, line);
    }
}

static void every_command_shown_runs(void **state) {
    reader self = start_reading(*state);
    run_pages(&self);
    int in_pages = self.ran;
    run_examples(&self);
    server_stop(&self.server);
    print_message("ran %d commands of the pages, and %d of --help\n", in_pages, self.ran - in_pages);
    assert_int_equal(self.failed, 0);
    assert_true(in_pages >= 50 && self.ran - in_pages >= 22);
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(every_command_shown_runs)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
