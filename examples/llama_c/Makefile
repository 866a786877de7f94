PYTHON ?= $(or $(wildcard ../../.venv/bin/python),python3)
CFLAGS ?= -std=c99 -O2 -Wall -Wextra
BUILD ?= build
# What llama.py takes, such as: make FLAGS="--model smollm2.gguf" PROMPT="Name three birds."
FLAGS ?=
export PROMPT ?= Why is the sky blue?

.PHONY: run clean always

run: $(BUILD)/generate
	tokens=$$($(PYTHON) ../llama.py $(FLAGS) --tokenize --prompt="$$PROMPT") && $< $$tokens

# $ORIGIN lets the program find the library beside itself, wherever the two are copied.
$(BUILD)/generate: main.c step.h $(BUILD)/net_facts.h
	$(CC) $(CFLAGS) -I$(BUILD) main.c -L$(BUILD) -lnet -Wl,-rpath,'$$ORIGIN' -o $@

# This writes libnet.so and net.h too.
$(BUILD)/net_facts.h: $(BUILD)/flags
	$(PYTHON) ../llama.py $(FLAGS) --export $(BUILD)

# It changes when FLAGS do, so that the library is not another model's.
$(BUILD)/flags: always
	@mkdir -p $(BUILD) && echo $(FLAGS) | cmp -s - $@ || echo $(FLAGS) > $@

clean:
	rm -rf build
