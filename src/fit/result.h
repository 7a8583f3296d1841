/* The result of `fit`. docs/fit.md lists its keys. */
#pragma once

#include "fit/check.h"

/* Hashes every input. Gives the hashes of the model's parts. */
const digest *fit_describe_inputs(pool *memory, const fit_inputs *inputs, const curvature_provider *provider,
                                  json_t *result);
/* `experts`. All ranks call it. */
bool fit_describe_experts(const model_curvature *curvature, json_t *result);
/* `output`, `kinds`, `tensors`, `predicted_kld` and `recipe`, of the `index`th file. */
bool fit_describe_file(const fit_crew *crew, const plan *choices, size_t index, const char *path, json_t *into);
bool fit_describe_held_out(const fit_crew *crew, const fit_proof *proof, json_t *into);
/* That, and `self_check`. */
bool fit_describe_proof(const fit_crew *crew, const fit_draft *draft, const fit_proof *proof, json_t *into);
/* `frontier`, through the point at which this plan was proved; and the experts' routing. */
bool fit_describe_model(const fit_crew *crew, const plan *choices, proof_figures proved, json_t *result);
