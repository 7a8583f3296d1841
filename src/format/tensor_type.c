#include "format/tensor_type.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

static const tensor_type IK_TYPES[] = {
    {133, "Q6_0", 32, 26, 0, false},     {134, "IQ1_BN", 64, 13, 2, false},    {135, "IQ2_BN", 64, 16, 4, false},
    {137, "IQ2_K", 256, 76, 0, false},   {138, "IQ3_K", 256, 110, 0, false},   {139, "IQ4_K", 256, 144, 0, false},
    {140, "IQ5_K", 256, 176, 0, false},  {141, "IQ6_K", 256, 212, 0, false},   {144, "IQ4_KS", 256, 136, 4, false},
    {145, "IQ2_KS", 256, 70, 2, false},  {146, "IQ4_KSS", 256, 128, 4, false}, {151, "Q8_KV", 32, 32, 8, false},
    {152, "IQ5_KS", 256, 168, 4, false}, {153, "IQ2_KT", 256, 68, 4, false},   {154, "IQ3_KT", 256, 100, 4, false},
    {155, "IQ4_KT", 256, 128, 4, false}, {156, "IQ3_KS", 256, 102, 2, false},  {157, "IQ2_KL", 256, 86, 2, false},
    {158, "IQ1_KT", 256, 56, 4, false},
};

bool tensor_type_find(int64_t id, tensor_type *type) {
    *type = (tensor_type){0};
    if (id >= 0 && id < GGML_TYPE_COUNT && ggml_blck_size(id) > 0) {
        *type = (tensor_type){(int)id, "", (int)ggml_blck_size(id), (int)ggml_type_size(id), 0, true};
        const char *name = ggml_type_name(id);
        for (size_t i = 0; name[i] && i + 1 < sizeof type->name; i++)
            type->name[i] = (char)toupper((unsigned char)name[i]);
        return true;
    }
    for (size_t i = 0; i < COUNT_OF(IK_TYPES); i++) {
        if (IK_TYPES[i].id == id) {
            *type = IK_TYPES[i];
            return true;
        }
    }
    return false;
}

tensor_type tensor_type_of(int id) {
    tensor_type type;
    tensor_type_find(id, &type);
    return type;
}

bool tensor_type_parse(snug_context *context, const char *name, tensor_type *type) {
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

bool tensor_type_is_decodable(int id) {
    return id == GGML_TYPE_F32 || (tensor_type_of(id).standard && ggml_get_type_traits(id)->to_float);
}

void tensor_type_decode(int id, const void *bytes, float *values, int64_t count) {
    if (id == GGML_TYPE_F32)
        memcpy(values, bytes, count * sizeof *values);
    else
        ggml_get_type_traits(id)->to_float(bytes, values, count);
}
