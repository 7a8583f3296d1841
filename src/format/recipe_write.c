/* From tensors to rules. For each kind of tensor the commonest type gets one rule for all layers, after rules for the
 * exceptions; kinds with the same layers and type then share a rule. */
#include "format/recipe.h"

#include "base/text.h"

#include <stdlib.h>
#include <string.h>

static const char EVERY_LAYER[] = "[0-9]+";

typedef struct {
    const char *tail; /* the name after "blk.N.", or all of it */
    int layer, type;
} placed_tensor;

typedef enum { OUTSIDE_LAYERS, SOME_LAYERS, OTHER_LAYERS } rule_rank;

typedef struct {
    rule_rank rank;
    const char *layers, *tail;
    int type;
} draft_rule;

static placed_tensor place(const model_tensor *tensor) {
    int layer = model_tensor_role(tensor->name).layer;
    /* "blk.07." would not match a rule for layer 7. */
    if (layer < 0 || (tensor->name[4] == '0' && tensor->name[5] != '.'))
        return (placed_tensor){tensor->name, -1, tensor->type.id};
    return (placed_tensor){strchr(tensor->name + 4, '.') + 1, layer, tensor->type.id};
}

static int compare_kinds(const placed_tensor *a, const placed_tensor *b) {
    int order = (a->layer >= 0) - (b->layer >= 0);
    return order ? order : strcmp(a->tail, b->tail);
}

static int compare_placed(const void *left, const void *right) {
    const placed_tensor *a = left, *b = right;
    int order = compare_kinds(a, b);
    return order ? order : a->type != b->type ? a->type - b->type : a->layer - b->layer;
}

static int compare_shared_parts(const draft_rule *a, const draft_rule *b) {
    return a->rank != b->rank   ? (int)a->rank - (int)b->rank
           : a->type != b->type ? a->type - b->type
                                : strcmp(a->layers, b->layers);
}

static int compare_drafts(const void *left, const void *right) {
    const draft_rule *a = left, *b = right;
    int order = compare_shared_parts(a, b);
    return order ? order : strcmp(a->tail, b->tail);
}

/* Layers of one decade, as 7, 1[0-4] or 2[13-5]. Only the last run is a range, since people misread [0-25]. */
static void add_decade(text *out, const placed_tensor *tensors, size_t count) {
    size_t last_run = count - 1;
    while (last_run > 0 && tensors[last_run - 1].layer + 1 == tensors[last_run].layer)
        last_run--;
    if (tensors[0].layer >= 10)
        text_printf(out, "%d", tensors[0].layer / 10);
    text_add(out, "[", count > 1);
    for (size_t i = 0; i < count; i++)
        if (i <= last_run || i == count - 1)
            text_printf(out, "%s%d", i > last_run + 1 ? "-" : "", tensors[i].layer % 10);
    text_add(out, "]", count > 1);
}

static const char *layer_pattern(pool *memory, const placed_tensor *tensors, size_t count) {
    bool several = tensors[0].layer / 10 != tensors[count - 1].layer / 10;
    text out = {0};
    for (size_t first = 0, end = 0; first < count; first = end) {
        while (end < count && tensors[end].layer / 10 == tensors[first].layer / 10)
            end++;
        text_add(&out, first ? "|" : "(", several);
        add_decade(&out, tensors + first, end - first);
    }
    text_add(&out, ")", several);
    const char *pattern =
        out.failed ? fail_null_out_of_memory(memory->context) : pool_string(memory, out.bytes, out.length);
    text_free(&out);
    return pattern;
}

static size_t same_type_run(const placed_tensor *tensors, size_t count) {
    size_t run = 1;
    while (run < count && tensors[run].type == tensors[0].type)
        run++;
    return run;
}

