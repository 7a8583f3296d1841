/* Findings that come from trying each rule on tensors. */
#include "recipe/findings.h"

#include "format/model_layout.h"
#include "format/tensor_use.h"
#include "recipe/stand_ins.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

/* One rule, with the tensors that it takes. */
typedef struct {
    finding_list *findings;
    const recipe *rules;
    const recipe_rule *rule;
    const applied_recipe *applied;
    const model_file *model;
    const model_tensor **taken;
    size_t taken_count;
} review;

/* Tensors with one fault, for a message that names the first. */
typedef struct {
    const model_tensor *first;
    size_t count;
    char names[GGML_MAX_NAME + 40];
} culprits;

static culprits find_culprits(const review *of, bool (*at_fault)(const review *, const model_tensor *)) {
    culprits found = {0};
    for (size_t i = 0; i < of->taken_count; i++)
        if (at_fault(of, of->taken[i]) && !found.count++)
            found.first = of->taken[i];
    if (found.count > 1 && of->model)
        snprintf(found.names, sizeof found.names, "%s and %zu more", found.first->name, found.count - 1);
    else if (found.count)
        snprintf(found.names, sizeof found.names, "%s", found.first->name);
    return found;
}

static bool report_unmatched(const review *of) {
    char tail[GGML_MAX_NAME];
    recipe_literal_tail(of->rule->pattern, tail);
    tensor_role wanted = model_tensor_role(tail);
    pool memory = {.context = of->findings->context};
    tensor_role *roles = POOL_ARRAY(&memory, tensor_role, of->applied->count);
    const char **kinds = POOL_ARRAY(&memory, const char *, of->applied->count);
    bool ok = !memory.failed;
    for (size_t i = 0; ok && i < of->applied->count; i++) {
        roles[i] = model_tensor_role(of->applied->source[i].name);
        kinds[i] = roles[i].kind;
    }
    const char *nearest =
        ok && *wanted.kind ? snug_nearest_word(wanted.kind, (snug_strings){kinds, of->applied->count}) : NULL;
    if (nearest && strcmp(nearest, wanted.kind) != 0)
        ok = finding_add(of->findings, of->rule, FINDING_WARNING, "unmatched",
                         "matches no tensor of this model; the nearest kind is %s", nearest);
    else if (ok)
        ok = finding_add(of->findings, of->rule, FINDING_WARNING, "unmatched", "matches no tensor of this model");
    pool_free(&memory);
    return ok;
}

static bool explain_idle_rule(const review *of) {
    for (const recipe_rule *earlier = of->rules->rules; earlier < of->rule; earlier++) {
        if (of->rule->origin != RULE_REGEX || strcasecmp(earlier->pattern, of->rule->pattern) != 0)
            continue;
        if (earlier->type.id == of->rule->type.id)
            return finding_add(of->findings, of->rule, FINDING_WARNING, "duplicate", "repeats line %d", earlier->line);
        return finding_add(of->findings, of->rule, FINDING_WARNING, "duplicate",
                           "repeats the regex of line %d, whose %s wins over this %s", earlier->line,
                           earlier->type.name, of->rule->type.name);
    }
    for (size_t i = 0; i < of->applied->count; i++) {
        const char *name = of->applied->source[i].name;
        bool matches = false;
        if (!recipe_rule_matches(of->rules, of->rule, name, &matches))
            return false;
        if (matches)
            return finding_add(of->findings, of->rule, FINDING_WARNING, "shadowed",
                               "never applies%s: other rules take all that it matches, as line %d takes %s",
                               of->model ? "" : " to the usual tensors", of->applied->taken_by[i]->line, name);
    }
    return !of->model || report_unmatched(of);
}

static bool is_attention_output(const review *of, const model_tensor *tensor) {
    (void)of;
    return strcmp(model_tensor_role(tensor->name).kind, "attn_output") == 0;
}

static bool check_output_anchor(const review *of) {
    culprits found = find_culprits(of, is_attention_output);
    bool takes_head = false, takes_others = false;
    if (!found.count)
        return true;
    if (!recipe_rule_matches(of->rules, of->rule, "output.weight", &takes_head) ||
        !recipe_rule_matches(of->rules, of->rule, "blk.0.attn_q.weight", &takes_others))
        return false;
    return !takes_head || takes_others || strstr(of->rule->pattern, "attn") ||
           finding_add(of->findings, of->rule, FINDING_WARNING, "slip",
                       "also takes %s; for the head alone write ^output\\.weight$", found.names);
}

