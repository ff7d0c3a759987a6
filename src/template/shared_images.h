/* Templates' images in a cluster's storage. Each is a parcel, whose receipt is in a fact named by
 * the image's digest. A description is in template.json's form, with its "image". */
#pragma once

#include "store/facts.h"
#include "template/catalog.h"

bool image_is_here(const json_t *description);
/* Sends this node's copy, unless the cluster has a sound one. A built-in image is large, so it is
 * only sent if the nodes have different ones. */
MUST_CHECK bool image_share(Facts *facts, const json_t *description, GError **error);
/* Makes sure that this node has the image of a template that is loaded. The launcher gets it only
 * once it has proved to have the template's digest. */
MUST_CHECK bool image_fetch(Facts *facts, int launcher_fd, const Template *template,
                            GError **error);
/* For another node's description: names the image as it is, or can be, here. */
void image_localize(json_t *description);
/* Tells the cluster which built-in images this node has. */
MUST_CHECK bool images_announce(Facts *facts, GError **error);
/* Removes those whose digests are not keys of `in_use`, and that nobody has shared for days. */
MUST_CHECK bool images_prune(Facts *facts, const json_t *in_use, GError **error);
