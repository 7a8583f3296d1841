/* A checkpoint as a GGUF. Opening does all the checks that need no pass over the weights. */
#pragma once

#include "convert/weights/weights.h"

/* Raise it when the same checkpoint would give other bytes, so that cached conversions are made again. */
enum { CONVERSION_VERSION = 2 };

typedef struct {
    const char *folder;
    const char *base;     /* for an adapter, its base's folder; NULL stands for the one that it names */
    const char *hub_name; /* where the folder came from, or NULL */
} conversion_input;

typedef struct {
    checkpoint source;
    architecture model;
    model_writer writer;
    tensor_origin *origins;
    const char *name;
    const char *foreign_cause; /* why llama.cpp's converter will do the work; the writer is then of no use */
    tensor_type type;          /* of most weights */
    uint64_t bytes;            /* of the GGUF; for that converter, a guess */
} conversion;

typedef struct {
    bool is_foreign;   /* it takes llama.cpp's converter */
    bool is_quantized; /* so its GGUF may be far larger than its weights' files */
} conversion_outlook;

/* Whether the small files describe a model that can be converted and run. The weights need not be there yet. */
bool conversion_is_possible(snug_context *context, conversion_input input, conversion_outlook *out);
/* For such a model, before a long download. */
bool conversion_check_converter(snug_context *context, conversion_input input);

/* `name` becomes general.name. Call conversion_close whatever the outcome. */
bool conversion_open(snug_context *context, conversion_input input, const char *name, conversion *job);
/* Unless the conversion is foreign, the file only grows meanwhile. */
bool conversion_fill(const conversion *job, output_file *file);
/* Open, fill, commit and close in one. */
bool conversion_write(const conversion *job, const char *path);
void conversion_close(conversion *job);
