#include "report/privacy.h"

#include <string.h>

/* Lists of words, for is_listed. */
static const char SCORED_ROLES[] = " text held_out decisions panel plan ";
static const char OTHER_PRIVATE_ROLES[] = " calibration chosen_on red observed ";
static const char LABELLED_FLAGS[] = " --text --calibration --held-out --chosen-on --red ";
static const char OTHER_PRIVATE_FLAGS[] = " --panel --decisions --observed --rows --work ";
static const char OWN_DOMAINS[] =
    " * text prose code chat languages maths reasoning tools built-in-prose built-in-code "
    "built-in-chat built-in-languages built-in-maths built-in-reasoning built-in-tools ";
static const char OWN_ARMS[] = " swapped_context damaged_tensor ";
static const char OWN_DATASETS[] = "|snug's calibration text|vocabulary sweep|";

typedef struct {
    json_t *typed;          /* labels that the command line gave, as in --text LABEL=FILE */
    json_t *domains, *arms; /* from each name to the one that is shown */
    bool may_quote;         /* all the scored text is built in */
    bool failed;
} censor;

static bool starts_with(const char *string, const char *start) {
    return strncmp(string, start, strlen(start)) == 0;
}

/* The list's first character stands between its words. */
static bool is_listed(const char *list, const char *word) {
    size_t length = strlen(word);
    if (!length || strchr(word, *list))
        return false;
    for (const char *at = list + 1; *at; at = strchr(at, *list) + 1)
        if (strncmp(at, word, length) == 0 && at[length] == *list)
            return true;
    return false;
}

bool record_is_built_in(const json_t *record) {
    return word_is(record, "path", "built-in:calibration") || word_is(record, "path", "built-in:held-out");
}

/* Takes `with`. A value that is no string stays as it is. */
static void replace(censor *self, json_t *string, json_t *with) {
    if (json_is_string(string))
        self->failed |= json_string_set(string, json_string_value(with)) != 0;
    json_decref(with);
}

static void hide_path(censor *self, json_t *string) {
    replace(self, string, json_string(PRIVATE_PATH));
}

static bool scores_only_built_in(const json_t *inputs) {
    bool found = false;
    for (size_t i = 0; i < json_array_size(inputs); i++) {
        const json_t *input = json_array_get(inputs, i);
        if (is_listed(SCORED_ROLES, word_at(input, "role")) && !(found = record_is_built_in(input)))
            return false;
    }
    return found;
}

/* What stands before the equals sign in a file's own name, and so is no label. The caller owns the set. */
static json_t *list_false_labels(censor *self, const json_t *inputs) {
    json_t *starts = json_object();
    for (size_t i = 0; i < json_array_size(inputs); i++) {
        const char *path = word_at(json_array_get(inputs, i), "path");
        if (strchr(path, '='))
            self->failed |= json_object_setn_new(starts, path, strcspn(path, "="), json_true()) != 0;
    }
    return starts;
}

/* The flag's value starts at `start` within the word. */
static void hide_value(censor *self, json_t *word, size_t start, bool takes_label, const json_t *false_labels) {
    const char *value = word_at(word, "") + start;
    if (takes_label && strcmp(value, "built-in") == 0)
        return;
    size_t label = strcspn(value, "=/");
    if (takes_label && label && value[label] == '=' && !json_object_getn(false_labels, value, label)) {
        self->failed |= json_object_setn_new(self->typed, value, label, json_true()) != 0;
        start += label + 1;
    }
    replace(self, word, json_sprintf("%.*s" PRIVATE_PATH, (int)start, word_at(word, "")));
}

static void hide_arguments(censor *self, json_t *words, const json_t *inputs) {
    json_t *false_labels = list_false_labels(self, inputs);
    for (size_t i = 0; i < json_array_size(words); i++) {
        const char *word = word_at(json_array_get(words, i), "");
        char flag[32] = {0};
        size_t length = strcspn(word, "=");
        for (size_t k = 0; k < MIN(length, sizeof flag - 1); k++)
            flag[k] = word[k] == '_' ? '-' : word[k];
        bool takes_label = is_listed(LABELLED_FLAGS, flag), is_joined = word[length];
        if (!takes_label && !is_listed(OTHER_PRIVATE_FLAGS, flag))
            continue;
        i += !is_joined;
        hide_value(self, json_array_get(words, i), is_joined ? length + 1 : 0, takes_label, false_labels);
    }
    json_decref(false_labels);
}

/* Borrowed. Names are numbered in the order in which they are met. */
static const char *shown_name(censor *self, json_t *shown, const char *own, const char *noun, const char *name) {
    bool is_typed = json_object_get(self->typed, name) && !starts_with(name, noun);
    if (!json_object_get(shown, name))
        self->failed |= json_object_set_new(shown, name,
                                            is_typed || is_listed(own, name)
                                                ? json_string(name)
                                                : json_sprintf("%s%zu", noun, json_object_size(shown) + 1)) != 0;
    return word_at(json_object_get(shown, name), "");
}

