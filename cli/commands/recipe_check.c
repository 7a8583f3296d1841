#include "command.h"

static const flag FLAGS[] = {
    {"RECIPE", NULL, FLAG_STRING, offsetof(snug_recipe_check_options, recipe),
     "a file of regex=type rules, a script with custom=\"...\", or the rules themselves"},
    {"[MODEL]", NULL, FLAG_STRING, offsetof(snug_recipe_check_options, model),
     "the model to apply it to; its header is enough"},
    {"--base", "TYPE", FLAG_STRING, offsetof(snug_recipe_check_options, base),
     "the type of tensors that no rule takes (Q8_0)"},
    {"--format", "tensor-type|custom-q", FLAG_STRING, offsetof(snug_recipe_check_options, format),
     "for llama.cpp or ik_llama.cpp; default: told from the recipe"},
    {"--strict", NULL, FLAG_SWITCH, offsetof(snug_recipe_check_options, strict), "exit with 1 on warnings too"},
    {0},
};

COMMAND(recipe_check_command, snug_recipe_check, snug_recipe_check_options, .name = "recipe check",
        .summary = "show what a recipe does, its exact size, and its mistakes",
        .example = "snug recipe check recipe.txt model.gguf");
