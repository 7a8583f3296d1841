/* Recipes: ordered `regex=type` rules, of which the first that matches anywhere in a tensor's name decides its type.
 * llama.cpp reads them as words from --tensor-type-file, and ik_llama.cpp joined by commas from --custom-q. */
#pragma once

#include "format/protected_tensor.h"

enum { RECIPE_MAX_BYTES = 1 << 20, RECIPE_MAX_RULES = 4096, RECIPE_MAX_PATTERN = 2048 };

/* --token-embedding-type and --output-tensor-type are read as rules that come before all others. */
typedef enum { RULE_REGEX, RULE_EMBEDDING_FLAG, RULE_HEAD_FLAG } rule_origin;

typedef struct {
    const char *pattern;
    tensor_type type;
    int line; /* from 1 */
    struct pcre2_real_code_8 *code;
    rule_origin origin;
} recipe_rule;

typedef struct {
    pool memory;
    const char *path;  /* NULL for rules given as a string */
    const char *label; /* for messages */
    const char *text;
    quantizer dialect; /* ik's, if it has ik's types or is written for --custom-q */
    recipe_rule *rules;
    recipe_rule base; /* for the other matrices, if a pasted script's llama-quantize names a type; else its line is 0 */
    size_t count;
    struct pcre2_real_match_data_8 *match;
    struct pcre2_real_match_context_8 *limits;
} recipe;

/* `source` is a file or, if none exists and it holds a '=', the rules themselves. Call recipe_free whatever the
 * outcome. One thread uses a recipe at a time. */
bool recipe_load(snug_context *context, const char *source, recipe *out);
void recipe_free(recipe *rules);
/* Adds a file to the result's inputs, or a string to its settings under `role`. */
bool recipe_add_input(const recipe *rules, const char *role, snug_result *result);

/* Both fail only where a regex backtracks without end. `*rule` is NULL if no rule takes the name. Broad rules such as
 * `.*=q4_k` also take norms: ask tensor_protection first. An embedding that is also the head falls to
 * --output-tensor-type if no rule takes it. */
bool recipe_match_in_model(const recipe *rules, bool is_tied, const char *name, const recipe_rule **rule);
bool recipe_rule_matches(const recipe *rules, const recipe_rule *rule, const char *name, bool *matches);

/* Few, anchored rules that give each tensor its `type`, for all that the tool would quantize. A line a rule for
 * llama.cpp, one line for ik_llama.cpp. */
char *recipe_write(pool *memory, const model_tensor *tensors, size_t count, quantizer dialect);
