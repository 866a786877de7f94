"""Expressions as text, for messages and for the IR."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from .polynomial import Atom, Call, Dim, Expr, Symbol, Var


def format_dim(
    dim: Dim,
    name_of: Callable[[Symbol | Var], str] = lambda leaf: leaf.name,
    operators: tuple[str, str] = ("//", "%"),
) -> str:
    """Write `dim` with Python's precedence. `operators` spells floor division and mod."""

    def operand(value: Dim) -> str:
        atom = value.atom if isinstance(value, Expr) else None
        bare = isinstance(value, int) or (atom is not None and not _is_infix(atom))
        return whole(value) if bare else f"({whole(value)})"

    def factor(atom: Atom, alone: bool) -> str:
        if not isinstance(atom, Call):
            assert isinstance(atom, Symbol | Var)
            return name_of(atom)
        if not _is_infix(atom):
            return f"{atom.function}({', '.join(map(whole, atom.arguments))})"
        text = f" {operators[atom.function == 'mod']} ".join(map(operand, atom.arguments))
        return text if alone else f"({text})"

    def whole(value: Dim) -> str:
        if not isinstance(value, Expr):
            return str(value)
        text = ""
        for monomial, coefficient in sorted(value.terms, key=lambda term: term[1] < 0):
            alone = len(monomial) == 1 and (coefficient == 1 or (coefficient == -1 and bool(text)))
            factors = [factor(atom, alone) for atom in monomial]
            if abs(coefficient) != 1 or not factors:
                factors.append(str(abs(coefficient)))
            sign = (" - " if text else "-") if coefficient < 0 else (" + " if text else "")
            text += sign + " * ".join(factors)
        return text

    return whole(dim)


def _is_infix(atom: Atom) -> bool:
    return isinstance(atom, Call) and atom.function in ("floordiv", "mod")


def format_shape(shape: Iterable[Dim]) -> str:
    return f"[{', '.join(map(format_dim, shape))}]"
