/* Planning: the parts of a bisection, its base types, and their sizes. */
#include "bisect/weights.h"

#include "format/protected_tensor.h"
#include "format/tensor_use.h"
#include "rounding/rounding.h"

#include <math.h>
#include <string.h>

static const double DEFAULT_SHARE = 0.25, TABLE_SLACK = 0.001;

static bool is_block_matrix(const model_tensor *tensor) {
    return model_tensor_role(tensor->name).layer >= 0 && !tensor_protection(tensor);
}

static const simulated_type *simulated_candidate(const bisect_weights *weights) {
    return weights->copies[0].simulated;
}

static bool can_simulate(const model_tensor *tensor) {
    return !tensor_protection(tensor) && tensor->shape[0] % SIMULATED_TYPES[0].block == 0;
}

static bool check_same_tensors(const bisect_weights *weights) {
    const model_file *sides[2] = {weights->reference, weights->candidate};
    for (int side = 0; side < 2; side++) {
        for (size_t i = 0; i < sides[side]->tensor_count; i++) {
            const model_tensor *own = &sides[side]->tensors[i], *other = model_find_tensor(sides[!side], own->name);
            if (!other || memcmp(own->shape, other->shape, sizeof own->shape) != 0)
                return fail(weights->memory->context, "%s is no quantization of %s: they differ in the %s %s",
                            sides[1]->paths[0], sides[0]->paths[0], other ? "shape of" : "tensor", own->name);
        }
    }
    return true;
}

static bool may_differ(const bisect_weights *weights, const model_tensor *tensor) {
    if (simulated_candidate(weights))
        return is_block_matrix(tensor) && can_simulate(tensor);
    const model_tensor *own = model_find_tensor(weights->candidate, tensor->name);
    return own->type.id != tensor->type.id || memcmp(own->data, tensor->data, tensor->bytes) != 0;
}

static bool find_kind(bisect_weights *weights, const char *name, int *kind) {
    bisect_space *space = &weights->space;
    for (*kind = 0; *kind < space->kind_count; ++*kind)
        if (strcmp(space->kinds[*kind], name) == 0)
            return true;
    if (space->kind_count == BISECT_MAX_KINDS)
        return fail(weights->memory->context, "the two models differ in more than %d kinds of tensor",
                    BISECT_MAX_KINDS);
    return (space->kinds[space->kind_count++] = pool_string(weights->memory, name, strlen(name)));
}

static bool find_parts(bisect_weights *weights) {
    const model_file *reference = weights->reference;
    bisect_space *space = &weights->space;
    bisect_part *parts = POOL_ARRAY(weights->memory, bisect_part, reference->tensor_count);
    if (!(space->parts = parts) ||
        !(weights->part_of = POOL_ARRAY(weights->memory, const bisect_part *, reference->tensor_count)))
        return false;
    for (size_t i = 0; i < reference->tensor_count && context_running(weights->memory->context); i++) {
        const model_tensor *tensor = &reference->tensors[i];
        tensor_role role = model_tensor_role(tensor->name);
        space->layer_count = MAX(space->layer_count, role.layer + 1);
        weights->block_parameters += is_block_matrix(tensor) ? model_tensor_weights(tensor) : 0;
        if (!may_differ(weights, tensor))
            continue;
        bisect_part *part = &parts[space->part_count++];
        *part = (bisect_part){.layer = role.layer, .parameters = model_tensor_weights(tensor)};
        weights->part_of[i] = part;
        if (!find_kind(weights, role.kind, &part->kind))
            return false;
    }
    return context_running(weights->memory->context);
}

static bool parse_real_type(const bisect_weights *weights, const char *name, tensor_type *type) {
    snug_context *context = weights->memory->context;
    if (simulated_type_find(name))
        return fail(context, "%s is simulated, so it goes only with a simulated candidate", name);
    return tensor_type_parse(context, name, type) && rounding_check_type(context, type->id) &&
           (type->standard || weights->candidate->runtime == RUNTIME_IK ||
            fail(context, "only ik_llama.cpp runs %s, and the candidate is made for llama.cpp", type->name));
}

