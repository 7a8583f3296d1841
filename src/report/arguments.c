#include "report/arguments.h"

#include "base/file.h"

#include <stdlib.h>
#include <string.h>

bool snug_result_add_arguments(snug_result *result, snug_strings words) {
    if (result_kind_of(result) >= RESULT_INSPECT)
        return true;
    json_t *list = json_array();
    bool ok = json_object_set_new(result, "arguments", list) == 0;
    for (size_t i = 0; ok && i < words.count; i++)
        ok = json_array_append_new(list, result_text(words.items[i])) == 0;
    return ok;
}

/* `word` with only the last name of the path that starts at `path`, which lies within it. */
static void add_without_folders(text *out, const char *word, const char *path) {
    const char *name = file_last_name(path);
    text shortened = {0};
    text_printf(&shortened, "%.*s%s%s", (int)(path - word), word, *name == '-' || !*name ? "./" : "", name);
    out->failed |= shortened.failed;
    text_add_shell_word(out, shortened.failed ? "" : shortened.bytes);
    text_free(&shortened);
}

/* A path may follow an equals sign, as in --text=code=/data/code.txt. */
static const char *outside_path_in(const char *word) {
    for (const char *at = word; at; at = strchr(at, '=') ? strchr(at, '=') + 1 : NULL)
        if (at[0] == '/' || strncmp(at, "~/", 2) == 0 || strncmp(at, "../", 3) == 0)
            return at;
    return NULL;
}

bool text_add_own_command(text *out, const json_t *result) {
    const json_t *words = json_object_get(result, "arguments");
    if (!json_is_array(words))
        return false;
    text_printf(out, "snug %s", result_kind_command(result_kind_of(result)));
    for (size_t i = 0; i < json_array_size(words); i++) {
        const char *word = word_at(json_array_get(words, i), ""), *path = outside_path_in(word);
        text_add(out, " ", 1);
        if (path)
            add_without_folders(out, word, path);
        else
            text_add_shell_word(out, word);
    }
    return true;
}

/* Takes `command`. */
static char *with_short_path(char *command, const char *path) {
    text word = {0}, changed = {0};
    text_add(&word, " ", 1);
    text_add_shell_word(&word, path);
    const char *found = command && !word.failed && strchr(path, '/') ? strstr(command, word.bytes) : NULL;
    if (found) {
        text_add(&changed, command, found + 1 - command);
        add_without_folders(&changed, path, path);
        text_printf(&changed, "%s", found + word.length);
        free(command);
        command = text_finish(&changed);
    }
    text_free(&word);
    return command;
}

void text_add_serving_command(text *out, const json_t *ledger, const char *model_path) {
    static const char *const ROLES[] = {"model header", "draft header", "projector header"};
    char *command = with_short_path(strdup(word_at(ledger, "command")), model_path);
    for (size_t i = 0; i < COUNT_OF(ROLES); i++)
        command = with_short_path(command, word_at(stored_input(ledger, ROLES[i], NULL), "path"));
    out->failed |= !command;
    text_add_printable(out, command, 0);
    free(command);
}
