/* A checkpoint of the hub as a folder whose shards have their headers and their lengths, but holes for weights. That is
 * enough to plan its conversion. */
#pragma once

#include "hub/hub.h"

/* The small files, `described`, are in hub->folder already. */
bool outline_write(hub_repository *hub, hub_files described, hub_files shards, const char *folder);