/* A base lifts the tensors that have fewer bits. Restoring also rounds those with as many, which may be damaged. */
static bool copy_holds(const bisect_weights *weights, int copy, size_t index) {
    const model_tensor *tensor = &weights->reference->tensors[index];
    if (copy == COPY_TABLES)
        return model_tensor_role(tensor->name).layer < 0 && can_simulate(tensor);
    if (!weights->part_of[index] || weights->copies[copy].simulated)
        return weights->part_of[index];
    const tensor_type *type = &weights->copies[copy].type;
    double own_bits = tensor_type_bits(&model_find_tensor(weights->candidate, tensor->name)->type);
    return !tensor_protection(tensor) && model_tensor_takes(tensor, type) &&
           tensor_type_bits(type) < tensor_type_bits(&tensor->type) &&
           (own_bits < tensor_type_bits(type) || (copy == COPY_RESTORED && own_bits == tensor_type_bits(type)));
}

static bool plan_copy(bisect_weights *weights, int index, const char *type_name) {
    snug_context *context = weights->memory->context;
    rounded_copy *copy = &weights->copies[index];
    if (!simulated_candidate(weights) && !parse_real_type(weights, type_name, &copy->type))
        return false;
    if (simulated_candidate(weights)) {
        copy->type = tensor_type_of(GGML_TYPE_F32);
        if (!(copy->simulated = simulated_type_find(type_name)))
            return fail(context, "a simulated candidate goes with int8-b32, int8-b16 or int8-aff32, not '%s'",
                        type_name);
    }
    if (!(copy->holds = POOL_ARRAY(weights->memory, bool, weights->reference->tensor_count)))
        return false;
    for (size_t i = 0; i < weights->reference->tensor_count; i++)
        copy->holds[i] = copy_holds(weights, index, i);
    return true;
}

static bool add_base(bisect_weights *weights, const char *type_name) {
    bisect_space *space = &weights->space;
    if (space->base_count == BISECT_MAX_BASES)
        return fail(weights->memory->context, "--base-type may be given %d times at most", BISECT_MAX_BASES - 1);
    const rounded_copy *copy = &weights->copies[space->base_count];
    if (!plan_copy(weights, space->base_count, type_name))
        return false;
    const char *name = copy->simulated ? copy->simulated->short_name : copy->type.name;
    for (int base = 0; base < space->base_count; base++)
        if (strcmp(space->bases[base], name) == 0)
            return fail(weights->memory->context, "the base type %s is named twice", type_name);
    space->bases[space->base_count++] = name;
    return true;
}

/* The first type with half a bit more than the candidate's blocks that fits their rows, or NULL. */
static const char *next_type_up(const bisect_weights *weights) {
    static const char *const WIDE[] = {"Q3_K", "Q4_K", "Q5_K", "Q6_K", "Q8_0", NULL};
    static const char *const NARROW[] = {"IQ4_NL", "Q5_0", "Q8_0", NULL};
    double bits = 0;
    bool wide = true;
    for (size_t i = 0; i < weights->candidate->tensor_count; i++) {
        const model_tensor *tensor = &weights->candidate->tensors[i];
        bits += is_block_matrix(tensor) ? 8.0 * (double)tensor->bytes / (double)weights->block_parameters : 0;
        wide = wide && (!is_block_matrix(tensor) || tensor->shape[0] % 256 == 0);
    }
    tensor_type type;
    for (const char *const *name = wide ? WIDE : NARROW; *name; name++)
        if (tensor_type_parse(weights->memory->context, *name, &type) && tensor_type_bits(&type) >= bits + 0.5)
            return *name;
    return NULL;
}

static bool plan_copies(bisect_weights *weights, const snug_bisect_options *options) {
    const simulated_type *simulated = simulated_candidate(weights);
    if (simulated && options->restore_type)
        return fail(weights->memory->context,
                    "--restore-type is for a GGUF; a simulated candidate is restored to floats");
    if (!simulated)
        weights->space.bases[weights->space.base_count++] = "own";
    bool ok = simulated ? add_base(weights, simulated->name) && plan_copy(weights, COPY_TABLES, SIMULATED_TYPES[0].name)
                        : !options->restore_type || plan_copy(weights, COPY_RESTORED, options->restore_type);
    for (size_t i = 0; ok && i < options->base_types.count; i++)
        ok = add_base(weights, options->base_types.items[i]);
    if (!ok || options->base_types.count)
        return ok;
    for (int i = 0; simulated && i < SIMULATED_TYPE_COUNT; i++)
        ok = ok && (&SIMULATED_TYPES[i] == simulated || add_base(weights, SIMULATED_TYPES[i].name));
    const char *next = weights->candidate ? next_type_up(weights) : NULL;
    return ok && (!next || add_base(weights, next));
}

