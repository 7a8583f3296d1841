/* Reading a rule, and its hash. */
#include "gate/rules/rule.h"

#include "base/limited_json.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define RULE_SCHEMA "snug.rule/1"

enum { MAX_RULE_BYTES = 1 << 20 };
static const double DEFAULT_NEAR_TIE = 0.02;

static const char KEV[] = "{\"name\": \"kev\", \"near_tie\": 0.02, \"intervals\": false,"
                          " \"bounds\": {\"flips\": 0, \"dp.abs_max\": 0.02, \"dp.row_mean\": 0.002}}";

static bool refuse_word(snug_context *context, const char *what, const char *word, snug_strings known) {
    const char *nearest = snug_nearest_word(word, known);
    return nearest ? fail(context, "unknown %s '%s'; did you mean '%s'?", what, word, nearest)
                   : fail(context, "unknown %s '%s'; docs/gates.md lists them", what, word);
}

static const statistic *find_statistic(snug_context *context, const char *key) {
    const char *keys[MOST_STATISTICS];
    size_t count = 0;
    for (const statistic *item = STATISTICS; item < STATISTICS + STATISTIC_COUNT; item++)
        if (item->direction != NOT_BOUNDED && strcmp(keys[count++] = item->key, key) == 0)
            return item;
    refuse_word(context, "statistic", key, (snug_strings){keys, count});
    return NULL;
}

static bool add_bound(pool *memory, gate_rule *rule, const char *domain, const char *key, const json_t *value) {
    snug_context *context = memory->context;
    rule_bound bound = {.statistic = find_statistic(context, key), .limit = json_number_value(value)};
    if (!bound.statistic)
        return false;
    if (!json_is_number(value))
        return fail(context, "the bound on %s must be a number", key);
    bound_direction direction = bound.statistic->direction;
    bound.limit = direction == WITHIN ? fabs(bound.limit) : bound.limit + 0.0; /* no negative zero in the hash */
    bool is_fraction = direction == AT_LEAST || bound.statistic->mark || strncmp(key, "dp.", 3) == 0;
    if (is_fraction && bound.limit > 1)
        return fail(context, "%s is a fraction, so its bound cannot be %g; write 95%% as 0.95", key, bound.limit);
    if (direction == AT_MOST && bound.limit < bound.statistic->ideal)
        return fail(context, "%s is %g at best, so its bound cannot be %g", key, bound.statistic->ideal, bound.limit);
    if ((domain && !(bound.domain = pool_string(memory, domain, strlen(domain)))) ||
        !(rule->bounds = pool_grow(memory, rule->bounds, rule->count, sizeof bound)))
        return false;
    rule->bounds[rule->count++] = bound;
    return true;
}

static bool add_bounds(pool *memory, gate_rule *rule, const char *domain, json_t *bounds) {
    if (bounds && !json_is_object(bounds))
        return fail(memory->context, "'%s' must be an object such as {\"kld.mean\": 0.02}", domain ? domain : "bounds");
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach(bounds, key, value) {
        if (!add_bound(memory, rule, domain, key, value))
            return false;
    }
    return true;
}

static int compare_bounds(const void *first, const void *second) {
    const rule_bound *a = first, *b = second;
    int order = a->domain && b->domain ? strcmp(a->domain, b->domain) : !b->domain - !a->domain;
    return order ? order : strcmp(a->statistic->key, b->statistic->key);
}

/* Stored results hold this hash, so its bytes are part of the format. */
static bool seal(snug_context *context, gate_rule *rule) {
    qsort(rule->bounds, rule->count, sizeof *rule->bounds, compare_bounds);
    hasher state = {0};
    hasher_add(&state, RULE_SCHEMA, sizeof RULE_SCHEMA);
    hasher_add(&state, &rule->near_tie, sizeof rule->near_tie);
    hasher_add(&state, &(uint8_t){!rule->point_values}, 1);
    for (const rule_bound *bound = rule->bounds; bound < rule->bounds + rule->count; bound++) {
        const char *domain = bound->domain ? bound->domain : "";
        hasher_add(&state, domain, strlen(domain) + 1);
        hasher_add(&state, bound->statistic->key, strlen(bound->statistic->key) + 1);
        hasher_add(&state, &bound->limit, sizeof bound->limit);
    }
    return hasher_finish(context, &state, &rule->hash);
}

static bool check_keys(snug_context *context, json_t *stored) {
    static const char *const KEYS[] = {"schema",  "name",     "note",      "bounds",
                                       "domains", "near_tie", "intervals", "sha256"};
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach(stored, key, value) {
        size_t i = 0;
        while (i < COUNT_OF(KEYS) && strcmp(KEYS[i], key) != 0)
            i++;
        if (i == COUNT_OF(KEYS))
            return refuse_word(context, "key", key, (snug_strings){KEYS, COUNT_OF(KEYS)});
    }
    return true;
}

