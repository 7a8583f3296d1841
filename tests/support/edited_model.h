/* Changing the weights of a tiny F32 model where it lies. */
#pragma once

#include "support.h"

/* Multiplies the tensor's weights from `first` up to `end`, or to its own end if that comes sooner. */
void scale_weights(fixture *test, const char *path, const char *tensor, int64_t first, int64_t end, float factor);
