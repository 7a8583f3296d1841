/* Models whose header is well formed and whose content is not. */
#pragma once

#include "support.h"

typedef enum {
    REMOVE,     /* a key or a tensor */
    SET_COUNT,  /* a key becomes this 32-bit whole number */
    SET_REAL,   /* or this float */
    SET_WORD,   /* or `word` */
    SET_LIST,   /* or a list of `length` such whole numbers */
    SET_BYTES,  /* or of `length` bytes */
    SET_TYPE,   /* a tensor takes this type, and its weights become zeros */
    SET_EXTENT, /* or this extent in the dimension `length`, likewise */
    SET_WEIGHTS /* an F32 tensor holds only this value */
} damage_kind;

typedef struct {
    const char *name;
    damage_kind kind;
    double value;
    int length;
    const char *word;
} damage;

/* Replaces any file at `path`. */
void damage_model(fixture *test, const char *whole, const char *path, damage change);
