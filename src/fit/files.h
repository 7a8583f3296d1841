/* The leader's last stages, for each file of a fit: allocation, rounded tensors, file and proof. */
#pragma once

#include "fit/ranks.h"

/* The files appear together at the end. The first also speaks for the model in `result`. */
bool fit_make_files(const fit_crew *crew, model_writer *header, const plan *choices, json_t *result);
