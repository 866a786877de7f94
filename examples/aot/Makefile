FUSILE ?= $(or $(wildcard ../../.venv/bin/fusile),fusile)
TARGET ?= host
CFLAGS ?= -std=c99 -O2 -Wall -Wextra

.PHONY: run clean

run: build/main
	build/main

# $ORIGIN lets the program find the library beside itself, wherever the two are copied.
build/main: main.c build/libcorners.so
	$(CC) $(CFLAGS) -Ibuild main.c -Lbuild -lcorners -Wl,-rpath,'$$ORIGIN' -o $@

# This writes build/corners.h too.
build/libcorners.so: model.py
	mkdir -p build
	$(FUSILE) compile model.py:graph --target $(TARGET) -o $@

clean:
	rm -rf build