static const char *shown_domain(censor *self, const char *name) {
    return shown_name(self, self->domains, OWN_DOMAINS, "domain ", name);
}

static void hide_domain(censor *self, json_t *name) {
    if (json_is_string(name))
        replace(self, name, json_string(shown_domain(self, json_string_value(name))));
}

/* A list of {name}, or an object with domains for keys. */
static void hide_domains(censor *self, json_t *domains) {
    for (size_t i = 0; i < json_array_size(domains); i++)
        hide_domain(self, json_object_get(json_array_get(domains, i), "name"));
    if (!json_is_object(domains))
        return;
    json_t *renamed = json_object(), *value = NULL;
    const char *name = NULL;
    json_object_foreach(domains, name, value) {
        self->failed |= json_object_set(renamed, shown_domain(self, name), value) != 0;
    }
    json_object_clear(domains);
    self->failed |= json_object_update_new(domains, renamed) != 0;
}

/* The id lies within a string. By its hash, its owner can still find the row. */
static void hide_id_within(censor *self, json_t *string, const char *id, size_t length) {
    const char *whole = json_string_value(string);
    digest hash;
    if (!whole || (length == sizeof hash.hex - 1 && strspn(id, "0123456789abcdef") >= length))
        return;
    if (hash_bytes(&(snug_context){0}, id, length, &hash))
        replace(self, string, json_sprintf("%.*s%s%s", (int)(id - whole), whole, hash.hex, id + length));
    else
        self->failed = true;
}

static void hide_id(censor *self, json_t *id) {
    hide_id_within(self, id, json_string_value(id), json_string_length(id));
}

static void hide_ids(censor *self, json_t *ids) {
    for (size_t i = 0; i < json_array_size(ids); i++)
        hide_id(self, json_array_get(ids, i));
}

static const char *find_last(const char *string, const char *part) {
    const char *last = NULL;
    for (const char *at = string; (at = strstr(at, part)); at++)
        last = at;
    return last;
}

/* Where the id begins that follows the word "row". In "a row", "no row" and "every row", none follows. */
static const char *find_id(const char *words, const char *from) {
    for (const char *at = from; (at = strstr(at, "row ")); at++) {
        const char *before = at - (at > words);
        while (before > words && before[-1] != ' ')
            before--;
        if ((at == words || at[-1] == ' ') && !starts_with(before, "a ") && !starts_with(before, "no ") &&
            !starts_with(before, "every "))
            return at + strlen("row ");
    }
    return NULL;
}

/* An id may hold any words, so the last ending counts. After an opening that is not known, all the rest is hidden. */
static size_t measure_id(const char *words, const char *id) {
    static const char *const FORMS[][2] = {
        {" at row ", ", position "}, {": row ", ", position "}, {", row ", ": "}, {" of row ", " are not finite"}};
    for (size_t i = 0; i < COUNT_OF(FORMS); i++) {
        size_t opening = strlen(FORMS[i][0]);
        const char *end = find_last(id, FORMS[i][1]);
        if (end && (size_t)(id - words) >= opening && starts_with(id - opening, FORMS[i][0]))
            return end - id;
    }
    return strlen(id);
}

/* A note may be an error's words. */
static void hide_ids_in_note(censor *self, json_t *note) {
    for (size_t done = 0; !self->failed;) {
        const char *words = word_at(note, ""), *id = find_id(words, words + done);
        if (!id)
            return;
        done = id - words + sizeof(digest) - 1;
        hide_id_within(self, note, id, measure_id(words, id));
    }
}

static void hide_ids_in_notes(censor *self, json_t *records) {
    for (size_t i = 0; i < json_array_size(records); i++)
        hide_ids_in_note(self, json_object_get(json_array_get(records, i), "note"));
}

static void hide_passages(censor *self, json_t *worst) {
    static const char *const QUOTES[] = {"context", "next", "reference_top", "candidate_top", "tokens"};
    for (size_t i = 0; !self->may_quote && i < json_array_size(worst) * COUNT_OF(QUOTES); i++)
        json_object_del(json_array_get(worst, i / COUNT_OF(QUOTES)), QUOTES[i % COUNT_OF(QUOTES)]);
}

static void hide_rows(censor *self, json_t *rows) {
    static const char *const QUOTES[] = {"document", "expected", "reply", "reference_reply"};
    for (size_t i = 0; i < json_array_size(rows); i++) {
        json_t *row = json_array_get(rows, i);
        hide_id(self, json_object_get(row, "id"));
        hide_domain(self, json_object_get(row, "source"));
        for (size_t k = 0; !self->may_quote && k < COUNT_OF(QUOTES); k++)
            json_object_del(row, QUOTES[k]);
    }
}

static const char *shown_arm(censor *self, const char *name) {
    return shown_name(self, self->arms, OWN_ARMS, "arm ", name);
}

