"""From a prompt to tokens, and from a token to its bytes, by a tokenizer.json or a GGUF file's metadata."""

import json
import re
import sys
import time
from collections.abc import Iterable, Mapping
from typing import Any, NoReturn

import jinja2.sandbox
import tokenizers

from fusile import FusileError

# A byte-level vocabulary spells the bytes that print as themselves, and the others as the characters from U+0100 on.
PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
BYTE_OF = {chr(byte): byte for byte in PRINTABLE}
BYTE_OF |= {chr(0x100 + number): byte for number, byte in enumerate(sorted({*range(0x100)} - {*PRINTABLE}))}

# The patterns that cut text into words, one after the other, by the name that GGUF has for them.
GPT_2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
LLAMA_3 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
SPLITTERS = {
    "default": [r"[\p{P}$+<=>^~|]+", GPT_2, r"\p{N}+", r"[0-9]{3}"],
    "gpt-2": [GPT_2],
    "llama-bpe": [LLAMA_3],
    "smollm": [r"\p{N}", GPT_2],
}
NORMAL, UNKNOWN, CONTROL, USER_DEFINED = 1, 2, 3, 4  # GGUF's kinds of token.
# GGUF files often name only one of a model's end tokens.
USUAL_ENDS = ("<|eot_id|>", "<|eom_id|>", "<|end_of_text|>", "<|im_end|>", "<|endoftext|>")


class Tokenizer:
    def __init__(
        self, description: Mapping[str, Any], template: Any, ends: Iterable[Any], bos_token: str, eos_token: str
    ) -> None:
        """`description` is what a tokenizer.json holds."""
        try:
            plain = tokenizers.Tokenizer.from_str(json.dumps({**description, "padding": None, "truncation": None}))
            self._texts = {number: text for text, number in description["model"]["vocab"].items()}
        except Exception as error:  # `tokenizers` raises nothing narrower.
            raise FusileError(f"cannot read the model's tokenizer: {error}") from None
        self._encoder = plain.compile() if hasattr(plain, "compile") else plain  # Its version 1 needs this step.
        self._is_byte_level = "ByteLevel" in json.dumps(description.get("decoder"))
        added = description.get("added_tokens", [])
        self._added = {each["id"]: b"" if each["special"] else each["content"].encode() for each in added}
        self._template, self._marks = template, {"bos_token": bos_token, "eos_token": eos_token}
        self.end_tokens = {end for end in ends if isinstance(end, int)}
        self.end_tokens |= {each["id"] for each in added if each["content"] == eos_token}

    def encode(self, prompt: str, *, raw: bool = False) -> list[int]:
        if not prompt:
            raise FusileError("the prompt is empty")
        if re.search("[\ud800-\udfff]", prompt):  # Python reads bad bytes on the command line as these.
            raise FusileError("the prompt is not valid UTF-8")
        if not raw and not self._template:
            print("note: the model has no chat template, so it continues the prompt as it is", file=sys.stderr)
            raw = True
        text = prompt if raw else self._as_chat(prompt)
        if tokens := [*map(int, self._encoder.encode(text, add_special_tokens=raw).ids)]:
            return tokens
        raise FusileError("the prompt is empty: it gives no tokens")

    def piece(self, token: int) -> bytes:
        """What a token adds to the text. A special one, or one that only pads the vocabulary, adds nothing."""
        if token in self._added:
            return self._added[token]
        text = self._texts.get(token, "")
        if self._is_byte_level:
            return bytes(map(BYTE_OF.__getitem__, text)) if BYTE_OF.keys() >= {*text} else text.encode()
        return bytes.fromhex(text[3:5]) if re.fullmatch("<0x[0-9A-F]{2}>", text) else text.replace("▁", " ").encode()

    def _as_chat(self, prompt: str) -> str:
        def refuse(message: str) -> NoReturn:
            raise ValueError(message)

        # A template is code that came with the model.
        sandbox = jinja2.sandbox.ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        names = {"raise_exception": refuse, "strftime_now": time.strftime, "tools": None, **self._marks}
        try:
            template = sandbox.from_string(self._template, names)
            return template.render(messages=[{"role": "user", "content": prompt}], add_generation_prompt=True)
        except Exception as error:
            raise FusileError(f"the model's chat template failed: {error}; --raw does without it") from None


