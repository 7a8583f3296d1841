/* Which of a repository's GGUFs a name means. Files are told apart by their names, as llama.cpp does it. */
#pragma once

#include "hub/listing.h"
#include "hub/name.h"

bool hub_has_model(hub_files files);
/* Gives all its parts, in order. A name without a tag or a file means the most exact model. */
bool hub_choose_model(pool *memory, hub_files files, const hub_name *name, hub_files *parts);
/* A name without a tag or a file means the one that llama.cpp would take for the file `model`, which may be NULL. */
bool hub_choose_projector(pool *memory, hub_files files, const hub_name *name, const char *model, hub_files *parts);
