/* The importance matrix that a release's baselines are made with. */
#pragma once

#include "curvature/provider.h"

/* The name by which the matrix of a calibration goes. It ends up in published files. */
const char *importance_dataset(const curvature_provider *provider);
/* Fills in `provider->importance` from its finished calibration, unless it began with one. All ranks call it. */
bool importance_find(curvature_provider *provider);
