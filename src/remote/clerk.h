/* The provider's control plane: the clerk's orders of wire/remote.h. */
#pragma once

#include "remote/provider.h"

MUST_CHECK json_t *clerk_serve(Provider *provider, const json_t *order, GError **error);
