/* The gradient that starts the backward pass. Private to the curvature files. */
#pragma once

#include "graph/head.h"

/* One thread's room, and what its last row says about the head itself. */
typedef struct {
    float *logits, *decoded;
    float *row_weights;   /* [vocabulary]: Σ p (1 - p) over the positions, times the logits' scale squared */
    float *token_weights; /* [length]: 1 - Σ p² */
    float *masses;        /* of stretches of the vocabulary */
} seed_room;

bool seed_room_make(pool *memory, const model_head *head, int64_t longest_row, seed_room *room);
/* Adds to gradient[length × width] random vectors whose covariance is the Fisher information of the hidden states. */
bool seed_gradients(snug_context *context, const model_head *head, const float *hidden, int64_t length, uint64_t seed,
                    seed_room *room, float *gradient);
