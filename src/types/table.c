/* Every tensor type, one entry each. overflow.c explains what each back end keeps in F16. */
#include "types/table.h"

#include <pthread.h>

enum { VALUE = 1, SCALE = 2, SUM = 4, OUTPUT = 8, HALVES = VALUE | OUTPUT, Q8_1 = SCALE | SUM, ALL = HALVES | Q8_1 };

static const type_entry TYPES[] = {
    /* clang-format off */
    /*                                               known  CPU     CUDA    Vulkan  Metal   GPU */
    {GGML_TYPE_IQ1_S,   &iq1_s_encoder,   .kernels = {true, {0,      Q8_1,   ALL,    VALUE}, true}},
    {GGML_TYPE_IQ1_M,   &iq1_m_encoder,   .kernels = {true, {0,      HALVES, HALVES, VALUE}, true}},
    {GGML_TYPE_IQ2_XXS, &iq2_xxs_encoder, .kernels = {true, {0,      SCALE,  HALVES, VALUE}, true}},
    {GGML_TYPE_IQ2_XS,  &iq2_xs_encoder,  .kernels = {true, {0,      SCALE,  HALVES, VALUE}, true}},
    {GGML_TYPE_IQ2_S,   &iq2_s_encoder,   .kernels = {true, {0,      SCALE,  HALVES, VALUE}, true}},
    {GGML_TYPE_Q2_K,    &q2_k_encoder,    .kernels = {true, {0,      Q8_1,   HALVES, VALUE}, true}},
    {GGML_TYPE_IQ3_XXS, &iq3_xxs_encoder, .kernels = {true, {0,      SCALE,  HALVES, VALUE}, true}},
    {GGML_TYPE_IQ3_S,   &iq3_s_encoder,   .kernels = {true, {0,      SCALE,  HALVES, VALUE}, true}},
    {GGML_TYPE_Q3_K,    &q3_k_encoder,    .kernels = {true, {0,      SCALE,  HALVES, VALUE}, true}},
    {GGML_TYPE_IQ4_XS,  &iq4_xs_encoder,  .kernels = {true, {0,      SCALE,  HALVES, VALUE}, true}},
    {GGML_TYPE_MXFP4,   &mxfp4_encoder,   .kernels = {true, {SCALE,  SCALE,  HALVES, VALUE}, true}},
    {GGML_TYPE_IQ4_NL,  &iq4_nl_encoder,  .kernels = {true, {SCALE,  SCALE,  HALVES, VALUE}, true}},
    {GGML_TYPE_Q4_0,    &q4_0_encoder,    .kernels = {true, {SCALE,  Q8_1,   ALL,    VALUE}, true}},
    {GGML_TYPE_Q4_K,    &q4_k_encoder,    .kernels = {true, {0,      Q8_1,   ALL,    VALUE}, true}},
    {GGML_TYPE_Q4_1,    &q4_1_encoder,    .kernels = {true, {Q8_1,   Q8_1,   ALL,    VALUE}, true}},
    {GGML_TYPE_Q5_0,    &q5_0_encoder,    .kernels = {true, {SCALE,  Q8_1,   ALL,    VALUE}, true}},
    {GGML_TYPE_Q5_K,    &q5_k_encoder,    .kernels = {true, {0,      Q8_1,   ALL,    VALUE}, true}},
    {GGML_TYPE_Q5_1,    &q5_1_encoder,    .kernels = {true, {Q8_1,   Q8_1,   ALL,    VALUE}, true}},
    {GGML_TYPE_Q6_K,    &q6_k_encoder,    .kernels = {true, {0,      SCALE,  HALVES, VALUE}, true}},
    {GGML_TYPE_Q8_0,    &q8_0_encoder,    .kernels = {true, {SCALE,  SCALE,  HALVES, VALUE}, true}},
    {GGML_TYPE_F32,     NULL,             .kernels = {true, {0,      0,      HALVES, VALUE}, true}},
    {GGML_TYPE_F16,     NULL,             .kernels = {true, {HALVES, HALVES, HALVES, VALUE}, true}},
    {GGML_TYPE_BF16,    NULL,             .kernels = {true, {0,      0,      0,      0},     true}},
    {GGML_TYPE_Q1_0,    NULL,             .kernels = {true, {SCALE,  SCALE,  HALVES, VALUE}, true}},
    {GGML_TYPE_TQ1_0,   NULL,             .kernels = {true, {0,      HALVES, HALVES, VALUE}, false}},
    {GGML_TYPE_TQ2_0,   NULL,             .kernels = {true, {0,      HALVES, HALVES, VALUE}, false}},
    {GGML_TYPE_NVFP4,   NULL,             .kernels = {true, {SCALE,  SCALE,  HALVES, VALUE}, true}},

    /* ik_llama.cpp's types that snug reads and writes. The last number is the activations' block. */
    {158, &iq1_kt_encoder,  .layout = {"iq1_kt", 256, 56, 4, 1},       &iq1_kt_format,    32},
    {153, &iq2_kt_encoder,  .layout = {"iq2_kt", 256, 68, 4, 1},       &iq2_kt_format,    32},
    {145, &iq2_ks_encoder,  .layout = {"iq2_ks", 256, 70, 2, 1},       &iq2_ks_format,    256},
    {137, &iq2_k_encoder,   .layout = {"iq2_k", 256, 76, 0, 1},        &iq2_k_format,     256},
    {157, &iq2_kl_encoder,  .layout = {"iq2_kl", 256, 86, 2, 1},       &iq2_kl_format,    256},
    {154, &iq3_kt_encoder,  .layout = {"iq3_kt", 256, 100, 4, 1},      &iq3_kt_format,    32},
    {156, &iq3_ks_encoder,  .layout = {"iq3_ks", 256, 102, 2, 1},      &iq3_ks_format,    256},
    {138, &iq3_k_encoder,   .layout = {"iq3_k", 256, 110, 0, 1},       &iq3_k_format,     256},
    {155, &iq4_kt_encoder,  .layout = {"iq4_kt", 256, 128, 4, 1},      &iq4_kt_format,    32},
    {146, &iq4_kss_encoder, .layout = {"iq4_kss", 256, 128, 4, 1},     &iq4_kss_format,   256},
    {144, &iq4_ks_encoder,  .layout = {"iq4_ks", 256, 136, 4, 1},      &iq4_ks_format,    256},
    {139, &iq4_k_encoder,   .layout = {"iq4_k", 256, 144, 0, 1},       &iq4_k_format,     256},
    {152, &iq5_ks_encoder,  .layout = {"iq5_ks", 256, 168, 4, 1},      &iq5_ks_format,    256},
    {140, &iq5_k_encoder,   .layout = {"iq5_k", 256, 176, 0, 1},       &iq5_k_format,     256},
    {133, &q6_0_encoder,    .layout = {"q6_0", 32, 26, 0, 1},          &q6_0_format,      32},
    {141, &iq6_k_encoder,   .layout = {"iq6_k", 256, 212, 0, 1},       &iq6_k_format,     256},
    {337, &iq2_k_encoder,   .layout = {"iq2_k_r4", 256, 76, 0, 4},     &iq2_k_r4_format,  256},
    {338, &iq3_k_encoder,   .layout = {"iq3_k_r4", 256, 110, 0, 4},    &iq3_k_r4_format,  256},
    {344, &iq4_ks_encoder,  .layout = {"iq4_ks_r4", 256, 136, 4, 4},   &iq4_ks_r4_format, 256},
    {339, &iq4_k_encoder,   .layout = {"iq4_k_r4", 256, 144, 0, 4},    &iq4_k_r4_format,  256},
    {352, &iq5_ks_encoder,  .layout = {"iq5_ks_r4", 256, 168, 4, 4},   &iq5_ks_r4_format, 256},
    {340, &iq5_k_encoder,   .layout = {"iq5_k_r4", 256, 176, 0, 4},    &iq5_k_r4_format,  256},
    {233, &q6_0_encoder,    .layout = {"q6_0_r4", 32, 26, 0, 4},       &q6_0_r4_format,   32},

    /* Its other types for weights, which snug only sizes. It also keeps three that ggml has dropped. */
    {31, .layout = {"q4_0_4x4", 32, 18, 0, 4}},         {32, .layout = {"q4_0_4x8", 32, 18, 0, 4}},
    {33, .layout = {"q4_0_8x8", 32, 18, 0, 8}},         {134, .layout = {"iq1_bn", 64, 13, 2, 1}},
    {135, .layout = {"iq2_bn", 64, 16, 4, 1}},          {151, .layout = {"q8_KV", 32, 32, 8, 1}},
    {202, .layout = {"q4_0_r8", 32, 18, 0, 8}},         {206, .layout = {"q5_0_r4", 32, 22, 0, 4}},
    {208, .layout = {"q8_0_r8", 32, 34, 0, 8}},         {210, .layout = {"q2_k_r4", 256, 84, 0, 4}},
    {211, .layout = {"q3_k_r4", 256, 110, 0, 4}},       {212, .layout = {"q4_k_r4", 256, 144, 0, 4}},
    {213, .layout = {"q5_k_r4", 256, 176, 0, 4}},       {214, .layout = {"q6_k_r4", 256, 210, 0, 4}},
    {216, .layout = {"iq2_xxs_r4", 256, 66, 0, 4}},     {217, .layout = {"iq2_xs_r4", 256, 74, 0, 4}},
    {218, .layout = {"iq3_xxs_r4", 256, 98, 0, 4}},     {219, .layout = {"iq1_s_r4", 32, 6, 2, 4}},
    {220, .layout = {"iq4_nl_r4", 32, 18, 0, 4}},       {221, .layout = {"iq3_s_r4", 256, 110, 0, 4}},
    {222, .layout = {"iq2_s_r4", 256, 82, 0, 4}},       {223, .layout = {"iq4_xs_r8", 256, 136, 0, 8}},
    {229, .layout = {"iq1_m_r4", 32, 7, 2, 4}},         {230, .layout = {"bf16_r16", 1, 2, 0, 16}},
    {335, .layout = {"iq2_bn_r4", 64, 16, 4, 4}},       {353, .layout = {"mxfp4_r8", 32, 17, 0, 8}},
    {397, .layout = {"q8_k_r16", 256, 258, 0, 16}},     {398, .layout = {"q8_KV_r8", 32, 32, 4, 8}},
    {399, .layout = {"q8_k_r8", 256, 258, 0, 8}},
    /* clang-format on */
};

