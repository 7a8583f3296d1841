/* The x86 columns are from bench/kernel_times.c, with llama.cpp of August 2026 on a Zen 5 core: built natively, and
 * built for Haswell.
 *
 * Nothing was measured on Arm. Its column says which kernels ggml has for a core with dot products. Their times are
 * taken to be AVX2's, and repacking is taken to gain what it typically gains with AVX-512. */
#include "types/kernel_times.h"

/* Arm's kernels: for a repacked layout, and for a batch in the stored one. */
enum { REPACKS = 1, BATCHES = 2 };
/* Over the time of the stored layout for a single token. */
static const kernel_time REPACKED_SHARE = {0.75F, 0.3F};

/* In the stored layout each row ends in a call and a sum across lanes, which count for more in a shorter row. */
static const float ROW_TIME = 4500, TIMED_COLUMNS = 2048;

typedef struct {
    kernel_time stored, repacked; /* the second is 0 where the type is not repacked */
} layout_times;

typedef struct {
    int type;
    layout_times avx2, avx512;
    int arm;
} type_times;

static const type_times TIMES[] = {
    /* clang-format off */
    /*                   AVX2: stored, repacked    AVX-512                   Arm */
    {GGML_TYPE_IQ1_S,   {{ 56,  59}, {  0,   0}}, {{ 53,  56}, {  0,   0}}, 0},
    {GGML_TYPE_IQ1_M,   {{ 56,  61}, {  0,   0}}, {{ 51,  52}, {  0,   0}}, 0},
    {GGML_TYPE_IQ2_XXS, {{ 55,  58}, {  0,   0}}, {{ 58,  61}, {  0,   0}}, 0},
    {GGML_TYPE_IQ2_XS,  {{ 61,  65}, {  0,   0}}, {{ 57,  59}, {  0,   0}}, 0},
    {GGML_TYPE_IQ2_S,   {{ 54,  58}, {  0,   0}}, {{ 53,  56}, {  0,   0}}, 0},
    {GGML_TYPE_Q2_K,    {{ 21,  22}, {  0,   0}}, {{ 21,  22}, { 21,  13}}, 0},
    {GGML_TYPE_IQ3_XXS, {{ 80,  86}, {  0,   0}}, {{ 77,  81}, {  0,   0}}, 0},
    {GGML_TYPE_IQ3_S,   {{ 96, 106}, {  0,   0}}, {{ 94,  99}, {  0,   0}}, 0},
    {GGML_TYPE_Q3_K,    {{ 34,  36}, {  0,   0}}, {{ 33,  35}, {  0,   0}}, 0},
    {GGML_TYPE_IQ4_XS,  {{ 36,  38}, {  0,   0}}, {{ 33,  36}, {  0,   0}}, 0},
    {GGML_TYPE_MXFP4,   {{ 38,  40}, { 30,  20}}, {{ 37,  39}, { 27,   8}}, REPACKS},
    {GGML_TYPE_IQ4_NL,  {{ 40,  31}, { 29,  20}}, {{ 37,  23}, { 23,   8}}, REPACKS},
    {GGML_TYPE_Q4_0,    {{ 36,  28}, { 28,  20}}, {{ 34,  21}, { 24,   8}}, REPACKS | BATCHES},
    {GGML_TYPE_Q4_K,    {{ 24,  26}, { 22,  20}}, {{ 23,  25}, { 20,  10}}, REPACKS},
    {GGML_TYPE_Q4_1,    {{ 37,  39}, {  0,   0}}, {{ 38,  40}, {  0,   0}}, 0},
    {GGML_TYPE_Q5_0,    {{ 46,  35}, {  0,   0}}, {{ 39,  24}, {  0,   0}}, 0},
    {GGML_TYPE_Q5_K,    {{ 36,  38}, {  0,   0}}, {{ 34,  36}, {  0,   0}}, REPACKS},
    {GGML_TYPE_Q5_1,    {{ 42,  46}, {  0,   0}}, {{ 41,  44}, {  0,   0}}, 0},
    {GGML_TYPE_Q6_K,    {{ 29,  30}, {  0,   0}}, {{ 25,  26}, {  0,   0}}, REPACKS},
    {GGML_TYPE_Q8_0,    {{ 38,  23}, {  0,   0}}, {{ 32,  19}, {  0,   0}}, REPACKS | BATCHES},
    {GGML_TYPE_F32,     {{ 60,  27}, {  0,   0}}, {{ 54,  23}, {  0,   0}}, BATCHES},
    {GGML_TYPE_F16,     {{ 44,  24}, {  0,   0}}, {{ 35,  15}, {  0,   0}}, BATCHES},
    {GGML_TYPE_BF16,    {{ 60,  28}, {  0,   0}}, {{ 26,   9}, {  0,   0}}, 0},
    {GGML_TYPE_Q1_0,    {{ 29,  29}, {  0,   0}}, {{ 27,  28}, {  0,   0}}, 0},
    {GGML_TYPE_TQ1_0,   {{ 32,  33}, {  0,   0}}, {{ 32,  33}, {  0,   0}}, 0},
    {GGML_TYPE_TQ2_0,   {{ 13,  13}, {  0,   0}}, {{ 16,  17}, {  0,   0}}, 0},
    {GGML_TYPE_NVFP4,   {{ 51,  55}, {  0,   0}}, {{ 48,  50}, {  0,   0}}, 0},
    /* clang-format on */
};

