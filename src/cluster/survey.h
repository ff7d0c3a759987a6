/* Asks every node the same question at once, in a client's name. */
#pragma once

#include "cluster/members.h"
#include "cluster/origin.h"
#include "http/body.h"

typedef struct {
    Peer peer;
    HttpHead *reply;     /* NULL if it did not answer */
    GByteArray *content; /* unless that was left to be read from `reader` */
    Stream *link;
    HttpBodyReader reader;
} Answer;

typedef struct {
    const char *target;
    const HttpHead *credentials; /* the client's request */
    bool is_e2b;                 /* so its key is in X-API-Key */
    Origin origin;
    Wait wait;
    bool streams; /* leaves the content of each 200 unread */
} Question;

/* Of Answer, by the nodes' names. This node is asked first, and if it refuses, no other is. So a
 * refusal is recorded once. `ret_own` is its answer. */
GArray *survey(Cluster *cluster, const Question *question, const Answer **ret_own);
bool answer_is_good(const Answer *answer);
/* NULL unless it is good, and JSON. */
json_t *answer_json(const Answer *answer);
/* An array of the names of the nodes that gave no good answer. */
json_t *survey_gaps(const GArray *answers);