const type_entry *type_entry_of(int64_t id) {
    static const type_entry unlisted = {0};
    for (size_t i = 0; i < COUNT_OF(TYPES); i++)
        if (TYPES[i].id == id)
            return &TYPES[i];
    return &unlisted;
}

/* On ARM, ik_llama.cpp's blocks of 32 activations have an F16 scale. No CUDA kernel of these types reads a sum, and
 * none takes Q6_0_R4. Vulkan leaves them all to the CPU. */
static type_kernels kernels_in_ik(const type_entry *entry) {
    int on_cpu = entry->activation_block == 32 ? SCALE : 0;
    return (type_kernels){
        true, {on_cpu, SCALE, on_cpu, VALUE}, entry->layout.block > 32 || entry->layout.row_group == 1};
}

type_kernels type_kernels_of(int id) {
    if (type_entry_of(id)->activation_block)
        return kernels_in_ik(type_entry_of(id));
    /* Until its kernels have been read, a type counts as one that CUDA's mmq lacks. */
    const type_kernels listed = type_entry_of(id)->kernels, unknown = {false, {0, HALVES, HALVES, VALUE}, true};
    return listed.are_known ? listed : unknown;
}

/* The standard ones come first. */
static int ids_with_encoders[COUNT_OF(TYPES)];
static size_t encoder_count, standard_count;

static void list_encoders(void) {
    for (size_t i = 0; i < COUNT_OF(TYPES); i++)
        if (TYPES[i].encoder) {
            ids_with_encoders[encoder_count++] = TYPES[i].id;
            standard_count += !TYPES[i].format;
        }
}

const int *rounding_types_with_ik(size_t *count) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, list_encoders);
    *count = encoder_count;
    return ids_with_encoders;
}

const int *rounding_types(size_t *count) {
    const int *ids = rounding_types_with_ik(count);
    *count = standard_count;
    return ids;
}