/* An arm without a label has its file's name. */
static void hide_arms(censor *self, json_t *arms) {
    hide_ids_in_notes(self, arms);
    for (size_t i = 0; i < json_array_size(arms); i++) {
        json_t *name = json_object_get(json_array_get(arms, i), "name");
        replace(self, name, json_string(shown_arm(self, word_at(name, ""))));
    }
}

/* The check of the arms names the first that is not red. This comes before they are renamed. */
static void hide_arm_in_check(censor *self, const json_t *report) {
    const json_t *arms = json_object_get(report, "red_arms"), *checks = json_object_get(report, "checks");
    const char *first = NULL;
    for (size_t i = 0; !first && i < json_array_size(arms); i++) {
        const char *shown = shown_arm(self, word_at(json_array_get(arms, i), "name"));
        first = json_is_false(json_object_get(json_array_get(arms, i), "red")) ? shown : NULL;
    }
    for (size_t i = 0; first && i < json_array_size(checks); i++)
        if (word_is(json_array_get(checks, i), "name", "red_arms"))
            replace(self, json_object_get(json_array_get(checks, i), "note"),
                    json_sprintf("%s does not break the rule", first));
}

static void hide_datasets(censor *self, json_t *names) {
    for (size_t i = 0; i < json_array_size(names); i++)
        if (!is_listed(OWN_DATASETS, word_at(json_array_get(names, i), "")))
            hide_path(self, json_array_get(names, i));
}

/* A result's inputs, or the files that `report --verify` looked for. */
static void hide_files(censor *self, json_t *records) {
    for (size_t i = 0; i < json_array_size(records); i++) {
        json_t *record = json_array_get(records, i);
        const char *role = word_at(record, "role");
        if (record_is_built_in(record) || !(is_listed(SCORED_ROLES, role) || is_listed(OTHER_PRIVATE_ROLES, role) ||
                                            word_is(record, "path", PRIVATE_PATH)))
            continue;
        hide_path(self, json_object_get(record, "path"));
        hide_path(self, json_object_get(record, "found"));
    }
}

/* These keys mean the same wherever they stand. */
static const struct {
    const char *key;
    void (*hide)(censor *self, json_t *value);
} ROUTES[] = {
    {"inputs", hide_files},        {"files", hide_files},         {"datasets", hide_datasets},
    {"domain", hide_domain},       {"domains", hide_domains},     {"by_domain", hide_domains},
    {"by_source", hide_domains},   {"worst", hide_passages},      {"worst_rows", hide_rows},
    {"near_ties", hide_rows},      {"red_arms", hide_arms},       {"row", hide_id},
    {"selection", hide_ids},       {"non_finite_rows", hide_ids}, {"missing_rows", hide_ids},
    {"checks", hide_ids_in_notes}, {"wrong_rows", hide_rows},
};

/* NOLINTNEXTLINE(misc-no-recursion): as deep as the JSON, which its parser bounds. */
static void walk(censor *self, json_t *value, bool keys_are_domains) {
    for (size_t i = 0; i < json_array_size(value); i++)
        walk(self, json_array_get(value, i), false);
    if (!json_is_object(value))
        return;
    hide_arm_in_check(self, value);
    if (json_is_true(json_object_get(value, "passages")))
        json_object_del(value, "passages");
    const char *key = NULL;
    json_t *member = NULL;
    json_object_foreach(value, key, member) {
        size_t route = keys_are_domains ? COUNT_OF(ROUTES) : 0;
        while (route < COUNT_OF(ROUTES) && strcmp(key, ROUTES[route].key) != 0)
            route++;
        if (route < COUNT_OF(ROUTES))
            ROUTES[route].hide(self, member);
        walk(self, member, route < COUNT_OF(ROUTES) && ROUTES[route].hide == hide_domains);
    }
}

bool privacy_remove(json_t *result) {
    const json_t *inputs = json_object_get(result, "inputs");
    censor self = {json_object(), json_object(), json_object(), .may_quote = scores_only_built_in(inputs)};
    hide_arguments(&self, json_object_get(result, "arguments"), inputs);
    /* The scored rows' domains come first, so that results on one panel number them alike. */
    const json_t *scored = result_get(result, json_object_get(result, "panel") ? "panel" : "held_out.panel");
    const json_t *domains = json_object_get(scored, "domains");
    for (size_t i = 0; i < json_array_size(domains); i++)
        shown_domain(&self, word_at(json_array_get(domains, i), "name"));
    if (starts_with(word_at(result, "schema"), "snug.panel_")) {
        hide_path(&self, result_get(result, "output.path"));
        hide_path(&self, result_get(result, "token_ids.path"));
    }
    walk(&self, result, false);
    json_decref(self.typed);
    json_decref(self.domains);
    json_decref(self.arms);
    return !self.failed;
}

char *snug_result_json(const snug_result *result) {
    if (json_is_true(json_object_get(result, "passages")))
        return json_dumps(result, JSON_INDENT(2));
    json_t *shown = json_deep_copy(result);
    char *printed = privacy_remove(shown) ? json_dumps(shown, JSON_INDENT(2)) : NULL;
    json_decref(shown);
    return printed;
}
