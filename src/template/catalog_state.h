/* What catalog.c and shared_catalog.c share. */
#pragma once

#include "base/wait.h"
#include "template/catalog.h"

struct Catalog {
    int launcher_fd;
    pthread_mutex_t mutex;
    json_t *state;
    GHashTable *loaded;  /* the Templates that hold a stored image */
    bool knows_holders;  /* not until every snapshot has been read */
    struct Facts *facts; /* NULL unless it is a cluster's */
};

/* With the lock held: makes `state`, a changed copy, the catalog. */
MUST_CHECK bool catalog_save(Catalog *catalog, json_t *state, GError **error);

/* Changes one template in a copy of the state. May be called again. */
typedef bool (*CatalogEdit)(json_t *state, const void *context, GError **error);
MUST_CHECK bool shared_catalog_change(Catalog *catalog, const char *id, CatalogEdit edit,
                                      const void *context, GError **error);
/* Brings what `reference` may stand for up to date. Does nothing outside a cluster. */
MUST_CHECK bool shared_catalog_refresh(Catalog *catalog, const char *owner, const char *reference,
                                       GError **error);
