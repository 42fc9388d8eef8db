"""Matches a typed name against every product that the database knows."""

import fnmatch
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple

from gpudoctor.catalog import spelling
from gpudoctor.catalog.spelling import Model, Token

if TYPE_CHECKING:
    from gpudoctor.catalog import Catalog

_PROCESSORS = {
    "ryzen ai": r"\b(?:ryzen ?ai|ai(?= ?max| [579] )|hx(?= ?[34]\d\d\b))\D{0,12}(?:\d\D{1,9})?(\d{3})\b",
    "ryzen": r"\bryzen\D{0,12}?(?:[3579]\D{1,6}?)?([rv]?\d{3,4}[a-z0-9]{0,4})\b",
    "athlon": r"\bathlon\D{0,16}(\d{3,4}[a-z]{0,2})\b",
    "core ultra": r"\bultra ?(?:x?[3579]\D{1,11})?(\d{3}[a-z]{0,2})\b",
    "core": r"\bi[3579][ -]?(\d{4,5}[a-z0-9]{0,2})\b",
}
_BARE_PROCESSORS = {
    "ryzen": r"(?:amd )?(?:r[3579][ -])?(\d{4}(?:ge?|u|h[sx]?|x|x3d))",
    "core ultra": r"(?:intel )?([123]\d\d[hkv])",
}
"""A model number that is all of the name, and whose suffix no card has."""


class Product(NamedTuple):
    """Something that a name can mean."""

    name: str
    vendor: str
    arch: str | None
    """None for a card that is older than every listed architecture."""
    words: tuple[str, ...] = ()
    model: Model | None = None


class NameIndex:
    """Every product, arranged for look-up."""

    def __init__(self, catalog: "Catalog") -> None:
        self._catalog = catalog
        self._by_number: dict[str, list[Product]] = defaultdict(list)
        self._without_number: list[Product] = []
        self._device_counts = Counter(_generated_cards(catalog))
        self._well_known: set[tuple[str | None, str, str]] = set()

        listed = []
        for arch in catalog.db.arch:
            listed += [_product(name, arch.vendor, arch.name) for name in arch.products]
        for product in listed:
            self._well_known.add(_identity(product))
        for product in (*listed, *self._device_counts):
            if product.model:
                self._by_number[product.model.number].append(product)
            else:
                self._without_number.append(product)
        self._chips = list(_chips(catalog))
        self._devices = list(_devices(catalog))

    def find(self, text: str) -> list[Product]:
        """Return what a name means: one product, several if it is ambiguous, or none."""
        tokens = spelling.tokenize(text)
        vendors = spelling.vendors(tokens) or set(self._catalog.vendors)

        # lspci writes `Navi 22 [Radeon RX 6700/6800M]`, and there the chip says the most.
        before_brackets, bracket, in_brackets = text.rpartition("[")
        if bracket and "]" in in_brackets:
            chip = _last_phrase(self._chips, spelling.tokenize(before_brackets), vendors)
            if chip:
                return chip

        processor, rest = self._processor(text)
        processor = [product for product in processor if product.vendor in vendors]
        tokens = spelling.tokenize(rest)
        cards = self._by_model(tokens, vendors) or self._by_phrase(tokens, vendors)
        # `Vega 8` is in processors of two architectures, so the processor outranks its GPU's name.
        if processor and all(self._is_integrated(card) for card in cards):
            return processor
        return cards

    def _is_integrated(self, product: Product) -> bool:
        arch = self._catalog.arch(product.arch)
        return arch is None or arch.integrated

    def _processor(self, text: str) -> tuple[list[Product], str]:
        """Return the GPU of the processor that a name mentions, and the rest of the name."""
        plain = " ".join(re.sub(r"\((?:r|tm)\)|[®™]", " ", text.lower()).split())
        matches = [(family, re.search(pattern, plain)) for family, pattern in _PROCESSORS.items()]
        matches += [(family, re.fullmatch(pattern, plain)) for family, pattern in _BARE_PROCESSORS.items()]
        for family, match in matches:
            if match is None:
                continue
            for entry in self._catalog.product_names.processor:
                if entry.family != family or not _fits_any(match[1], entry.models):
                    continue
                rest = plain.replace(match[0], " ")
                arch = self._catalog.arch(entry.arch)
                if arch is None:
                    return [], rest
                return [Product(text, arch.vendor, arch.name)], rest
        return [], text

    def _by_model(self, tokens: list[Token], vendors: set[str]) -> list[Product]:
        """Return the best products for a name's model number. In `MERC 310 7900 XTX` that is not the first."""
        typed_words = set(spelling.words(tokens))
        answers = []
        for model in spelling.models(tokens):
            by_fit: dict[tuple[int, int], list[Product]] = defaultdict(list)
            for product in self._by_number.get(model.number, ()):
                if product.vendor in vendors and _may_mean(model, product, typed_words):
                    shared_words = len(typed_words.intersection(product.words))
                    by_fit[_suffix_agreement(model, product), shared_words].append(product)
            if by_fit:
                answers.append(self._most_likely(by_fit[max(by_fit)], typed_words))
        return max(answers, key=lambda products: _identity(products[0]) in self._well_known, default=[])

    def _by_phrase(self, tokens: list[Token], vendors: set[str]) -> list[Product]:
        products = _last_phrase([*self._devices, *self._without_number], tokens, vendors)
        products = products or _last_phrase(self._chips, tokens, vendors)
        return self._most_likely(products, set(spelling.words(tokens)))

    def _most_likely(self, products: list[Product], typed_words: set[str]) -> list[Product]:
        """Choose among products that fit equally well. Several are returned if they really differ."""

        def likelihood(product: Product) -> tuple[bool, bool, int]:
            untyped_words = set(product.words) - typed_words - {"geforce", "radeon", "graphics"}
            return _identity(product) in self._well_known, product.arch is not None, -len(untyped_words)

        if not products:
            return []
        highest = max(map(likelihood, products))
        best = [product for product in products if likelihood(product) == highest]
        same_arch = len({(product.vendor, product.arch) for product in best}) == 1
        same_name = len({(product.vendor, product.words) for product in best}) == 1
        if same_arch or same_name:  # one name can be on chips of several generations
            return [max(reversed(best), key=self._device_counts.__getitem__)]
        first_of_each_arch: dict[str | None, Product] = {}
        for product in best:
            first_of_each_arch.setdefault(product.arch, product)
        return list(first_of_each_arch.values())


