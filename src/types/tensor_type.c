#include "types/tensor_type.h"

#include "kernel/rows.h"
#include "os/cpu_back_end.h"
#include "types/table.h"

#include <ctype.h>
#include <math.h>
#include <string.h>
#include <strings.h>

static bool is_standard(int64_t id) {
    return id >= 0 && id < GGML_TYPE_COUNT && ggml_blck_size(id) > 0;
}

const char *tensor_type_spelling(int id) {
    const char *spelling = is_standard(id) ? ggml_type_name(id) : type_entry_of(id)->layout.spelling;
    return spelling ? spelling : "";
}

bool tensor_type_find(int64_t id, tensor_type *type) {
    const type_entry *own = type_entry_of(id);
    *type = (tensor_type){0};
    /* Arrays by type rely on this. */
    if (id >= TENSOR_TYPE_ID_LIMIT)
        return false;
    if (is_standard(id))
        *type = (tensor_type){(int)id, "", (int)ggml_blck_size(id), (int)ggml_type_size(id), 0, true, 1};
    else if (own->layout.block)
        *type = (tensor_type){own->id,
                              "",
                              own->layout.block,
                              own->layout.block_bytes,
                              own->layout.row_header_bytes,
                              false,
                              own->layout.row_group};
    else
        return false;
    const char *spelling = tensor_type_spelling(type->id);
    for (size_t i = 0; spelling[i] && i + 1 < sizeof type->name; i++)
        type->name[i] = (char)toupper((unsigned char)spelling[i]);
    return true;
}

tensor_type tensor_type_of(int id) {
    tensor_type type;
    tensor_type_find(id, &type);
    return type;
}

bool tensor_type_parse(snug_context *context, const char *name, tensor_type *type) {
    if (strcasecmp(name, "q1_0_g128") == 0) /* ik_llama.cpp's name for it */
        name = "Q1_0";
    tensor_type known[TENSOR_TYPE_ID_LIMIT];
    const char *names[TENSOR_TYPE_ID_LIMIT];
    size_t count = 0;
    for (int id = 0; id < TENSOR_TYPE_ID_LIMIT; id++) {
        if (!tensor_type_find(id, type))
            continue;
        if (strcasecmp(type->name, name) == 0)
            return true;
        known[count] = *type;
        names[count] = known[count].name;
        count++;
    }
    const char *nearest = snug_nearest_word(name, (snug_strings){names, count});
    return nearest ? fail(context, "unknown type '%s'; did you mean %s?", name, nearest)
                   : fail(context, "unknown type '%s'; types have names such as Q4_K and IQ4_XS", name);
}

uint64_t tensor_type_row_bytes(const tensor_type *type, int64_t columns) {
    return type->row_header_bytes + (uint64_t)(columns / type->block) * type->block_bytes;
}

double tensor_type_bits(const tensor_type *type) {
    return 8.0 * type->block_bytes / type->block;
}

bool tensor_type_fits(const tensor_type *type, const int64_t *shape) {
    return shape[0] % type->block == 0 && shape[1] % type->row_group == 0;
}

bool tensor_type_holds_weights(int id) {
    bool is_integer = id == GGML_TYPE_I8 || id == GGML_TYPE_I16 || id == GGML_TYPE_I32 || id == GGML_TYPE_I64;
    return !is_integer && id != GGML_TYPE_F64 && id != GGML_TYPE_Q8_1 && id != GGML_TYPE_Q8_K;
}

int tensor_type_nearest(const tensor_type *type, const int64_t *shape, const int *candidates, size_t count) {
    int nearest = -1;
    double best = INFINITY;
    for (size_t i = 0; i < count; i++) {
        tensor_type candidate;
        if (!tensor_type_find(candidates[i], &candidate) || (shape && !tensor_type_fits(&candidate, shape)))
            continue;
        double gain = tensor_type_bits(&candidate) - tensor_type_bits(type);
        /* Among equals, a repacked type's own base comes first, and then a type with the same block. */
        bool is_base = strncmp(type->name, candidate.name, strlen(candidate.name)) == 0;
        double distance = fabs(gain) + 1e-4 * (gain < 0) + 1e-5 * !is_base + 1e-6 * (candidate.block != type->block);
        if (distance < best) {
            best = distance;
            nearest = candidate.id;
        }
    }
    return nearest;
}

int tensor_type_activation_block(int id) {
    if (!is_standard(id))
        return type_entry_of(id)->activation_block;
    return ggml_is_quantized(id) ? (int)ggml_blck_size(cpu_back_end_find()->traits(id)->vec_dot_type) : 0;
}

bool tensor_type_is_decodable(int id) {
    if (!is_standard(id))
        return type_entry_of(id)->format;
    return id == GGML_TYPE_F32 || ggml_get_type_traits(id)->to_float;
}

void tensor_type_decode(int id, const void *bytes, float *values, int64_t count) {
    if (id == GGML_TYPE_F32) {
        memcpy(values, bytes, count * sizeof *values);
    } else if (id == GGML_TYPE_BF16) {
        widen_bf16(values, bytes, count);
    } else if (is_standard(id)) {
        ggml_get_type_traits(id)->to_float(bytes, values, count);
    } else {
        tensor_type type = tensor_type_of(id);
        ik_decode_row(&type, type_entry_of(id)->format, AS_DEQUANTIZED, bytes, 0, values, count);
    }
}

void tensor_type_decode_row(const tensor_type *type, const void *matrix, int64_t row, float *values, int64_t columns) {
    if (type->standard)
        tensor_type_decode(type->id, (const char *)matrix + row * tensor_type_row_bytes(type, columns), values,
                           columns);
    else
        ik_decode_row(type, type_entry_of(type->id)->format, AS_MULTIPLIED, matrix, row, values, columns);
}

/* On the bits of whole words, which compilers vectorise: an exponent of all ones carries into the sign. */
bool tensor_type_all_finite(int id, const void *values, int64_t count) {
    uint32_t exponents = id == GGML_TYPE_F32 ? 0x7f800000 : id == GGML_TYPE_F16 ? 0x7c007c00 : 0x7f807f80;
    uint32_t ones = exponents & ~(exponents << 1), last = 0;
    size_t bytes = count * ggml_type_size(id), whole = bytes - bytes % sizeof last;
    memcpy(&last, (const char *)values + whole, bytes - whole);
    uint32_t carried = (last & exponents) + ones;
#pragma omp simd reduction(| : carried)
    for (size_t i = 0; i < whole / sizeof last; i++) {
        uint32_t word;
        memcpy(&word, (const char *)values + i * sizeof word, sizeof word);
        carried |= (word & exponents) + ones;
    }
    return !(carried & exponents << 1 & ~exponents);
}
