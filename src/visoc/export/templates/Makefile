# Set CC for another toolchain. On the board, `make check` is `./example --check $name.vector`.
ifeq ($$(origin CC),default)
CC := $compiler
endif
CFLAGS ?= -std=c99 -O2 -Wall -Wextra
EMULATOR ?= $emulator
LDFLAGS ?= $linking

example: example.c $name.h $name.o
	$$(CC) $$(CFLAGS) example.c $name.o $$(LDFLAGS) -o example

check: example
	$$(EMULATOR) ./example --check $name.vector

.PHONY: check