static bool draft_kind(pool *memory, const placed_tensor *tensors, size_t count, draft_rule *drafts,
                       size_t *draft_count) {
    size_t commonest = 0, most = 0;
    for (size_t first = 0, run = 0; first < count; first += run) {
        if ((run = same_type_run(tensors + first, count - first)) > most) {
            most = run;
            commonest = first;
        }
    }
    for (size_t first = 0, run = 0; first < count; first += run) {
        run = same_type_run(tensors + first, count - first);
        draft_rule rule = {tensors->layer < 0 ? OUTSIDE_LAYERS : OTHER_LAYERS, EVERY_LAYER, tensors->tail,
                           tensors[first].type};
        if (first != commonest) {
            rule.rank = SOME_LAYERS;
            if (!(rule.layers = layer_pattern(memory, tensors + first, run)))
                return false;
        }
        drafts[(*draft_count)++] = rule;
    }
    return true;
}

/* Hexadecimal escapes survive what the tools do to a rule: lower-casing, and splitting at blanks, commas and '='. */
static void add_literal(text *out, const char *name, size_t length) {
    for (size_t i = 0; i < length; i++) {
        char c = name[i];
        if ((c >= 'a' && c <= 'z') || (c >= '0' && c <= '9') || c == '_')
            text_add(out, &c, 1);
        else if (c == '.')
            text_printf(out, "\\.");
        else
            text_printf(out, "\\x%02x", (unsigned char)c);
    }
}

/* The length of the ".weight" that all these names end in, or 0. */
static size_t shared_suffix(const draft_rule *drafts, size_t count) {
    static const char suffix[] = ".weight";
    for (size_t i = 0; i < count; i++) {
        const char *dot = strrchr(drafts[i].tail, '.');
        if (!dot || strcmp(dot, suffix) != 0)
            return 0;
    }
    return sizeof suffix - 1;
}

static void add_rule(text *out, const draft_rule *drafts, size_t count, quantizer dialect) {
    size_t suffix = shared_suffix(drafts, count);
    text_add(out, "^", 1);
    if (drafts->rank != OUTSIDE_LAYERS)
        text_printf(out, "blk\\.%s\\.", drafts->layers);
    for (size_t i = 0; i < count; i++) {
        text_add(out, i ? "|" : "(", count > 1);
        add_literal(out, drafts[i].tail, strlen(drafts[i].tail) - suffix);
    }
    text_add(out, ")", count > 1);
    add_literal(out, drafts->tail + strlen(drafts->tail) - suffix, suffix);
    const char *type = tensor_type_spelling(drafts->type);
    text_printf(out, "$=%s", dialect == QUANTIZER_IK && strcmp(type, "q1_0") == 0 ? "q1_0_g128" : type);
}

static char *join_rules(pool *memory, const draft_rule *drafts, size_t count, quantizer dialect) {
    enum { MOST_KINDS_IN_A_RULE = 8 };
    text out = {0};
    for (size_t first = 0, end = 0; first < count; first = end) {
        while (end < MIN(count, first + MOST_KINDS_IN_A_RULE) &&
               compare_shared_parts(drafts + first, drafts + end) == 0)
            end++;
        add_rule(&out, drafts + first, end - first, dialect);
        text_add(&out, dialect == QUANTIZER_IK && end < count ? "," : "\n", 1);
    }
    char *joined = out.failed ? fail_null_out_of_memory(memory->context) : pool_string(memory, out.bytes, out.length);
    text_free(&out);
    return joined;
}

char *recipe_write(pool *memory, const model_tensor *tensors, size_t count, quantizer dialect) {
    placed_tensor *placed = POOL_ARRAY(memory, placed_tensor, count);
    draft_rule *drafts = POOL_ARRAY(memory, draft_rule, count);
    if (!placed || !drafts)
        return NULL;
    size_t placed_count = 0, draft_count = 0;
    for (size_t i = 0; i < count; i++)
        if (!quantizer_skips(dialect, &tensors[i]))
            placed[placed_count++] = place(&tensors[i]);
    qsort(placed, placed_count, sizeof *placed, compare_placed);
    for (size_t first = 0, end = 0; first < placed_count; first = end) {
        while (end < placed_count && compare_kinds(placed + first, placed + end) == 0)
            end++;
        if (!draft_kind(memory, placed + first, end - first, drafts, &draft_count))
            return NULL;
    }
    qsort(drafts, draft_count, sizeof *drafts, compare_drafts);
    return join_rules(memory, drafts, draft_count, dialect);
}
