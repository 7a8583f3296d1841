#include "kernel/integer.h"

#include <ggml.h>
#include <math.h>
#include <string.h>

static float value_at(const block_packing *job, int vector, int place) {
    if (vector >= job->vectors || place >= job->depth)
        return 0;
    return job->across ? job->values[place * job->stride + vector] * (job->factors ? job->factors[place] : 1)
                       : job->values[vector * job->stride + place];
}

static void put_number(panel_block *block, int size, int vector, int place, int number) {
    char *at = (char *)&block->words[place * size / 4][vector] + place * size % 4;
    if (size == 1)
        *(uint8_t *)at = (uint8_t)number;
    else
        memcpy(at, &(int16_t){(int16_t)number}, sizeof(int16_t));
}

static int number_at(const panel_block *block, int size, int64_t vector, int64_t place, bool is_unsigned) {
    const char *at = (const char *)&block->words[place * size / 4][vector] + place * size % 4;
    if (size == 1)
        return is_unsigned ? *(const uint8_t *)at : *(const int8_t *)at;
    int16_t number;
    memcpy(&number, at, sizeof number);
    return number;
}

static int half_of(int place) {
    return place / 2 % 2;
}

/* The magnitude that becomes the form's levels, if the longer half is to be LONGEST_HALF long at most. */
static float reach_for_short_sums(const block_packing *job, int vector, float largest) {
    float unit = largest > 1e-30F ? 1 / largest : 0, squares[4] = {0};
    for (int place = 0; place < job->form.block; place++) {
        float value = value_at(job, vector, place) * unit;
        squares[place % 4] = fmaf(value, value, squares[place % 4]);
    }
    float length = sqrtf(fmaxf(squares[0] + squares[1], squares[2] + squares[3]));
    return largest * fmaxf(1, length * ((float)job->form.levels / LONGEST_HALF));
}

static void pack_vector(const block_packing *job, int vector, panel_block *out, int offset) {
    integer_form form = job->form;
    float largest = 0, poison = 0;
    for (int place = 0; place < form.block; place++) {
        largest = fmaxf(largest, fabsf(value_at(job, vector, place)));
        poison += 0 * value_at(job, vector, place);
    }
    if (form.short_sums)
        largest = reach_for_short_sums(job, vector, largest);
    float inverse = largest > 1e-30F ? (float)form.levels / largest : 0, scale = largest / (float)form.levels;
    out->scales[vector] = poison + (form.half_scale ? ggml_fp16_to_fp32(ggml_fp32_to_fp16(scale)) : scale);
    int32_t undoing[2] = {0};
    for (int place = 0; place < form.block; place++) {
        int number = poison == 0 ? (int)nearbyintf(value_at(job, vector, place) * inverse) : 0;
        put_number(out, form.size, vector, place, number + offset);
        undoing[half_of(place)] -= left_offset(form) * number;
    }
    out->offsets[vector] =
        form.short_sums ? (int32_t)((uint16_t)undoing[0] | (uint32_t)undoing[1] << 16) : undoing[0] + undoing[1];
}

static void pack(const block_packing *job) {
    for (int vector = 0; vector < PANEL_VECTORS; vector++) {
        if (job->left)
            pack_vector(job, vector, job->left, left_offset(job->form));
        if (job->right)
            pack_vector(job, vector, job->right, 0);
    }
}

/* Short sums wrap, as those of the vector twins do. */
static int32_t without_offset(integer_form form, const int32_t halves[2], int32_t offset) {
    if (!form.short_sums)
        return halves[0] + halves[1] + offset;
    return (int16_t)(halves[0] + (int16_t)offset) + (int16_t)(halves[1] + (offset >> 16));
}

static float dot_product(const panel_product *job, int64_t row, int64_t column) {
    integer_form form = job->form;
    const char *left = (const char *)job->left;
    const char *right = (const char *)job->right + column / PANEL_VECTORS * job->panel_bytes;
    column %= PANEL_VECTORS;
    float total = 0;
    for (int64_t index = 0; index * form.block < job->depth; index++) {
        const panel_block *a = (const void *)(left + index * panel_block_bytes(form));
        const panel_block *b = (const void *)(right + index * panel_block_bytes(form));
        int32_t halves[2] = {0};
        for (int place = 0; place < form.block; place++)
            halves[half_of(place)] += number_at(a, form.size, row, place, left_offset(form) > 0) *
                                      number_at(b, form.size, column, place, false);
        int32_t sum = without_offset(form, halves, b->offsets[column]);
        total = fmaf((float)sum * a->scales[row], b->scales[column], total);
    }
    return total;
}

static void multiply(const panel_product *job) {
    for (int64_t row = 0; row < job->rows; row++)
        for (int64_t column = 0; column < job->columns; column++) {
            float *c = &job->c[row * job->c_stride + column];
            *c = dot_product(job, row, column) + (job->accumulate ? *c : 0);
        }
}

const integer_kernels integer_kernels_scalar = {pack, multiply};