def _product(name: str, vendor: str, arch: str | None) -> Product:
    tokens = spelling.tokenize(name)
    models = spelling.models(tokens)
    return Product(name, vendor, arch, spelling.words(tokens), models[0] if models else None)


def _identity(product: Product) -> tuple[str | None, str, str]:
    """Return what `GTX 750` and `GeForce GTX 750 Ti` have in common."""
    if product.model is None:
        return product.arch, "", " ".join(product.words)
    return product.arch, product.model.prefix, product.model.number


def _arch_of(vendor: str, device: str, catalog: "Catalog") -> str | None:
    arch = catalog.arch_of(f"{catalog.vendors[vendor].pci}:{device}")
    return arch.name if arch else None


def _generated_cards(catalog: "Catalog") -> Iterator[Product]:
    """Yield a product for each name of each PCI device. A name with a slash is only for showing."""
    for vendor in catalog.vendors:
        for device, names in catalog.product_names.cards.get(vendor, {}).items():
            arch = _arch_of(vendor, device, catalog)
            for name in names:
                if "/" not in name:
                    yield _product(name, vendor, arch)


def _chips(catalog: "Catalog") -> Iterator[Product]:
    for vendor in catalog.vendors:
        for name, device in catalog.product_names.chips.get(vendor, {}).items():
            yield _product(name, vendor, _arch_of(vendor, device, catalog))


def _devices(catalog: "Catalog") -> Iterator[Product]:
    for arch in catalog.db.arch:
        for name in catalog.product_names.devices.names.get(arch.name, ()):
            yield _product(name, arch.vendor, arch.name)


def _fits_any(model: str, patterns: Iterable[str]) -> bool:
    return any(fnmatch.fnmatchcase(model, pattern.lower()) for pattern in patterns)


def _may_mean(typed: Model, product: Product, typed_words: set[str]) -> bool:
    """Return whether a typed model can be a product's that has the same number."""
    model = product.model
    if model is None or typed.prefix != model.prefix:
        return False
    if model.series == "processor":  # a 5600G has a GPU, and a 5600X has none
        return typed == model
    if typed.series in (model.series, ""):  # people leave it out: `6700 XT`
        return True
    if model.series or typed.series not in ("gtx", "rx"):
        return False
    # People also add one, as in `RX 780M` and `RTX A40`. But an `RTX 6800` is no GeForce 6800.
    return bool(model.prefix) or "rtx" not in typed_words


def _suffix_agreement(typed: Model, product: Product) -> int:
    """Return 2 for the same suffix, 1 for a product without one, and 0 for another suffix."""
    suffix = product.model.suffix if product.model else ""
    if not suffix:
        return 1
    return 2 if suffix == typed.suffix else 0


def _last_phrase(products: Iterable[Product], tokens: list[Token], vendors: set[str]) -> list[Product]:
    """Return the products whose whole name is in the tokens: those that end last, and of them the longest."""
    typed_words = spelling.words(tokens)
    typed = f" {' '.join(typed_words)} "
    model_numbers = set(filter(spelling.is_model_number, typed_words))
    by_place: dict[tuple[int, int], list[Product]] = defaultdict(list)
    for product in products:
        phrase = f" {' '.join(product.words)} "
        start = typed.rfind(phrase)
        # With a number that the phrase lacks, as in `ROG Strix RX 9999`, something else is meant.
        if start >= 0 and product.vendor in vendors and model_numbers.issubset(product.words):
            by_place[start + len(phrase), len(phrase)].append(product)
    if not by_place:
        return []
    return by_place[max(by_place)]