/* What snug recorded about the candidate's fidelity is no longer true of the repair; what calibrated it is. */
static void lay_out(bisect_weights *weights) {
    static const char CALIBRATION[] = "snug.calibration.";
    const model_file *keys = weights->candidate ? weights->candidate : weights->reference;
    model_copy_keys(&weights->layout, keys);
    model_remove_keys(&weights->layout, "snug.");
    for (size_t i = 0; i < keys->entry_count; i++)
        if (strncmp(keys->entries[i].key, CALIBRATION, strlen(CALIBRATION)) == 0)
            model_set_entry(&weights->layout, &keys->entries[i]);
    for (size_t i = 0; i < weights->reference->tensor_count; i++) {
        const model_tensor *tensor = &weights->reference->tensors[i];
        model_add_tensor(&weights->layout, tensor->name, tensor->type.id, tensor->dimensions, tensor->shape);
    }
}

bool bisect_weights_plan(pool *memory, const model_file *reference, const model_file *candidate,
                         const snug_bisect_options *options, bisect_weights *out) {
    *out = (bisect_weights){memory, reference, candidate, .layout = {.memory = {.context = memory->context}}};
    out->copies[0].simulated = candidate ? NULL : simulated_type_find(options->candidate);
    if ((candidate && !check_same_tensors(out)) || !find_parts(out) || !plan_copies(out, options))
        return false;
    lay_out(out);
    return !out->layout.memory.failed;
}

/* In an export to another runtime, whatever is not rounded is f16. */
static uint64_t bytes_in(const bisect_weights *weights, int index, size_t tensor_index) {
    const model_tensor *tensor = &weights->reference->tensors[tensor_index];
    const rounded_copy *copy = &weights->copies[index];
    bool held = copy->holds && copy->holds[tensor_index];
    if (simulated_candidate(weights))
        return held ? simulated_bytes(copy->simulated, model_tensor_weights(tensor))
                    : SIMULATED_FLOAT_BYTES * (uint64_t)model_tensor_weights(tensor);
    const model_tensor *unrounded =
        index == COPY_RESTORED ? tensor : model_find_tensor(weights->candidate, tensor->name);
    return model_padded_bytes(held ? model_tensor_bytes_as(tensor, &copy->type) : unrounded->bytes);
}

bool bisect_weights_price(bisect_weights *weights, const snug_bisect_options *options) {
    bisect_space *space = &weights->space;
    space->other_bytes = simulated_candidate(weights) ? 0 : model_writer_header_bytes(&weights->layout);
    for (size_t i = 0; i < weights->reference->tensor_count; i++) {
        bisect_part *part = (bisect_part *)weights->part_of[i];
        uint64_t restored = bytes_in(weights, COPY_RESTORED, i);
        if (simulated_candidate(weights))
            space->table_saving += restored - bytes_in(weights, COPY_TABLES, i);
        if (!part) {
            space->other_bytes += restored;
            continue;
        }
        part->restored_bytes = restored;
        for (int base = 0; base < space->base_count; base++)
            part->base_bytes[base] = bytes_in(weights, base, i);
    }
    if (!(options->max_share >= 0 && options->max_share <= 1))
        return fail(weights->memory->context, "--max-share is a fraction; write 25%% as 0.25");
    double share = options->max_share > 0 ? options->max_share : options->max_size ? 1 : DEFAULT_SHARE;
    space->cap_parameters = share < 1 ? (uint64_t)floor(share * (double)weights->block_parameters) : UINT64_MAX;
    space->cap_bytes = options->max_size ? options->max_size : UINT64_MAX;
    space->table_slack = TABLE_SLACK;
    uint64_t least = bisect_price(space, (bisect_config){0}).bytes;
    return least <= space->cap_bytes ||
           fail(weights->memory->context, "the candidate takes %llu bytes before any repair; raise --max-size",
                (unsigned long long)least);
}

void bisect_weights_free(bisect_weights *weights) {
    for (int i = 0; i < COPY_COUNT; i++) {
        model_close(&weights->copies[i].file);
        output_close(&weights->copies[i].scratch);
    }
    model_writer_free(&weights->layout);
}
