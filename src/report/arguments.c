#include "report/arguments.h"

#include "base/file.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* It looks like a path, but its first name is no folder here. */
static bool is_hub_name(const char *word) {
    char owner[NAME_MAX + 1];
    size_t length = strcspn(word, "/");
    snprintf(owner, sizeof owner, "%.*s", (int)length, word);
    return length && word[length] && *word != '-' && !strchr(word, '=') && !file_exists(owner);
}

bool snug_result_add_arguments(snug_result *result, snug_strings words) {
    if (result_kind_of(result) >= RESULT_INSPECT)
        return true;
    json_t *list = json_array();
    bool ok = json_object_set_new(result, "arguments", list) == 0;
    json_t *hub_names = json_array();
    for (size_t i = 0; ok && i < words.count; i++)
        ok = json_array_append_new(list, result_text(words.items[i])) == 0 &&
             (!is_hub_name(words.items[i]) || json_array_append_new(hub_names, result_text(words.items[i])) == 0);
    ok = ok && (!json_array_size(hub_names) || json_object_set(result, "hub_names", hub_names) == 0);
    json_decref(hub_names);
    return ok;
}

/* `word` with `name` in place of the path that starts at `path`, which lies within it. */
static void add_without_folders(text *out, const char *word, const char *path, const char *name) {
    text shortened = {0};
    text_printf(&shortened, "%.*s%s%s", (int)(path - word), word, *name == '-' || !*name ? "./" : "", name);
    out->failed |= shortened.failed;
    text_add_shell_word(out, shortened.failed ? "" : shortened.bytes);
    text_free(&shortened);
}

/* A path may follow an equals sign, as in --text=code=/data/code.txt. */
static const char *path_in(const char *word) {
    const char *equals = memrchr(word, '=', strcspn(word, "/"));
    return equals ? equals + 1 : word;
}

static bool names_hub_model(const json_t *result, const char *word) {
    enum { MOST = 256 };
    const json_t *names = json_object_get(result, "hub_names");
    const char *fitted = word_at(result, "model.hub_name");
    bool found = *fitted && strncmp(word, fitted, strlen(fitted)) == 0 && strchr("@", word[strlen(fitted)]);
    for (size_t i = 0; i < MIN(json_array_size(names), MOST); i++)
        found |= word_is(json_array_get(names, i), "", word);
    return found;
}

/* As in `fit -o FOLDER`. */
static bool holds_output(const json_t *result, const char *path) {
    const char *output = word_at(result, "output.path");
    size_t length = strlen(path);
    return length && strncmp(output, path, length) == 0 &&
           output + length + (path[length - 1] != '/') == file_base_name(output);
}

static void add_word(text *out, const json_t *result, const char *word, const char *before) {
    const char *path = path_in(word);
    bool is_output = path > word ? strncmp(word, "-o=", 3) == 0 || strncmp(word, "--output=", 9) == 0
                                 : strcmp(before, "-o") == 0 || strcmp(before, "--output") == 0;
    if (is_output && holds_output(result, path))
        add_without_folders(out, word, path, "");
    else if (strchr(path, '/') && !names_hub_model(result, word))
        add_without_folders(out, word, path, file_last_name(path));
    else
        text_add_shell_word(out, word);
}

bool text_add_own_command(text *out, const json_t *result) {
    const json_t *words = json_object_get(result, "arguments");
    if (!json_is_array(words))
        return false;
    text_printf(out, "snug %s", result_kind_command(result_kind_of(result)));
    for (size_t i = 0; i < json_array_size(words); i++) {
        text_add(out, " ", 1);
        add_word(out, result, word_at(json_array_get(words, i), ""),
                 i ? word_at(json_array_get(words, i - 1), "") : "");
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
        add_without_folders(&changed, path, path, file_last_name(path));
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