/* From bench/ik_kernel_times.py, with ik_llama.cpp 8337e4cd3 built natively on a busy AVX-512 core. They stand for
 * every family. */
static const struct {
    int type;
    kernel_time time;
} IK_TIMES[] = {
    /* clang-format off */
    {GGML_TYPE_F32, {59, 19.2F}},         {GGML_TYPE_F16, {36, 12.6F}},         {GGML_TYPE_Q4_0, {39, 9.1F}},
    {GGML_TYPE_Q4_1, {36, 6.4F}},         {GGML_TYPE_Q5_0, {50, 7.3F}},         {GGML_TYPE_Q5_1, {48, 7.0F}},
    {GGML_TYPE_Q8_0, {33, 7.5F}},         {GGML_TYPE_Q2_K, {18, 6.6F}},         {GGML_TYPE_Q3_K, {30, 7.5F}},
    {GGML_TYPE_Q4_K, {32, 8.3F}},         {GGML_TYPE_Q5_K, {38, 6.6F}},         {GGML_TYPE_Q6_K, {40, 9.2F}},
    {GGML_TYPE_IQ2_XXS, {58, 7.5F}},      {GGML_TYPE_IQ2_XS, {66, 8.1F}},       {GGML_TYPE_IQ3_XXS, {82, 6.8F}},
    {GGML_TYPE_IQ1_S, {87, 6.5F}},        {GGML_TYPE_IQ4_NL, {34, 7.8F}},       {GGML_TYPE_IQ3_S, {105, 6.9F}},
    {GGML_TYPE_IQ2_S, {63, 6.2F}},        {GGML_TYPE_IQ4_XS, {23, 6.0F}},       {GGML_TYPE_IQ1_M, {84, 6.7F}},
    {GGML_TYPE_BF16, {30, 7.9F}},         {GGML_TYPE_MXFP4, {91, 7.1F}},        {133 /* Q6_0 */, {47, 6.9F}},
    {137 /* IQ2_K */, {19, 6.1F}},        {138 /* IQ3_K */, {28, 6.1F}},        {139 /* IQ4_K */, {26, 6.7F}},
    {140 /* IQ5_K */, {43, 8.9F}},        {141 /* IQ6_K */, {46, 8.7F}},        {144 /* IQ4_KS */, {26, 8.2F}},
    {145 /* IQ2_KS */, {27, 5.9F}},       {146 /* IQ4_KSS */, {30, 6.0F}},      {152 /* IQ5_KS */, {29, 6.2F}},
    {153 /* IQ2_KT */, {91, 7.4F}},       {154 /* IQ3_KT */, {95, 7.5F}},       {155 /* IQ4_KT */, {122, 9.4F}},
    {156 /* IQ3_KS */, {24, 6.0F}},       {157 /* IQ2_KL */, {29, 5.9F}},       {158 /* IQ1_KT */, {106, 7.9F}},
    {233 /* Q6_0_R4 */, {24, 7.5F}},      {337 /* IQ2_K_R4 */, {28, 11.4F}},    {338 /* IQ3_K_R4 */, {33, 13.8F}},
    {339 /* IQ4_K_R4 */, {28, 13.9F}},    {340 /* IQ5_K_R4 */, {35, 14.9F}},    {344 /* IQ4_KS_R4 */, {21, 10.9F}},
    {352 /* IQ5_KS_R4 */, {34, 13.9F}},
    /* clang-format on */
};

kernel_time type_kernel_time_in_ik(int type) {
    for (size_t i = 0; i < COUNT_OF(IK_TIMES); i++)
        if (IK_TIMES[i].type == type)
            return IK_TIMES[i].time;
    return (kernel_time){0};
}

static const type_times *listed(int type) {
    for (size_t i = 0; i < COUNT_OF(TIMES); i++)
        if (TIMES[i].type == type)
            return &TIMES[i];
    return NULL;
}

static layout_times times_on(cpu_family cpu, const type_times *row) {
    if (cpu != FAMILY_ARM)
        return cpu == FAMILY_AVX2 ? row->avx2 : row->avx512;
    float single = row->avx2.stored.single, repacked = row->arm & REPACKS ? single : 0;
    return (layout_times){{single, row->arm & BATCHES ? row->avx2.stored.batch : single},
                          {repacked * REPACKED_SHARE.single, repacked * REPACKED_SHARE.batch}};
}

bool type_is_timed(int type) {
    return listed(type) || type_kernel_time_in_ik(type).single > 0;
}

bool type_may_be_repacked(int type) {
    const type_times *row = listed(type);
    return row && (row->avx2.repacked.single > 0 || row->avx512.repacked.single > 0 || row->arm & REPACKS);
}

kernel_time type_kernel_time(int type, cpu_family cpu, int64_t columns, bool may_repack) {
    layout_times times = times_on(cpu, listed(listed(type) ? type : GGML_TYPE_IQ3_S));
    if (may_repack && times.repacked.single > 0)
        return times.repacked;
    float ending = ROW_TIME / (float)MAX(columns, 1) - ROW_TIME / TIMED_COLUMNS;
    return (kernel_time){times.stored.single + ending, times.stored.batch + ending};
}
