/* A web server on loopback that serves the working folder's "site", and misbehaves as told. A folder is served as its
 * file .list, or as .listN for the query cursor=N. */
#pragma once

#include "base/text.h"
#include "support/support.h"

#include <pthread.h>

/* Each applies to files whose names end in .safetensors or .gguf. */
typedef struct {
    const char *path_has;    /* or else to paths that hold this */
    const char *unless;      /* the request holds this */
    int times;               /* 0: for good */
    const char *headers;     /* of the reply, each with its CRLF */
    int status;              /* in place of the file */
    const char *redirect_to; /* another server's address */
    size_t cut_after;        /* bytes of each reply */
    size_t never_past;       /* an offset in the file */
    bool ignore_range;
} mock_faults;

typedef struct {
    char address[64];
    int listener;
    pthread_t thread;
    pthread_mutex_t mutex;
    mock_faults faults;
    text requests;
} mock_hub;

void mock_hub_start(mock_hub *hub);
/* Does nothing to one that is zeroed or stopped. */
void mock_hub_stop(mock_hub *hub);
void mock_hub_misbehave(mock_hub *hub, mock_faults faults);
/* The headers of every request since the last call. */
const char *mock_hub_requests(fixture *test, mock_hub *hub);

/* Publishes the files of `folder` as a commit of the repository owner/model, to which `revision` then points. */
void mock_hub_publish(fixture *test, const char *folder, const char *revision, const char *commit);