/* `blk\.1` and `blk\.(1|2).*` also take layers 10 to 19. */
static bool check_open_number(const review *of, const char *selector, size_t length) {
    const char *after = selector + length;
    bool open = !*after || strcmp(after, ".") == 0 || strncmp(after, "..", 2) == 0 || strncmp(after, ".*", 2) == 0 ||
                strncmp(after, ".+", 2) == 0;
    if (!open || strcspn(selector, "+*") < length)
        return true;
    for (size_t i = 0; i < of->taken_count; i++) {
        int layer = model_tensor_role(of->taken[i]->name).layer;
        if (layer < 10)
            continue;
        char shorter[2 * GGML_MAX_NAME];
        snprintf(shorter, sizeof shorter, "blk.%d%s", layer / 10, strchr(of->taken[i]->name + 4, '.'));
        bool matches = false;
        if (!recipe_rule_matches(of->rules, of->rule, shorter, &matches))
            return false;
        if (matches)
            return finding_add(of->findings, of->rule, FINDING_WARNING, "slip",
                               "takes layer %d along with layer %d; end the number with \\.", layer, layer / 10);
    }
    return true;
}

static bool matches_in_layer(const review *of, long layer, bool *matches) {
    *matches = false;
    for (size_t i = 0; i < of->applied->count && !*matches; i++) {
        const char *name = of->applied->source[i].name;
        if (model_tensor_role(name).layer == layer && !recipe_rule_matches(of->rules, of->rule, name, matches))
            return false;
    }
    return true;
}

/* Whole numbers among the alternatives of a selector such as (3|1[0-9]|61). */
static bool check_named_layers(const review *of, const char *selector, size_t length) {
    if (*selector != '(' || selector[length - 1] != ')' || memchr(selector + 1, '(', length - 1))
        return true;
    for (const char *at = selector; at < selector + length; at++) {
        if ((*at != '(' && *at != '|') || !isdigit((unsigned char)at[1]))
            continue;
        char *end = NULL;
        long layer = strtol(at + 1, &end, 10);
        bool matches = true;
        if ((*end == '|' || *end == ')') && !matches_in_layer(of, layer, &matches))
            return false;
        if (!matches)
            return finding_add(of->findings, of->rule, FINDING_WARNING, "unmatched",
                               "names layer %ld, where this model has no such tensor", layer);
    }
    return true;
}

static bool check_layers(const review *of) {
    size_t length = 0;
    const char *selector = recipe_layer_selector(of->rule->pattern, &length);
    return !selector ||
           (check_open_number(of, selector, length) && (!of->model || check_named_layers(of, selector, length)));
}

static bool is_written(const review *of, const model_tensor *tensor) {
    return !quantizer_skips(of->rules->dialect, tensor);
}

static bool is_kept_against_rule(const review *of, const model_tensor *tensor) {
    return !is_written(of, tensor) && tensor->type.id != of->rule->type.id;
}

static bool is_harmed(const review *of, const model_tensor *tensor) {
    return is_written(of, tensor) && tensor_protection(tensor) && of->rule->type.block > 1;
}

/* A broad rule is expected to sweep up norms; one that takes nothing else was aimed at them. */
static bool check_protected(const review *of) {
    const tensor_type *type = &of->rule->type;
    culprits harmed = find_culprits(of, is_harmed), kept = find_culprits(of, is_kept_against_rule);
    if (harmed.count &&
        !finding_add(of->findings, of->rule, FINDING_WARNING, "protected",
                     "quantizes %s, though %s must not be quantized", harmed.names, tensor_protection(harmed.first)))
        return false;
    if (!kept.count || (!of->model && type->block == 1))
        return true;
    bool aimed = kept.count == of->taken_count;
    const char *what = tensor_protection(kept.first);
    if (type->block > 1 && what)
        return finding_add(of->findings, of->rule, aimed ? FINDING_ERROR : FINDING_NOTE, "protected",
                           "matches %s, but %s must not be quantized, and stays as it is", kept.names, what);
    return finding_add(of->findings, of->rule, aimed ? FINDING_WARNING : FINDING_NOTE, "protected",
                       "llama-quantize leaves %s as in the source, not as %s", kept.names, type->name);
}

