/* The `cluster` section. */
#pragma once

#include "policy/config.h"
#include "policy/document.h"

/* Of its service in Nomad's catalogue, and the prefix of all that it stores. */
const char *cluster_name(const Config *config);
/* NULL outside a cluster. */
const char *cluster_node_name(const Config *config);
bool cluster_allows_tier(const Config *config, Boundary boundary);
/* Adds the files that the section names, unless they are there. */
void cluster_list_files(const Config *config, GPtrArray *paths);

/* What the schema cannot say. */
MUST_CHECK bool check_cluster(const Node *section, GError **error);
