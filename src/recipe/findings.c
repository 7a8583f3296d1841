#include "recipe/findings.h"

#include <stdarg.h>
#include <stdio.h>

bool finding_add(finding_list *findings, const recipe_rule *rule, finding_severity severity, const char *kind,
                 const char *format, ...) {
    static const char *const severities[] = {"note", "warning", "error"};
    char message[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    findings->counts[severity]++;
    json_t *finding = json_pack("{s:i, s:s, s:s, s:s, s:o}", "line", rule->line, "severity", severities[severity],
                                "kind", kind, "rule", rule->pattern, "message", result_text(message));
    return result_append(findings->context, findings->list, finding);
}
