"""Removes from free text what identifies a person or a computer, and every credential."""

import contextlib
import ipaddress
import re
from collections.abc import Collection
from urllib.parse import quote

from gpudoctor.catalog.wildcards import matches_any
from gpudoctor.report.identity import Identity
from gpudoctor.text import hide_secrets, strip_escapes

_SEPARATOR = r"(?:/|\\{1,4}|%2F|%5C)"
_IDENTIFIERS = (
    # At any depth (/var/home, /mnt/c/Users). A name has spaces only if the path goes on after it.
    (
        rf"(?i)({_SEPARATOR}(?:home\d{{0,2}}|homes|Users|Documents and Settings|(?<!\w/)media|run/media){_SEPARATOR})"
        r"(?:[^/\\\n:;\"% ]{1,60}(?: [^/\\\n:;\"% ]{1,30}){0,3}(?=[/\\])|(?:%20|[^/\\\s:;'\"%])+)",
        r"\1<user>",
    ),
    (r"(?i)(\b[a-z]:\\{1,2}Users\\{1,2}<user>)(?: [^\W\d_][^\s\\/:;\"]*){1,2}(?=[;\"]|$)", r"\1"),
    (r"(?<![\w\\:>~.])(\\\\)(?![.?]\\|wsl[$.])[\w.-]+(?=\\)", r"\1<host>"),
    (r"(OneDrive - )[^/\\\n]{1,80}", r"\1<organisation>"),
    (r"(/var/folders/)\w\w/[\w+-]+", r"\1<user>"),
    (r"\bS-1-5-21(?:-\d+){3,4}", "<user>"),
    (
        r"(?i)(?:GPU-|MIG-)?(?<![0-9a-f])[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|\bGPU-[0-9a-f]{8,}\b"
        r"|\b[0-9a-f]{32}\b",
        "<uuid>",
    ),
    (r"(?i)((?:serial(?:[ _-]?(?:number|no))?|\bs/n|unique[ _]id)['\"]?[ \t]*[=:][ \t]*)\S+", r"\1<serial>"),
    (r"(?i)(?<![0-9a-z])[0-9a-f]{2}([:-])(?:[0-9a-f]{2}\1){4,18}[0-9a-f]{2}(?![0-9a-z])", "<address>"),
    (r"(?<![\w.+-])[\w.+-]{1,64}@[a-zA-Z][\w-]*(?:\.[\w-]+)+", "<email>"),
    (r"(?i)(?<![\w.-])(?:[a-z0-9-]{1,63}\.){1,6}(?:internal|intranet|corp|lan|localdomain)(?![\w-]|\.\w)", "<host>"),
    (r"\bip-\d{1,3}(?:-\d{1,3}){3}\b", "<host>"),
)  # fmt: skip
_NAMED_HOST = re.compile(
    r"(?:(?<=://)|(?<=\bhost=')|(?<=resolve ')|(?<=resolve host: ))(?:\[[^\]\s]*\]|[^/\s:'\"`)]+)"
)
_PUBLIC_HOSTS = (
    "pytorch.org", "*.pytorch.org", "*.amd.com", "repo.radeon.com", "*.nvidia.com", "*.intel.com", "pypi.org",
    "*.pythonhosted.org", "github.com", "conda.anaconda.org", "repo.anaconda.com", "huggingface.co",
    "www.tensorflow.org", "numpy.org", "aka.ms", "localhost",
)  # fmt: skip
_IPV4 = re.compile(r"(?<![\w.])\d{1,3}(?:\.\d{1,3}){3}(?![\w+]|[.-]\w)")
_IPV6 = re.compile(r"(?i)(?<![0-9a-z])[23f][0-9a-f]{3}(?::[0-9a-f]{0,4}){2,7}(?:%\w+)?(?![\w])")
_BEFORE_A_VERSION = re.compile(
    r"(?i)(?:[=<>~!]=|\w-|version:? |(?:cudnn|cuda|cu\d\d|tensorrt|driver):?[ /])$"
)

_GENERIC_NAME = re.compile(
    r"root|admin|user|host|localhost|localdomain|local|default|home|test|dev|app|build|runner|main|server|desktop"
    r"|ubuntu|debian|fedora|arch|archlinux|nixos|linux|windows|macos|microsoft|generic|docker|render|video"
    r"|nvidia|amd|amdgpu|intel|apple|gpu|cpu|xpu|cuda|cudnn|nccl|hip|rocr|rocm[\d.]*|cu1\d\d|gfx\w+|vulkan|mesa|zluda"
    r"|python\d?|torch|pytorch|conda|venv|env|lib|bin|opt|usr|site|packages|stubs|compat|all|none|void|true|false"
    r"|error|token|secret|address|uuid|email|serial|[\d.]*"
)
"""Names that identify nobody, and whose removal would cost a diagnosis its evidence. Their homes are still removed."""
_DISTINCTIVE_LENGTH = 6
"""A name of this length is removed even from the middle of a word."""


