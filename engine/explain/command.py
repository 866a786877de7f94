"""Explain a model without loading it, so that any machine can do so for any target."""

from __future__ import annotations

from ...base.target import Target
from ...ir import host
from ..compiler import compile_source, generating_code
from ..sources import Source
from .page import page
from .recording import Recording
from .text import explanation


def explain(source: Source, target: Target, threads: int, *, as_page: bool) -> str:
    recording = Recording(with_listings=as_page)
    module, code = compile_source(source, target, before_pass=recording)
    if as_page:
        with generating_code(source, target):
            assembly = code.assembly()
        return page(recording, module, assembly, target, threads)
    return explanation(recording.flow, host.program_of(module), threads)
