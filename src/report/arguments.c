/* The command line behind a result: recorded in it, and spelled for a stranger to run. */
#include "report/arguments.h"

#include <string.h>

static const struct {
    const char *schema, *command;
} COMMANDS[] = {{"snug.fit/", "fit"},   {"snug.sensitivity/", "inspect"}, {"snug.compare/", "compare"},
                {"snug.gate/", "gate"}, {"snug.bisect/", "bisect"},       {"snug.ledger/", "ledger"},
                {"snug.bench", "bench"}};

static const char *command_of(const json_t *result) {
    const char *schema = snug_result_string(result, "schema");
    for (size_t i = 0; schema && i < COUNT_OF(COMMANDS); i++)
        if (strncmp(schema, COMMANDS[i].schema, strlen(COMMANDS[i].schema)) == 0)
            return COMMANDS[i].command;
    return NULL;
}

bool snug_result_add_arguments(snug_result *result, snug_strings words) {
    if (!command_of(result))
        return true;
    json_t *list = json_array();
    bool ok = json_object_set_new(result, "arguments", list) == 0;
    for (size_t i = 0; ok && i < words.count; i++)
        ok = json_array_append_new(list, result_text(words.items[i])) == 0;
    return ok;
}
