volume_sources = files('main.c', 'operations.c')
volume_needs = [wire, call_filter]
