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

/* Whether the word, which follows `before`, is the value of this flag or holds it. */
static bool gives_flag(const char *word, const char *before, const char *flag) {
    return strcmp(before, flag) == 0 || (strncmp(word, flag, strlen(flag)) == 0 && word[strlen(flag)] == '=');
}

static bool note_hub_names(json_t *names, const char *word, const char *before) {
    bool is_list = gives_flag(word, before, "--like");
    const char *at = is_list && strcmp(before, "--like") != 0 ? strchr(word, '=') + 1 : word;
    for (size_t length = 0; *at; at += length + (at[length] == ',')) {
        length = strcspn(at, is_list ? "," : "");
        char *item = strndup(at, length);
        bool ok = item && (!is_hub_name(item) || json_array_append_new(names, result_text(item)) == 0);
        free(item);
        if (!ok)
            return false;
    }
    return true;
}

bool snug_result_add_arguments(snug_result *result, snug_strings words) {
    if (result_kind_of(result) >= RESULT_INSPECT)
        return true;
    json_t *list = json_array();
    bool ok = json_object_set_new(result, "arguments", list) == 0;
    json_t *hub_names = json_array();
    for (size_t i = 0; ok && i < words.count; i++)
        ok = json_array_append_new(list, result_text(words.items[i])) == 0 &&
             note_hub_names(hub_names, words.items[i], i ? words.items[i - 1] : "");
    ok = ok && (!json_array_size(hub_names) || json_object_set(result, "hub_names", hub_names) == 0);
    json_decref(hub_names);
    return ok;
}

static void add_name(text *out, const char *name) {
    text_printf(out, "%s%s", *name == '-' || !*name ? "./" : "", name);
}

/* Takes `word`. */
static void add_quoted(text *out, text *word) {
    out->failed |= word->failed;
    text_add_shell_word(out, word->bytes && !word->failed ? word->bytes : "");
    text_free(word);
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
    found |= word_is(result, "settings.repository", word);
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

/* `separators` part the paths of a list. */
static void add_paths(text *out, const json_t *result, const char *paths, const char *separators) {
    text_add(out, "", 0);
    for (size_t length = 0; *paths; paths += length + (paths[length] != 0)) {
        length = strcspn(paths, separators);
        char *path = strndup(paths, length);
        out->failed |= !path;
        if (path && strchr(path, '/') && !names_hub_model(result, path))
            add_name(out, file_last_name(path));
        else
            text_add(out, paths, length);
        text_add(out, paths + length, paths[length] != 0);
        free(path);
    }
}

static text shorten_argument(const json_t *result, size_t index) {
    const json_t *words = json_object_get(result, "arguments");
    const char *word = word_at(json_array_get(words, index), ""), *path = path_in(word);
    const char *before = index ? word_at(json_array_get(words, index - 1), "") : "";
    text out = {0};
    text_add(&out, word, path - word);
    if ((gives_flag(word, before, "-o") || gives_flag(word, before, "--output")) && holds_output(result, path))
        add_name(&out, "");
    else
        add_paths(&out, result, path, gives_flag(word, before, "--like") ? "," : "");
    return out;
}

bool text_add_own_command(text *out, const json_t *result) {
    const json_t *words = json_object_get(result, "arguments");
    if (!json_is_array(words))
        return false;
    text_printf(out, "snug %s", result_kind_command(result_kind_of(result)));
    for (size_t i = 0; i < json_array_size(words); i++) {
        text_add(out, " ", 1);
        text word = shorten_argument(result, i);
        add_quoted(out, &word);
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
        text name = {0};
        add_name(&name, file_last_name(path));
        add_quoted(&changed, &name);
        text_printf(&changed, "%s", found + word.length);
        free(command);
        command = text_finish(&changed);
    }
    text_free(&word);
    return command;
}

void text_add_serving_command(text *out, const json_t *ledger, const char *model_path) {
    static const char *const ROLES[] = {"model header", "draft header", "projector header"};
    /* The flags that were passed through are about the author's own server. */
    const char *whole = word_at(ledger, "command"), *passed = word_at(ledger, "passed_flags");
    size_t length = strlen(whole) - (string_ends_with(whole, passed) ? strlen(passed) : 0);
    char *command = with_short_path(strndup(whole, length), model_path);
    for (size_t i = 0; i < COUNT_OF(ROLES); i++)
        command = with_short_path(command, word_at(stored_input(ledger, ROLES[i], NULL), "path"));
    out->failed |= !command;
    text_add_printable(out, command, 0);
    free(command);
}

/* Takes `with`. A value that is no string stays as it is. */
static bool replace(json_t *string, text with) {
    bool ok = !with.failed && (!json_is_string(string) || json_string_set(string, with.bytes ? with.bytes : "") == 0);
    text_free(&with);
    return ok;
}

static bool shorten(const json_t *result, json_t *string, const char *separators) {
    text shortened = {0};
    add_paths(&shortened, result, word_at(string, ""), separators);
    return replace(string, shortened);
}

/* NOLINTNEXTLINE(misc-no-recursion): as deep as snug's own result. */
static bool shorten_paths(const json_t *result, json_t *value) {
    bool ok = shorten(result, json_object_get(value, "path"), "");
    for (size_t i = 0; ok && i < json_array_size(value); i++)
        ok = shorten_paths(result, json_array_get(value, i));
    for (void *at = json_object_iter(value); ok && at; at = json_object_iter_next(value, at))
        ok = shorten_paths(result, json_object_iter_value(at));
    return ok;
}

/* Commands go first, since they know their files by the whole paths. */
bool result_drop_folders(json_t *result) {
    json_t *words = json_object_get(result, "arguments"), *ledger = json_object_get(result, "ledger");
    text command = {0};
    if (ledger)
        text_add_serving_command(&command, ledger, word_at(result, "output.path"));
    bool ok = replace(json_object_get(ledger, "command"), command);
    for (size_t i = json_array_size(words); ok && i-- > 0;)
        ok = replace(json_array_get(words, i), shorten_argument(result, i));
    return ok && shorten(result, result_get(result, "model.source"), "") &&
           shorten(result, result_get(result, "settings.like"), ",") && shorten_paths(result, result);
}
