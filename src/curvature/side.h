/* One side of the curvature: symmetric, positive semi-definite, of any scale, perhaps with zeros on its diagonal. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef struct {
    int64_t size;
    const float *diagonal; /* NULL: ones */
    const float *matrix; /* [size × size], of which the lower triangle is read; NULL where only the diagonal is known */
    float damping;       /* of a matrix, as its sample calls for; 0: the usual */
    bool is_packed;      /* the matrix holds only that triangle, row after row */
} curvature_side;