def gguf_tokenizer(metadata: Mapping[str, Any]) -> Tokenizer:
    given = {key.removeprefix("tokenizer.ggml."): value for key, value in metadata.items()}
    try:
        return _from_gguf(given)
    except KeyError as key:
        raise FusileError(f"the GGUF file has no tokenizer.ggml.{key.args[0]}, which its tokenizer needs") from None
    except (AttributeError, IndexError, TypeError, ValueError) as error:
        raise FusileError(f"the GGUF file's tokenizer is malformed: {error}") from None


def _from_gguf(given: Mapping[str, Any]) -> Tokenizer:
    texts = given["tokens"]
    numbers = {text: number for number, text in enumerate(texts)}
    kinds = given.get("token_type", [NORMAL] * len(texts))
    if given["model"] == "gpt2":
        description, defaults = _byte_level(given, numbers), {"add_bos_token": given.get("pre") == "llama-bpe"}
    elif given["model"] == "llama":
        description = _sentencepiece(given, numbers)
        defaults = {"add_bos_token": True, "bos_token_id": 1, "eos_token_id": 2}
    else:
        raise FusileError(f"tokenizer.ggml.model is {given['model']!r}, but only 'gpt2' or 'llama' is supported")
    given = {**defaults, **given}
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    description["added_tokens"] = [
        {"id": numbers[text], "content": text, "special": kind != USER_DEFINED, **flags}
        for text, kind in zip(texts, kinds, strict=True)
        if kind in (UNKNOWN, CONTROL, USER_DEFINED)
    ]
    bos, eos = (texts[given[key]] if key in given else "" for key in ("bos_token_id", "eos_token_id"))
    if given["add_bos_token"] and bos:
        start = [{"SpecialToken": {"id": bos, "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}]
        marks = {bos: {"id": bos, "ids": [numbers[bos]], "tokens": [bos]}}
        templates = {"single": start, "pair": [*start, {"Sequence": {"id": "B", "type_id": 1}}]}
        description["post_processor"] = {"type": "TemplateProcessing", **templates, "special_tokens": marks}
    ends = [*(given.get(f"{name}_token_id") for name in ("eos", "eot", "eom")), *map(numbers.get, USUAL_ENDS)]
    return Tokenizer({"version": "1.0", **description}, given.get("tokenizer.chat_template"), ends, bos, eos)


def _byte_level(given: Mapping[str, Any], numbers: dict[str, int]) -> dict[str, Any]:
    if (name := given.get("pre", "default")) not in SPLITTERS:
        raise FusileError(f"tokenizer.ggml.pre is {name!r}, but only {', '.join(SPLITTERS)} are supported")
    split = {"type": "Split", "behavior": "Isolated", "invert": False}
    as_bytes = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}
    steps = [*({**split, "pattern": {"Regex": pattern}} for pattern in SPLITTERS[name]), as_bytes]
    merges = [pair.split(" ") for pair in given["merges"]]
    return {
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": steps},
        "model": {"type": "BPE", "vocab": numbers, "merges": merges, "ignore_merges": name == "llama-bpe"},
        "decoder": as_bytes,
    }


def _sentencepiece(given: Mapping[str, Any], numbers: dict[str, int]) -> dict[str, Any]:
    """SentencePiece joins any two neighbours that spell a token, those of the highest score first."""
    scores = dict(zip(given["tokens"], given["scores"], strict=True))
    cuts = [
        (text[:n], text[n:]) for text in sorted(scores, key=lambda text: -scores[text]) for n in range(1, len(text))
    ]
    merges = [pair for pair in cuts if pair[0] in numbers and pair[1] in numbers]
    steps = [{"type": "Prepend", "prepend": "▁"}] if given.get("add_space_prefix", True) else []
    steps.append({"type": "Replace", "pattern": {"String": " "}, "content": "▁"})
    return {
        "normalizer": {"type": "Sequence", "normalizers": steps},
        "model": {"type": "BPE", "vocab": numbers, "merges": merges, "byte_fallback": True},
    }
