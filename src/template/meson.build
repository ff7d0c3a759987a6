template = declare_dependency(
  link_with: static_library('template', 'snapshot.c', 'template.c', dependencies: base),
  dependencies: base)

catalog = declare_dependency(
  link_with: static_library('catalog', 'catalog.c', 'images.c', 'names.c',
    'shared_catalog.c', 'shared_images.c',
    dependencies: [template, wire, openssl, store]),
  dependencies: [template, wire, openssl, store])
