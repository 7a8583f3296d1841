#include "command.h"

static const flag FLAGS[] = {
    {"MODEL", NULL, FLAG_STRING, offsetof(snug_recipe_show_options, model),
     "a GGUF of llama.cpp or ik_llama.cpp; its header is enough"},
    {"--format", "tensor-type|custom-q", FLAG_STRING, offsetof(snug_recipe_show_options, format),
     "for llama.cpp or ik_llama.cpp; default: whichever has the file's types"},
    {"-o --output", "FILE", FLAG_STRING, offsetof(snug_recipe_show_options, output),
     "write the rules here instead of printing them"},
    {0},
};

COMMAND(recipe_show_command, snug_recipe_show, snug_recipe_show_options, .name = "recipe show",
        .summary = "recover the recipe of anyone's GGUF",
        .example = "snug recipe show model-Q4_K_M.gguf -o recipe.txt");
