/* Reading recipes as people keep them: in a file of rules, in a shell script, or on a command line. */
#include "format/recipe.h"

#include "base/result.h"

#include <string.h>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

/* An honest rule takes a few hundred steps on a name. */
enum { MATCH_STEP_LIMIT = 50000 };

static const char BLANKS[] = " \t\f\v";
static const char WORD[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_";

bool recipe_rule_matches(const recipe *rules, const recipe_rule *rule, const char *name, bool *matches) {
    int status = pcre2_match(rule->code, (PCRE2_SPTR)name, PCRE2_ZERO_TERMINATED, 0, 0, rules->match, rules->limits);
    *matches = status >= 0;
    return *matches || status == PCRE2_ERROR_NOMATCH ||
           fail(rules->memory.context,
                "%s, line %d: the regex '%.200s' backtracks without end on %s; take out its nested or repeated * and +",
                rules->label, rule->line, rule->pattern, name);
}

/* Of a flag that is repeated, the last counts. */
static const recipe_rule *find_flag(const recipe *rules, rule_origin origin) {
    for (size_t i = rules->count; i-- > 0;)
        if (rules->rules[i].origin == origin)
            return &rules->rules[i];
    return NULL;
}

bool recipe_match_in_model(const recipe *rules, bool is_tied, const char *name, const recipe_rule **rule) {
    bool is_embedding = strcmp(name, "token_embd.weight") == 0 ||
                        (rules->dialect == QUANTIZER_LLAMA && strcmp(name, "per_layer_token_embd.weight") == 0);
    *rule = is_embedding                         ? find_flag(rules, RULE_EMBEDDING_FLAG)
            : strcmp(name, "output.weight") == 0 ? find_flag(rules, RULE_HEAD_FLAG)
                                                 : NULL;
    for (size_t i = 0; i < rules->count && !*rule; i++) {
        bool matches = false;
        if (rules->rules[i].origin == RULE_REGEX && !recipe_rule_matches(rules, &rules->rules[i], name, &matches))
            return false;
        *rule = matches ? &rules->rules[i] : NULL;
    }
    if (!*rule && is_embedding && is_tied)
        *rule = find_flag(rules, RULE_HEAD_FLAG);
    return context_running(rules->memory.context);
}

/* Without PCRE2's short cuts, which would hide a regex that hangs the plain backtracking of llama-quantize. */
static bool compile(snug_context *context, recipe_rule *rule) {
    uint32_t options =
        PCRE2_CASELESS | PCRE2_DOLLAR_ENDONLY | PCRE2_NO_START_OPTIMIZE | PCRE2_NO_AUTO_POSSESS | PCRE2_NEVER_UTF;
    int error = 0;
    PCRE2_SIZE offset = 0;
    rule->code = pcre2_compile((PCRE2_SPTR)rule->pattern, PCRE2_ZERO_TERMINATED, options, &error, &offset, NULL);
    if (rule->code)
        return true;
    PCRE2_UCHAR cause[160];
    pcre2_get_error_message(error, cause, sizeof cause);
    return fail(context, "the regex '%.200s' is broken at character %zu: %s%s", rule->pattern, (size_t)MAX(offset, 1),
                cause, rule->pattern[0] == '*' ? "; a regex spells the wildcard .*" : "");
}

static bool add_rule(recipe *rules, const char *pattern, const char *type_name, int line, rule_origin origin) {
    snug_context *context = rules->memory.context;
    if (rules->count == RECIPE_MAX_RULES)
        return fail(context, "a recipe may have at most %d rules", RECIPE_MAX_RULES);
    recipe_rule rule = {.pattern = pattern, .line = line, .origin = origin};
    recipe_rule *grown = pool_grow(&rules->memory, rules->rules, rules->count, sizeof *grown);
    if (!grown || !tensor_type_parse(context, type_name, &rule.type) || !compile(context, &rule))
        return false;
    grown[rules->count++] = rule;
    rules->rules = grown;
    if (!rule.type.standard)
        rules->dialect = QUANTIZER_IK;
    return true;
}

static bool take_word(const char **at, const char *word) {
    size_t length = strlen(word);
    if (strncmp(*at, word, length) != 0 || ((*at)[length] && (*at)[length] != '=' && !strchr(BLANKS, (*at)[length])))
        return false;
    *at += length + ((*at)[length] == '=');
    return true;
}

/* Passes what may stand between rules: blanks, commas, and the flags, quotes and continuations of a command line. */
static const char *skip_separators(recipe *rules, const char *at, char *quote) {
    while (*at) {
        if (*at == '"' || *at == '\'') {
            *quote = *quote == *at ? '\0' : *at;
            at++;
        } else if (take_word(&at, "--custom-q")) {
            rules->dialect = QUANTIZER_IK;
        } else if (*at == ',') {
            rules->dialect = QUANTIZER_IK;
            at++;
        } else if (strchr(BLANKS, *at)) {
            at++;
        } else if (!take_word(&at, "--tensor-type") && !take_word(&at, "\\")) {
            break;
        }
    }
    return at;
}

/* Up to the '=' or a blank, or a comma that is not part of the regex. */
static size_t pattern_length(const char *at) {
    size_t length = 0;
    for (int depth = 0; at[length] && at[length] != '=' && !strchr(BLANKS, at[length]); length++) {
        if (at[length] == ',' && depth <= 0)
            break;
        depth += (strchr("([{", at[length]) != NULL) - (strchr(")]}", at[length]) != NULL);
    }
    return length;
}

/* Within double quotes a shell drops the backslash before another or before a dollar. */
static void unescape(char *pattern) {
    char *to = pattern;
    for (const char *from = pattern; *from; from++) {
        from += from[0] == '\\' && (from[1] == '\\' || from[1] == '$');
        *to++ = *from;
    }
    *to = '\0';
}

static bool read_rule(recipe *rules, const char **cursor, int line, char *quote) {
    snug_context *context = rules->memory.context;
    const char *at = *cursor;
    size_t length = pattern_length(at);
    const char *equals = at + length + strspn(at + length, BLANKS);
    if (*equals != '=' || !length)
        return fail(context, "'%.60s' is no rule; a rule reads regex=type, with no space in the regex", at);
    if (length > RECIPE_MAX_PATTERN)
        return fail(context, "a regex may have at most %d characters", RECIPE_MAX_PATTERN);
    const char *type = equals + 1 + strspn(equals + 1, BLANKS);
    size_t type_length = strcspn(type, " \t\f\v,\"'#\\");
    if (!type_length)
        return fail(context, "the rule '%.*s=' has no type", (int)MIN(length, 200), at);
    bool closes_quote = length > 1 && at[length - 1] == *quote;
    char *pattern = pool_string(&rules->memory, at, length - closes_quote),
         *name = pool_string(&rules->memory, type, MIN(type_length, 60));
    if (!pattern || !name)
        return false;
    for (const char *c = pattern; *c; c++)
        if (*c < '!' || *c > '~')
            return fail(context,
                        "the regex '%.200s' has a character outside ASCII, as editors and web pages put in; retype it",
                        pattern);
    if (*quote == '"')
        unescape(pattern);
    if (closes_quote)
        *quote = '\0';
    *cursor = type + type_length;
    return add_rule(rules, pattern, name, line, RULE_REGEX);
}

static bool read_flag_or_rule(recipe *rules, const char **cursor, int line, char *quote) {
    static const struct {
        const char *flag, *pattern;
        rule_origin origin;
    } flags[] = {{"--token-embedding-type", "^token_embd\\.weight$", RULE_EMBEDDING_FLAG},
                 {"--output-tensor-type", "^output\\.weight$", RULE_HEAD_FLAG}};
    for (size_t i = 0; i < COUNT_OF(flags); i++) {
        if (!take_word(cursor, flags[i].flag))
            continue;
        const char *type = skip_separators(rules, *cursor, quote);
        size_t length = strspn(type, WORD);
        if (!length)
            return fail(rules->memory.context, "%s needs a type after it, on the same line", flags[i].flag);
        const char *name = pool_string(&rules->memory, type, MIN(length, 60));
        *cursor = type + length;
        return name && add_rule(rules, flags[i].pattern, name, line, flags[i].origin);
    }
    return read_rule(rules, cursor, line, quote);
}

/* What follows NAME=" at the start of a line, or NULL. */
static const char *after_assignment(const char *line) {
    line += strspn(line, BLANKS);
    size_t name = strspn(line, WORD);
    if (!name || strncasecmp(line, "custom", 6) != 0)
        return NULL;
    line += name + strspn(line + name, BLANKS);
    if (*line != '=')
        return NULL;
    line += 1 + strspn(line + 1, BLANKS);
    return *line == '"' || *line == '\'' ? line : NULL;
}

static bool has_assignment(const char *content) {
    for (const char *line = content; line; line = strpbrk(line, "\r\n") ? strpbrk(line, "\r\n") + 1 : NULL)
        if (after_assignment(line))
            return true;
    return false;
}

/* In a script only the quoted value of `custom` holds rules, and reading stops at its closing quote. */
static bool read_line(recipe *rules, const char *at, int line, bool in_script, char *quote) {
    while (*(at = skip_separators(rules, at, quote)) && *at != '#' && (!in_script || *quote))
        if (!read_flag_or_rule(rules, &at, line, quote))
            return fail_within(rules->memory.context, "%s, line %d", rules->label, line);
    return true;
}

static int line_of(const char *content, const char *place) {
    int line = 1;
    for (; content < place; content++)
        line += *content == '\n';
    return line;
}

/* In llama-quantize's command, which may go on over lines, the type follows the files. Presets are not followed. */
static void find_base(recipe *rules) {
    const char *at = strstr(rules->text, "llama-quantize");
    bool follows_file = false;
    for (size_t length = 0; at && *(at += length) && !rules->base.line;) {
        at += strspn(at, " \t\r\n\\\"'");
        length = strcspn(at, " \t\r\n\\\"'");
        char word[sizeof rules->base.type.name] = "";
        memcpy(word, at, length < sizeof word ? length : 0);
        for (int id = 0; follows_file && id < TENSOR_TYPE_ID_LIMIT && !rules->base.line; id++)
            if (tensor_type_find(id, &rules->base.type) && strcasecmp(rules->base.type.name, word) == 0)
                rules->base.line = line_of(rules->text, at);
        follows_file =
            length > strlen(".gguf") && strncmp(at + length - strlen(".gguf"), ".gguf", strlen(".gguf")) == 0;
    }
}

static bool read_rules(recipe *rules, char *content) {
    bool in_script = has_assignment(content);
    int line = 1, opened = 0;
    char quote = '\0';
    if (in_script) {
        rules->dialect = QUANTIZER_IK;
        find_base(rules);
    }
    for (const char *at; (at = strsep(&content, "\r\n")); line++) {
        if (in_script && !quote) {
            if (!(at = after_assignment(at)))
                continue;
            if (opened)
                return fail(rules->memory.context,
                            "%s, line %d: a second recipe follows that of line %d; keep one in a file", rules->label,
                            line, opened);
            opened = line;
        }
        if (!read_line(rules, at, line, in_script, &quote))
            return false;
    }
    if (in_script && quote)
        return fail(rules->memory.context, "%s, line %d: the quote is never closed, so the recipe may be cut short",
                    rules->label, opened);
    return rules->count || fail(rules->memory.context, "%s holds no rule; a rule reads regex=type", rules->label);
}

/* So that a runaway regex is refused at once, with or without a model. */
static bool try_rules(const recipe *rules) {
    static const char *const names[] = {"blk.10.ffn_down_exps.weight", "blk.10.attn_compressor_gate.weight"};
    bool ok = true, matches = false;
    for (size_t i = 0; ok && i < rules->count * COUNT_OF(names); i++)
        ok = recipe_rule_matches(rules, &rules->rules[i / COUNT_OF(names)], names[i % COUNT_OF(names)], &matches);
    return ok;
}

bool recipe_load(snug_context *context, const char *source, recipe *out) {
    bool is_file = file_exists(source) || !strchr(source, '=');
    *out = (recipe){.memory = {.context = context},
                    .path = is_file ? source : NULL,
                    .label = is_file ? source : "the recipe",
                    .dialect = QUANTIZER_LLAMA,
                    .match = pcre2_match_data_create(1, NULL),
                    .limits = pcre2_match_context_create(NULL)};
    if (!out->match || !out->limits)
        return fail_out_of_memory(context);
    pcre2_set_match_limit(out->limits, MATCH_STEP_LIMIT);
    if (model_has_magic(source))
        return fail(context, "%s is a GGUF, not a recipe; `snug recipe show` recovers its recipe", source);
    char *content = is_file ? file_read_text(&out->memory, source, RECIPE_MAX_BYTES, NULL)
                            : pool_string(&out->memory, source, strlen(source));
    if (!content || !(out->text = pool_string(&out->memory, content, strlen(content))))
        return false;
    return read_rules(out, content) && try_rules(out);
}

bool recipe_add_input(const recipe *rules, const char *role, snug_result *result) {
    snug_context *context = rules->memory.context;
    return rules->path ? result_add_input(context, result, role, rules->path, NULL, 0)
                       : result_set(context, json_object_get(result, "settings"), role, result_text(rules->text));
}

void recipe_free(recipe *rules) {
    for (size_t i = 0; i < rules->count; i++)
        pcre2_code_free(rules->rules[i].code);
    pcre2_match_data_free(rules->match);
    pcre2_match_context_free(rules->limits);
    pool_free(&rules->memory);
    *rules = (recipe){0};
}
