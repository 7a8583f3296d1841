/* ik_llama.cpp's types, as data that both the decoder and the packer read.
 *
 * A weight is unit · multiple · level. The unit belongs to the row, or to the block where rows have no header. Each
 * span has a multiple and a shift bit. Each group of weights has a code, which stands for its levels. */
#pragma once

#include "types/tensor_type.h"

enum { IK_BLOCK = 256, IK_INDEX_BITS = 8, IK_MOST_PLANES = 7 };

typedef enum {
    CODES_EVEN,  /* the level is the code less 32, and the unit is the only scale */
    CODES_TABLE, /* the shift bit adds `shift` to the span's levels */
    CODES_PAIRS,
    CODES_TRELLIS,        /* the code seeds a generator of levels; the shift bit is the seed's highest */
    CODES_TRELLIS_SIGNED, /* it gives only their sizes */
} ik_code_kind;

typedef enum {
    MULTIPLES_FROM_LOWEST,
    MULTIPLES_ODD_FROM_LOWEST,
    MULTIPLES_ODD_WITH_SIGN, /* four bits of size, and then the sign */
    MULTIPLES_SIGNED_BYTE,
    MULTIPLES_FROM_IQ4_TABLE,
} ik_multiple_kind;

/* What the numbers in a block mean. A type and its _R4 form share this. */
typedef struct {
    ik_code_kind codes;
    int group, span, code_bits;
    ik_multiple_kind multiples;
    int lowest_multiple;
    const int8_t *levels; /* of each code */
    int shift;
    /* For three types, ik_llama.cpp's products and its dequantizer disagree. */
    float product_gain;             /* products multiply the unit by this; 0 stands for 1 */
    const float *dequantizer_cubic; /* in the code, lowest power first, where products use `levels` */
} ik_scheme;

typedef enum { CODE, CODE_HIGH_BYTE, SIGN, MULTIPLE, SHIFT, IK_FIELD_COUNT } ik_field;

/* Some bits of every number of a field. Those of number i lie at bit `first` of the block, plus strides[k] for each bit
 * k that is set in i, plus row_stride for each earlier row of the group. No byte holds bits of two rows. */
typedef struct {
    ik_field field;
    int lowest_bit, width, first, strides[IK_INDEX_BITS], row_stride;
} ik_plane;

typedef struct {
    const ik_scheme *scheme;
    ik_plane planes[IK_MOST_PLANES];
    bool is_folded; /* IQ4_KSS: the planes describe its block once that is unfolded */
} ik_format;

extern const ik_format q6_0_format, q6_0_r4_format, iq6_k_format, iq2_kl_format, iq4_kss_format;
extern const ik_format iq2_k_format, iq3_k_format, iq4_k_format, iq5_k_format;
extern const ik_format iq2_k_r4_format, iq3_k_r4_format, iq4_k_r4_format, iq5_k_r4_format;
extern const ik_format iq2_ks_format, iq3_ks_format, iq4_ks_format, iq5_ks_format, iq4_ks_r4_format, iq5_ks_r4_format;
extern const ik_format iq1_kt_format, iq2_kt_format, iq3_kt_format, iq4_kt_format;

/* The numbers of one row's block. */
typedef struct {
    uint8_t of[IK_FIELD_COUNT][IK_BLOCK];
} ik_fields;

/* Where one row's block and its unit lie, in bytes from the start of the matrix. */
typedef struct {
    uint64_t block, unit;
    int row_in_group;
    bool unit_is_float;
} ik_place;

ik_place ik_place_of(const tensor_type *type, int64_t columns, int64_t row, int64_t block);
void ik_read_fields(const ik_format *format, const uint8_t *block, int row_in_group, ik_fields *fields);
/* Touches no byte of another row. */
void ik_write_fields(const ik_format *format, const ik_fields *fields, int row_in_group, uint8_t *block);

int ik_multiple(const ik_scheme *scheme, int code);
/* The levels of one group, without signs where those are stored apart. */
void ik_trellis_levels(const ik_scheme *scheme, int shift_bit, int code, int8_t *levels);

typedef enum { AS_DEQUANTIZED, AS_MULTIPLIED } ik_reading;
void ik_decode_row(const tensor_type *type, const ik_format *format, ik_reading reading, const uint8_t *matrix,
                   int64_t row, float *values, int64_t columns);