static bool misfits(const review *of, const model_tensor *tensor) {
    return is_written(of, tensor) && !tensor_type_fits(&of->rule->type, tensor->shape);
}

/* As "writes Q5_0", or "stops". */
typedef struct {
    char text[32];
} outcome;

static outcome outcome_for(const review *of, const model_tensor *tensor) {
    outcome said = {"stops"};
    int id = recipe_written_type(of->rules->dialect, of->rule, tensor);
    if (id >= 0)
        snprintf(said.text, sizeof said.text, "writes %s", tensor_type_of(id).name);
    return said;
}

static bool check_shape(const review *of) {
    const tensor_type *type = &of->rule->type;
    culprits found = find_culprits(of, misfits);
    if (!found.count)
        return true;
    if (found.first->shape[0] % type->block == 0)
        return finding_add(of->findings, of->rule, FINDING_ERROR, "row-length",
                           "%s stores rows in groups of %d, but there are %" PRId64 " in %s; llama-quantize %s",
                           type->name, type->row_group, found.first->shape[1], found.names,
                           outcome_for(of, found.first).text);
    return finding_add(of->findings, of->rule, FINDING_ERROR, "row-length",
                       "%s needs rows divisible by %d, but they are %" PRId64 " long in %s; llama-quantize %s",
                       type->name, type->block, found.first->shape[0], found.names, outcome_for(of, found.first).text);
}

static bool is_written_embedding(const review *of, const model_tensor *tensor) {
    return tensor_is_lookup(tensor) && tensor->shape[0] % of->rule->type.block == 0;
}

static bool check_type(const review *of) {
    const tensor_type *type = &of->rule->type;
    culprits written = find_culprits(of, is_written);
    /* A stand-in cannot tell a table of integers by its name. */
    if (of->model && written.count && !tensor_type_holds_weights(type->id))
        return finding_add(of->findings, of->rule, FINDING_ERROR, "type", "%s is no type for weights such as %s",
                           type->name, written.names);
    culprits embeddings = find_culprits(of, is_written_embedding);
    if (!embeddings.count)
        return true;
    if (type->row_group > 1)
        return finding_add(of->findings, of->rule, FINDING_ERROR, "type",
                           "an embedding cannot have the interleaved rows of %s; llama-quantize %s", type->name,
                           outcome_for(of, embeddings.first).text);
    return !type->standard || !ggml_quantize_requires_imatrix(type->id) ||
           finding_add(of->findings, of->rule, FINDING_WARNING, "type",
                       "llama-quantize aborts on an embedding in %s, for which llama-imatrix records nothing",
                       type->name);
}

static bool differs_from_its_gate(const review *of, const model_tensor *tensor) {
    const model_tensor *gate = model_gate_of(of->model, tensor), *source = of->applied->source;
    return gate && of->applied->written[gate - source].type.id != of->applied->written[tensor - source].type.id;
}

static bool check_fusion(const review *of) {
    culprits found = of->model ? find_culprits(of, differs_from_its_gate) : (culprits){0};
    return !found.count ||
           finding_add(of->findings, of->rule, FINDING_NOTE, "fusion",
                       "the gate has another type than %s, so CUDA cannot fuse the two products", found.names);
}

bool recipe_find_all(finding_list *findings, const recipe *rules, const applied_recipe *applied,
                     const model_file *model) {
    static bool (*const checks[])(const review *) = {check_output_anchor, check_layers, check_protected,
                                                     check_shape,         check_type,   check_fusion};
    pool memory = {.context = findings->context};
    review of = {findings, rules, NULL, applied, model, POOL_ARRAY(&memory, const model_tensor *, applied->count), 0};
    bool ok = of.taken;
    for (of.rule = rules->rules; ok && of.rule < rules->rules + rules->count; of.rule++) {
        of.taken_count = 0;
        for (size_t i = 0; i < applied->count; i++)
            if (applied->taken_by[i] == of.rule)
                of.taken[of.taken_count++] = &applied->source[i];
        ok = context_running(findings->context) && recipe_find_slips(findings, rules->dialect, of.rule) &&
             (of.taken_count || explain_idle_rule(&of));
        for (size_t i = 0; ok && of.taken_count && i < COUNT_OF(checks); i++)
            ok = checks[i](&of);
    }
    pool_free(&memory);
    return ok;
}
