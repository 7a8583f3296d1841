#include "panel/built_in.h"

#include "panel/panel.h"

#include <string.h>

built_in_domain built_in_domain_of(const char *name) {
    static const built_in_domain DOMAINS[] = {{"prose", 42}, {"code", 15},     {"chat", 12}, {"languages", 11},
                                              {"maths", 8},  {"reasoning", 6}, {"tools", 6}};
    for (size_t i = 0; i < COUNT_OF(DOMAINS); i++)
        if (strncmp(name, DOMAINS[i].name, strlen(DOMAINS[i].name)) == 0)
            return DOMAINS[i];
    return DOMAINS[0]; /* the sampled text is prose too */
}

bool built_in_is_all_of(snug_strings sources) {
    return !sources.count || (sources.count == 1 && panel_source_is_built_in(sources.items[0]));
}
