/* The flags of the commands that judge by a rule. `type` is the options struct, with members `rule` and `decisions`. */
#pragma once

#include "command.h"

/* clang-format off */
#define RULE_FLAGS(type) \
    {"--rule", "R", FLAG_STRING, offsetof(type, rule), "a file of bounds, or the built-in kev (required)"}, \
    {"--decisions", "FILE", FLAG_STRING, offsetof(type, decisions.path), \
     "JSON Lines of prompts with options, in place of running text"}, \
    {"--pointer-head", "FILE", FLAG_STRING, offsetof(type, decisions.pointer_head), \
     "safetensors that score the rows with marks"}, \
    {"--temperature", "T", FLAG_REAL, offsetof(type, decisions.temperature), \
     "of the pointer head (default: its own, or 2.40605)"}, \
    {"--red", "[NAME=]FILE", FLAG_STRINGS, offsetof(type, decisions.red), \
     "perturbed decision rows, which must break the rule"}, \
    {"--calibration", "FILE", FLAG_STRINGS, offsetof(type, calibration), \
     "text that calibrated the candidate, if it does not say so itself"}
/* clang-format on */
