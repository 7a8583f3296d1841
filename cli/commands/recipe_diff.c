#include "command.h"

static const flag FLAGS[] = {
    {"FIRST", NULL, FLAG_STRING, offsetof(snug_recipe_diff_options, first), "a GGUF or a recipe"},
    {"SECOND", NULL, FLAG_STRING, offsetof(snug_recipe_diff_options, second), "a GGUF or a recipe"},
    {"-m --model", "MODEL", FLAG_STRING, offsetof(snug_recipe_diff_options, model),
     "the model that recipes apply to; default: the other side, if it is a GGUF"},
    {"--base", "TYPE", FLAG_STRING, offsetof(snug_recipe_diff_options, base),
     "the type of tensors that no rule takes (Q8_0)"},
    {0},
};

COMMAND(recipe_diff_command, snug_recipe_diff, snug_recipe_diff_options, .name = "recipe diff",
        .summary = "compare the types of two GGUFs or recipes", .example = "snug recipe diff theirs.gguf ours.gguf");