_MATCHES_NOTHING = "(?!)"


class Scrubber:
    """A function from text to the same text without credentials, names and addresses.

    `versions` are known not to be addresses, and the words in `keep` are not taken for names.
    """

    def __init__(
        self, identity: Identity, versions: Collection[str] = (), keep: Collection[str] = ()
    ) -> None:
        self._identity = identity
        self._versions = versions
        self._home = re.compile(_home_pattern(identity.home), re.IGNORECASE)
        placeholders = _placeholders_by_name(identity, keep)
        # Longest first, and in one pass, so that no name is looked for in another's placeholder.
        groups = []
        self._placeholders = []
        for name in sorted(placeholders, key=len, reverse=True):
            groups.append(f"({_name_pattern(name)})")
            self._placeholders.append(placeholders[name])
        self._names = re.compile("|".join(groups) or _MATCHES_NOTHING, re.IGNORECASE)

    def __call__(self, text: str, hide_names: bool = True) -> str:
        """Scrub a text. Turn `hide_names` off for a product's name: Ada may own an RTX 6000 Ada."""
        text = hide_secrets(text, self._identity.secrets)
        if self._identity.public:
            return text
        text = _NAMED_HOST.sub(_hide_private_host, text)
        text = self._home.sub("~", text)
        for pattern, replacement in _IDENTIFIERS:
            text = re.sub(pattern, replacement, text)
        text = _IPV6.sub(_hide_address, text)
        text = _IPV4.sub(self._hide_ipv4, text)
        if hide_names:
            text = self._names.sub(self._hide_name, text)
        return text

    def _hide_name(self, found: re.Match[str]) -> str:
        group_number = found.lastindex or 1
        return self._placeholders[group_number - 1]

    def _hide_ipv4(self, found: re.Match[str]) -> str:
        """Hide an address, but not one of NVIDIA's four-part versions, which only its context tells apart."""
        before = found.string[max(found.start() - 12, 0) : found.start()]
        is_private_range = found[0].startswith(("192.168.", "172."))
        reads_as_version = _BEFORE_A_VERSION.search(before) and not is_private_range
        if reads_as_version or found[0] in self._versions:
            return found[0]
        return _hide_address(found)


def _placeholders_by_name(identity: Identity, keep: Collection[str]) -> dict[str, str]:
    """Map each spelling of the user's and the computer's names to `<user>` or `<host>`."""
    hosts = []
    for host in (identity.host, *identity.other_hosts):
        short_name, _, domain = host.partition(".")
        hosts += [host, short_name]
        if "." in domain:
            hosts.append(domain)
    users = [identity.user, *identity.other_users, *re.split(r"[\\@]", identity.user)]

    placeholders = {}
    for placeholder, names in (("<host>", hosts), ("<user>", users)):
        for name in names:
            plain = strip_escapes(name)
            if _GENERIC_NAME.fullmatch(plain.lower()) or plain.lower() in keep:
                continue
            placeholders[plain] = placeholder
            placeholders[quote(plain, safe="")] = placeholder
    return placeholders


def _name_pattern(name: str) -> str:
    if len(name) >= _DISTINCTIVE_LENGTH:
        return re.escape(name)
    # A digit may follow (`bob2`), but not after two letters, which are more likely a unit or a tag (`cu12`).
    edge = r"[^\W\d_]" if len(name) > 2 else r"[^\W_]"
    return rf"(?<!{edge}){re.escape(name)}(?!{edge})"


def _home_pattern(home: str) -> str:
    """Return a pattern for the home directory, written with either kind of slash."""
    separators = r"[/\\]+"
    parts = re.split(separators, home.rstrip("/\\"))
    path = separators.join(map(re.escape, parts)).removeprefix(separators)
    if not path:
        return _MATCHES_NOTHING
    if not parts[0]:
        path = f"/{path}"
    return rf"(?<![\w.~-]){path}(?![\w.-])"


def _hide_private_host(found: re.Match[str]) -> str:
    if matches_any(found[0], _PUBLIC_HOSTS):
        return found[0]
    return "<host>"


def _hide_address(found: re.Match[str]) -> str:
    for candidate in (found[0], found[0].rstrip(":")):
        with contextlib.suppress(ValueError):
            address = ipaddress.ip_address(candidate)
            if not (address.is_loopback or address.is_unspecified):
                return "<address>" + found[0][len(candidate) :]
    return found[0]
