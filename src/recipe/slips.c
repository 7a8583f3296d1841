/* Regexes that compile, and do not mean what they seem to. */
#include "recipe/findings.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

static const char DIGITS[] = "0123456789";

/* `at` is on a '['; the result is on its ']', or on the last character. */
static const char *class_end(const char *at) {
    at += 1 + (at[1] == '^');
    for (; at[0] && at[1] && *at != ']'; at++) {
        if (at[0] == '[' && at[1] == ':' && strstr(at, ":]"))
            at = strstr(at, ":]") + 1;
        else if (*at == '\\' && at[2])
            at++;
        if (!at[1])
            break;
    }
    return *at ? at : at - 1;
}

/* Past one character, escape or class. */
static const char *next_item(const char *at) {
    return *at == '[' ? class_end(at) + 1 : at + 1 + (at[0] == '\\' && at[1]);
}

const char *recipe_layer_selector(const char *pattern, size_t *length) {
    const char *start = strstr(pattern, "blk");
    if (!start || !start[3])
        return NULL;
    const char *at = start = next_item(start + 3);
    for (int depth = 0; *at; at = next_item(at)) {
        bool in_number = strchr("0123456789[(+*?", *at) || strncmp(at, "\\d", 2) == 0;
        if (depth == 0 && (!in_number || strncmp(at, "[.]", 3) == 0))
            break;
        depth += (*at == '(') - (*at == ')');
    }
    *length = at - start;
    return *length ? start : NULL;
}

static bool check_class(finding_list *findings, const recipe_rule *rule, const char *open) {
    int length = (int)(class_end(open) - open + 1);
    size_t low = strspn(open + 1, DIGITS), high = open[1 + low] == '-' ? strspn(open + 2 + low, DIGITS) : 0;
    if (low && high == 2 && (size_t)length == low + high + 3 &&
        strtol(open + 1, NULL, 10) < strtol(open + 2 + low, NULL, 10))
        return finding_add(findings, rule, FINDING_WARNING, "slip",
                           "%.*s matches one digit, not a range of numbers; spell ranges as in ([5-9]|1[0-2])", length,
                           open);
    size_t odd = strcspn(open, "|(),");
    if (odd < (size_t)length)
        return finding_add(findings, rule, FINDING_WARNING, "slip",
                           "%.*s matches one character, so the '%c' in it is no operator; alternatives go as in (1|12)",
                           length, open, open[odd]);
    return true;
}

static bool report_stray(finding_list *findings, const recipe_rule *rule, const char *stray) {
    const char *number = stray;
    while (number > rule->pattern && isdigit((unsigned char)number[-1]))
        number--;
    int digits = (int)(stray - number);
    if (digits && strstr(rule->pattern, "blk"))
        return finding_add(
            findings, rule, FINDING_WARNING, "slip",
            "'%.*s%c' never matches layer %.*s: the '%c' is taken literally, and no tensor's name has one", digits,
            number, *stray, digits, number, *stray);
    return finding_add(findings, rule, FINDING_WARNING, "slip",
                       "the '%c' at character %d is taken literally, and no tensor's name has one", *stray,
                       (int)(stray - rule->pattern) + 1);
}

static bool check_structure(finding_list *findings, const recipe_rule *rule) {
    bool ok = true, in_braces = false, stray_reported = false, bar_reported = false;
    int depth = 0;
    for (const char *at = rule->pattern; ok && *at; at = next_item(at)) {
        depth += (*at == '(') - (*at == ')');
        in_braces = *at == '{' || (in_braces && *at != '}');
        if (*at == '[') {
            ok = check_class(findings, rule, at);
        } else if (!stray_reported && (*at == ']' || (*at == ',' && !in_braces))) {
            stray_reported = true;
            ok = report_stray(findings, rule, at);
        } else if (!bar_reported && *at == '|' && depth == 0 &&
                   (at == rule->pattern || !at[1] || strchr("0123456789[|", at[1]))) {
            bar_reported = true;
            ok = finding_add(findings, rule, FINDING_WARNING, "slip",
                             "the '|' at character %d splits the whole regex in two; put the alternatives in ( )",
                             (int)(at - rule->pattern) + 1);
        }
    }
    return ok;
}

/* Both tools use C++'s std::regex, which knows less than the library that snug uses. */
static bool check_portability(finding_list *findings, quantizer dialect, const recipe_rule *rule) {
    if (dialect == QUANTIZER_IK && strchr(rule->pattern, ','))
        return finding_add(findings, rule, FINDING_ERROR, "dialect",
                           "--custom-q splits rules at every comma, also within a regex");
    if (dialect == QUANTIZER_LLAMA && !rule->type.standard)
        return finding_add(findings, rule, FINDING_ERROR, "dialect", "only ik_llama.cpp has the type %s",
                           rule->type.name);
    for (const char *at = rule->pattern; *at; at = next_item(at)) {
        if (at[0] == '(' && (at[1] == '*' || (at[1] == '?' && at[2] != ':' && at[2] != '!')))
            return finding_add(findings, rule, FINDING_ERROR, "dialect", "llama-quantize cannot read '%.3s' in a regex",
                               at);
        if (dialect == QUANTIZER_LLAMA && at[0] == '\\' && isupper((unsigned char)at[1]))
            return finding_add(findings, rule, FINDING_ERROR, "dialect",
                               "llama-quantize lower-cases rules, and so reads \\%c as \\%c", at[1],
                               tolower((unsigned char)at[1]));
        if (dialect == QUANTIZER_IK && isupper((unsigned char)at[0]))
            return finding_add(findings, rule, FINDING_WARNING, "dialect",
                               "ik_llama.cpp minds the letter case of a regex, and names are in lower case");
        if (at[0] == '\\' && at[1] == 'x' && at[2] && at[3])
            at += 3;
    }
    return true;
}

bool recipe_find_slips(finding_list *findings, quantizer dialect, const recipe_rule *rule) {
    return check_structure(findings, rule) && check_portability(findings, dialect, rule);
}
