/* The text under data/, compiled into the library. */
#pragma once

#include "base/context.h"

typedef struct {
    const char *path; /* "calibration/prose/lake-baikal.txt" */
    const char *content;
} built_in_file;

/* Written by the build, sorted by path; ends with NULLs. */
extern const built_in_file BUILT_IN_FILES[];

typedef struct {
    const char *name;
    int share; /* of the tokens, in per cent */
} built_in_domain;

/* `name` reads "prose/lake-baikal.txt". */
built_in_domain built_in_domain_of(const char *name);

/* Whether a request with these sources reads nothing else. */
bool built_in_is_all_of(snug_strings sources);
