"""Integer polynomials, the normal form in which symbolic sizes are compared and simplified."""

from collections import Counter
from typing import Any

Monomial = tuple[Any, ...]
"""A product of atoms, sorted by their `order`. Atoms are told apart by identity."""
Polynomial = dict[Monomial, int]
"""The coefficient of each monomial. None is zero."""


def constant(value: int) -> Polynomial:
    return {(): int(value)} if value else {}


def rank(monomial: Monomial) -> tuple[int, list[Any]]:
    """The graded lexicographic order."""
    return len(monomial), [atom.order for atom in monomial]


def _product(*atoms: Any) -> Monomial:
    return tuple(sorted(atoms, key=lambda atom: atom.order))


def add(a: Polynomial, b: Polynomial, sign: int = 1) -> Polynomial:
    total = {monomial: a.get(monomial, 0) + sign * b.get(monomial, 0) for monomial in a | b}
    return {monomial: factor for monomial, factor in total.items() if factor}


def multiply(a: Polynomial, b: Polynomial) -> Polynomial:
    total: Polynomial = {}
    for monomial, factor in a.items():
        total = add(total, {_product(*monomial, *other): factor * n for other, n in b.items()})
    return total


def exact_quotient(a: Polynomial, b: Polynomial) -> Polynomial | None:
    """a / b by long division, if that leaves no remainder."""
    quotient, divisor = {}, max(b, key=rank)
    while a:
        leading = max(a, key=rank)
        if Counter(divisor) - Counter(leading) or a[leading] % b[divisor]:
            return None
        monomial = _product(*(Counter(leading) - Counter(divisor)).elements())
        quotient[monomial] = a[leading] // b[divisor]
        a = add(a, multiply({monomial: quotient[monomial]}, b), -1)
    return quotient


def split_multiples(a: Polynomial, divisor: int) -> tuple[Polynomial, Polynomial]:
    """q and r with a = q * divisor + r, where q takes the terms that the divisor divides."""
    whole = {m: n // divisor for m, n in a.items() if n // divisor and not (m and n % divisor)}
    return whole, add(a, whole, -divisor)
