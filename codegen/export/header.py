"""The C header of an exported library."""

from __future__ import annotations

import ctypes
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from ...base.dtypes import DType
from ...base.errors import FusileError
from ...base.exported import Description, ExportedPort
from ...base.limits import GPU_ALIGNMENT

PUBLIC_NAMES = ("create", "output_shapes", "run", "last_error", "destroy", "description")

_FIRST_WORDS = "/* The interface of a model that Fusile compiled"
_TEMPLATE = """\
{first_words} for {target}. */
#ifndef {guard}
#define {guard}

#include <stddef.h>
#include <stdint.h>

{types}
/* {memory} */
{inputs}

{outputs}

#ifdef __cplusplus
extern "C" {{
#endif

/* A handle serves one thread at a time. Every int result is 0 for success. */
typedef struct {prefix}_model {prefix}_model;

/* `options` may be NULL. {weights} */
int {prefix}_create({prefix}_model **model, const fusile_options *options);

/* Fills in each output's dtype, rank and shape. It reads no input's data, and leaves each output's `data` alone. */
int {prefix}_output_shapes({prefix}_model *model, const fusile_tensor *inputs, fusile_tensor *outputs);

/* The outputs must be as {prefix}_output_shapes describes them for these inputs, with memory of the caller's.
 * Where a size depends on the data, that gave a bound, and this writes the real size: so ask again before each run.
 * No output or buffer may overlap another tensor. {finishing} */
int {prefix}_run({prefix}_model *model, const fusile_tensor *inputs, fusile_tensor *outputs);

/* Why the handle's last failed call failed. With NULL: why this thread's {prefix}_create failed. */
const char *{prefix}_last_error(const {prefix}_model *model);

/* Frees all that the handle holds, and ends its threads. It takes NULL too. */
void {prefix}_destroy({prefix}_model *model);

/* The inputs, outputs, kernels and target, as JSON. */
extern const char {prefix}_description[];

#ifdef __cplusplus
}}
#endif

#endif
"""


def choose_prefix(library: Path, wanted: str | None) -> str:
    """By default, the file's stem without `lib`, made an identifier."""
    stem = re.sub(r"(?i)\.so(\.[0-9]+)*\Z", "", library.name)
    prefix = re.sub(r"\W|^(?=\d)", "_", stem.removeprefix("lib") or stem, flags=re.ASCII) if wanted is None else wanted
    if not isinstance(prefix, str) or not re.fullmatch(r"[A-Za-z_]\w*", prefix, re.ASCII):
        raise FusileError(f"the prefix must be a C identifier, but it is {prefix!r}")
    libc = ctypes.CDLL("libc.so.6")
    for name in (f"{prefix}_{name}" for name in PUBLIC_NAMES):
        if prefix == "fusile" or hasattr(libc, name):
            owner = "Fusile" if prefix == "fusile" else "the C library"
            raise FusileError(f"the prefix {prefix!r} would clash with {owner}'s own names; choose another prefix")
    return prefix


def check_replaceable(header: Path) -> None:
    """Its name is not one that the user gave, so it could be a header of the user's own."""
    if header.is_file() and not _FIRST_WORDS.encode().startswith(header.read_bytes()[: len(_FIRST_WORDS)]):
        raise FusileError(f"{header} is not a header that Fusile wrote; move it, or choose another prefix")


def header_text(description: Description) -> str:
    prefix, is_gpu, file = description.prefix, description.device == "cuda", description.weights_file
    memory = f"in the GPU's memory, at a multiple of {GPU_ALIGNMENT} bytes" if is_gpu else "aligned as its elements are"
    return _TEMPLATE.format(
        first_words=_FIRST_WORDS,
        prefix=prefix,
        guard=f"FUSILE_MODEL_{prefix}_H",
        target=description.target,
        types=Path(__file__).with_name("types.h").read_text(),
        memory=f"The tensors' positions. Each one's data is {memory}.",
        inputs="\n".join(_positions(f"{prefix.upper()}_INPUT", description.inputs)),
        outputs="\n".join(_positions(f"{prefix.upper()}_OUTPUT", description.outputs)),
        weights="The weights are in the library." if file is None else f"The weights are in {_in_comment(file)}.",
        finishing="The work is enqueued on the handle's stream." if is_gpu else "It returns when the work is done.",
    )


def _positions(stem: str, ports: Sequence[ExportedPort]) -> Iterator[str]:
    yield f"#define {stem}_COUNT {len(ports)}"
    taken = {"COUNT"}
    for position, port in enumerate(ports):
        name = re.sub(r"[^A-Z0-9]+", "_", port.name.upper()).strip("_") or str(position)
        while name in taken:
            name += f"_{position}"
        taken.add(name)
        notes = [f"{port.name}: {DType(port.dtype)}[{', '.join(map(str, port.shape))}]"]
        notes += ["updated in place"] * port.is_buffer
        notes += ["a fusile_tensor of zeros stands for its default"] * (port.default_offset is not None)
        yield f"#define {stem}_{name} {position} /* {_in_comment('; '.join(notes))} */"


def _in_comment(text: str) -> str:
    """Names come from the model, so they must not end the comment, open another, or spell a trigraph."""
    return re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", " ", text.encode("unicode_escape").decode())
