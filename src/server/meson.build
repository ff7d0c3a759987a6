server_main = files('main.c')
