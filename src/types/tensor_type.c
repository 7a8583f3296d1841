#include "types/tensor_type.h"

#include <ctype.h>
#include <math.h>
#include <string.h>
#include <strings.h>

typedef struct {
    const char *spelling;
    int id, block, block_bytes, row_header_bytes, row_group;
} foreign_type;

/* ik_llama.cpp's types for weights. It also keeps three that ggml has dropped. */
static const foreign_type IK_TYPES[] = {
    {"q4_0_4x4", 31, 32, 18, 0, 4},     {"q4_0_4x8", 32, 32, 18, 0, 4},     {"q4_0_8x8", 33, 32, 18, 0, 8},
    {"q6_0", 133, 32, 26, 0, 1},        {"iq1_bn", 134, 64, 13, 2, 1},      {"iq2_bn", 135, 64, 16, 4, 1},
    {"iq2_k", 137, 256, 76, 0, 1},      {"iq3_k", 138, 256, 110, 0, 1},     {"iq4_k", 139, 256, 144, 0, 1},
    {"iq5_k", 140, 256, 176, 0, 1},     {"iq6_k", 141, 256, 212, 0, 1},     {"iq4_ks", 144, 256, 136, 4, 1},
    {"iq2_ks", 145, 256, 70, 2, 1},     {"iq4_kss", 146, 256, 128, 4, 1},   {"q8_KV", 151, 32, 32, 8, 1},
    {"iq5_ks", 152, 256, 168, 4, 1},    {"iq2_kt", 153, 256, 68, 4, 1},     {"iq3_kt", 154, 256, 100, 4, 1},
    {"iq4_kt", 155, 256, 128, 4, 1},    {"iq3_ks", 156, 256, 102, 2, 1},    {"iq2_kl", 157, 256, 86, 2, 1},
    {"iq1_kt", 158, 256, 56, 4, 1},     {"q4_0_r8", 202, 32, 18, 0, 8},     {"q5_0_r4", 206, 32, 22, 0, 4},
    {"q8_0_r8", 208, 32, 34, 0, 8},     {"q2_k_r4", 210, 256, 84, 0, 4},    {"q3_k_r4", 211, 256, 110, 0, 4},
    {"q4_k_r4", 212, 256, 144, 0, 4},   {"q5_k_r4", 213, 256, 176, 0, 4},   {"q6_k_r4", 214, 256, 210, 0, 4},
    {"iq2_xxs_r4", 216, 256, 66, 0, 4}, {"iq2_xs_r4", 217, 256, 74, 0, 4},  {"iq3_xxs_r4", 218, 256, 98, 0, 4},
    {"iq1_s_r4", 219, 32, 6, 2, 4},     {"iq4_nl_r4", 220, 32, 18, 0, 4},   {"iq3_s_r4", 221, 256, 110, 0, 4},
    {"iq2_s_r4", 222, 256, 82, 0, 4},   {"iq4_xs_r8", 223, 256, 136, 0, 8}, {"iq1_m_r4", 229, 32, 7, 2, 4},
    {"bf16_r16", 230, 1, 2, 0, 16},     {"q6_0_r4", 233, 32, 26, 0, 4},     {"iq2_bn_r4", 335, 64, 16, 4, 4},
    {"iq2_k_r4", 337, 256, 76, 0, 4},   {"iq3_k_r4", 338, 256, 110, 0, 4},  {"iq4_k_r4", 339, 256, 144, 0, 4},
    {"iq5_k_r4", 340, 256, 176, 0, 4},  {"iq4_ks_r4", 344, 256, 136, 4, 4}, {"iq5_ks_r4", 352, 256, 168, 4, 4},
    {"mxfp4_r8", 353, 32, 17, 0, 8},    {"q8_k_r16", 397, 256, 258, 0, 16}, {"q8_KV_r8", 398, 32, 32, 4, 8},
    {"q8_k_r8", 399, 256, 258, 0, 8},
};

static bool is_standard(int64_t id) {
    return id >= 0 && id < GGML_TYPE_COUNT && ggml_blck_size(id) > 0;
}

static const foreign_type *find_foreign(int64_t id) {
    for (size_t i = 0; i < COUNT_OF(IK_TYPES); i++)
        if (IK_TYPES[i].id == id)
            return &IK_TYPES[i];
    return NULL;
}

const char *tensor_type_spelling(int id) {
    if (is_standard(id))
        return ggml_type_name(id);
    const foreign_type *foreign = find_foreign(id);
    return foreign ? foreign->spelling : "";
}

bool tensor_type_find(int64_t id, tensor_type *type) {
    *type = (tensor_type){0};
    const foreign_type *foreign = NULL;
    if (is_standard(id))
        *type = (tensor_type){(int)id, "", (int)ggml_blck_size(id), (int)ggml_type_size(id), 0, true, 1};
    else if ((foreign = find_foreign(id)))
        *type = (tensor_type){
            (int)id, "", foreign->block, foreign->block_bytes, foreign->row_header_bytes, false, foreign->row_group};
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
    static const int others[] = {GGML_TYPE_I8,  GGML_TYPE_I16,  GGML_TYPE_I32, GGML_TYPE_I64,
                                 GGML_TYPE_F64, GGML_TYPE_Q8_1, GGML_TYPE_Q8_K};
    for (size_t i = 0; i < COUNT_OF(others); i++)
        if (others[i] == id)
            return false;
    return true;
}

int tensor_type_nearest(const tensor_type *type, const int64_t *shape, const int *candidates, size_t count) {
    int nearest = -1;
    double best = INFINITY;
    for (size_t i = 0; i < count; i++) {
        tensor_type candidate = tensor_type_of(candidates[i]);
        if (shape && !tensor_type_fits(&candidate, shape))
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

bool tensor_type_is_decodable(int id) {
    return id == GGML_TYPE_F32 || (tensor_type_of(id).standard && ggml_get_type_traits(id)->to_float);
}

void tensor_type_decode(int id, const void *bytes, float *values, int64_t count) {
    if (id == GGML_TYPE_F32)
        memcpy(values, bytes, count * sizeof *values);
    else
        ggml_get_type_traits(id)->to_float(bytes, values, count);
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