static bool parse(pool *memory, json_t *stored, gate_rule *rule) {
    snug_context *context = memory->context;
    const char *schema = RULE_SCHEMA, *name = rule->name, *hash = NULL, *domain = NULL;
    int intervals = true;
    json_t *domains = json_object_get(stored, "domains"), *bounds = NULL;
    json_error_t error;
    rule->near_tie = DEFAULT_NEAR_TIE;
    if (json_unpack_ex(stored, &error, 0, "{s?s, s?s, s?s, s?F, s?b}", "schema", &schema, "name", &name, "sha256",
                       &hash, "near_tie", &rule->near_tie, "intervals", &intervals))
        return fail(context,
                    "a rule is an object with a string `name`, a number `near_tie` and a boolean `intervals`: %s",
                    error.text);
    if (strcmp(schema, RULE_SCHEMA) != 0)
        return fail(context, "its schema is '%s', and this snug reads " RULE_SCHEMA, schema);
    if (!(rule->near_tie >= 0 && rule->near_tie < 1))
        return fail(context, "`near_tie` is a margin of probability, from 0 to below 1");
    if (domains && (!json_is_object(domains) || json_object_get(domains, "")))
        return fail(context, "`domains` must be an object such as {\"code\": {\"top1\": 0.9}}");
    if (!check_keys(context, stored) || !add_bounds(memory, rule, NULL, json_object_get(stored, "bounds")))
        return false;
    json_object_foreach(domains, domain, bounds) {
        if (!add_bounds(memory, rule, domain, bounds))
            return false;
    }
    if (!rule->count)
        return fail(context, "it has no bounds; write one as in {\"bounds\": {\"kld.mean\": 0.02}}");
    rule->point_values = !intervals;
    if (!(rule->name = pool_string(memory, name, strlen(name))) || !seal(context, rule))
        return false;
    return !hash || strcmp(hash, rule->hash.hex) == 0 || fail(context, "it has changed since its `sha256` was written");
}

bool rule_load(pool *memory, const char *source, gate_rule *rule) {
    snug_context *context = memory->context;
    *rule = (gate_rule){0};
    if (!source)
        return fail(context, "a rule is needed: --rule kev, or a file such as {\"bounds\": {\"kld.mean\": 0.02}}");
    rule->name = file_base_name(source);
    rule->path = strcmp(source, "kev") == 0 ? NULL : source;
    const char *written = rule->path ? file_read_text(memory, source, MAX_RULE_BYTES, NULL) : KEV;
    if (!written)
        return false;
    json_error_t error;
    json_t *stored = limited_json_load_string(written, JSON_REJECT_DUPLICATES, &error);
    bool ok = stored ? parse(memory, stored, rule) : fail(context, "line %d is not JSON: %s", error.line, error.text);
    json_decref(stored);
    return ok || fail_within(context, "rule %s", source);
}

gate_rule rule_without_bounds(void) {
    return (gate_rule){.name = "none", .near_tie = DEFAULT_NEAR_TIE};
}

bool rule_from_kld(pool *memory, double most, gate_rule *rule) {
    *rule = (gate_rule){.name = "max-kld"};
    json_t *stored = json_pack("{s:{s:o}}", "bounds", "kld.mean", result_real(most));
    bool ok = parse(memory, stored, rule);
    json_decref(stored);
    return ok;
}

static json_t *rule_to_json(const gate_rule *rule) {
    json_t *stored = json_pack("{s:s, s:o, s:s, s:f, s:b, s:{}, s:{}}", "schema", RULE_SCHEMA, "name",
                               result_text(rule->name), "sha256", rule->hash.hex, "near_tie", rule->near_tie,
                               "intervals", !rule->point_values, "bounds", "domains");
    json_t *domains = json_object_get(stored, "domains");
    bool ok = stored;
    for (const rule_bound *bound = rule->bounds; ok && bound < rule->bounds + rule->count; bound++) {
        if (bound->domain && !json_object_get(domains, bound->domain))
            json_object_set_new(domains, bound->domain, json_object());
        json_t *bounds = bound->domain ? json_object_get(domains, bound->domain) : json_object_get(stored, "bounds");
        ok = json_object_set_new(bounds, bound->statistic->key, json_real(bound->limit)) == 0;
    }
    return result_finish(stored, ok);
}

bool rule_record(snug_context *context, const gate_rule *rule, const char *key, json_t *result) {
    context_note(context, "%s %s has the hash %s", key, rule->name, rule->hash.hex);
    return result_set(context, result, key, rule_to_json(rule)) &&
           (!rule->path || result_add_input(context, result, key, rule->path, NULL, 0));
}

static bool has_domain(const panel *rows, const char *domain) {
    for (size_t i = 0; i < rows->count; i++)
        if (strcmp(rows->labels[i].domain, domain) == 0)
            return true;
    return strcmp(domain, "*") == 0;
}

bool rule_check_rows(snug_context *context, const gate_rule *rule, const panel *rows, bool decisions) {
    for (const rule_bound *bound = rule->bounds; bound < rule->bounds + rule->count; bound++) {
        if (decisions && !(bound->statistic->traits & OF_DECISIONS))
            return fail(context,
                        "rule %s bounds %s, which decision rows lack; they have accuracy, flips, top1, kld.*, "
                        "dp.abs_max and dp.row_mean",
                        rule->name, bound->statistic->key);
        if (!decisions && bound->statistic->mark)
            return fail(context, "rule %s bounds %s, which needs rows with an answer: give them with --decisions",
                        rule->name, bound->statistic->key);
        if (bound->domain && !has_domain(rows, bound->domain))
            return fail(context, "rule %s bounds the domain '%s', which no row belongs to (the first is in '%s')",
                        rule->name, bound->domain, rows->count ? rows->labels[0].domain : "");
    }
    return true;
}

bool rule_has_bound_on(const gate_rule *rule, const statistic *item) {
    for (size_t i = 0; i < rule->count; i++)
        if (rule->bounds[i].statistic == item)
            return true;
    return false;
}

bool rule_bound_covers(const rule_bound *bound, const char *domain) {
    return !bound->domain || strcmp(bound->domain, "*") == 0 || strcmp(bound->domain, domain) == 0;
}

bool rule_covers_domain(const gate_rule *rule, const char *domain) {
    for (const rule_bound *bound = rule->bounds; bound < rule->bounds + rule->count; bound++)
        if (rule_bound_covers(bound, domain))
            return true;
    return false;
}
