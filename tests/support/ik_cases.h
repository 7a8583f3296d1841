/* A matrix that ik_llama.cpp has encoded in each of its types, and decoded again. */
#pragma once

#include "support/support.h"
#include "types/tensor_type.h"

enum { IK_CASE_ROWS = 8, IK_CASE_COLUMNS = 512, IK_CASE_COUNT = 22 };

typedef struct {
    tensor_type type;
    const uint8_t *bytes;
    const float *values;
    double error; /* squared, relative to the source */
} ik_case;

typedef struct {
    const float *source;
    ik_case items[IK_CASE_COUNT];
    size_t count;
} ik_cases;

/* Skips the test if they are not here. */
ik_cases ik_cases_read(fixture *test);
