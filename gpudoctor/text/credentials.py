"""The secret filter of the report, the crash log and --verbose.

The patterns are strings, which `re` compiles on first use, so importing this costs nothing. Each one either
consumes what it scans or has a bounded length, so the time is linear in the size of the text.
"""

import re
from collections.abc import Iterable, Mapping

from gpudoctor.text.escapes import strip_escapes
from gpudoctor.text.urls import hide_path_tokens, without_logins

_PLACEHOLDER = "<secret>"
_SHORTEST_KNOWN_SECRET = 8
"""A shorter value of a variable, such as `true`, would also be found where it is no secret."""

# These two match a name that was put in snake case.
_SECRET_NAME = (
    r"token|secret|passw(?:or)?d|passphrase|credential|(?:api|access|private|account)_?key"
    r"|(?:^|_)(?:auth|authorization|cookie|creds|pat)(?:_|$)|(?:^|_)(?:key|pass|pwd|pw)(?:_\d+)?$"
)
_HARMLESS_PHRASE = (
    r"tokeni[sz]|(?:^|_)(?:max|min|num|n|new|total)_tokens|tokens_per|(?:bos|eos|pad|unk)_token"
    r"|(?:forward|backward)_pass|(?:cache|dispatch|sort)_key|auth_(?:method|mode|sock|type)"
)

_NAME_AND_SEPARATOR = r"""(?x)
    (?<![\w-]) (?P<name>[\w-]+) (?P<quote>\\?['"]\]?)?
    (?: [ \t]{0,40} (?P<sign> =(?!=) | :(?![:/]) ) (?P<space>[ \t]{0,40})
      | ,?[ \t]{1,40} (?=[^-\s]) )
"""
"""`NAME=`, `"name": `, or an option and the gap before its value, also in Python's `['--name', 'value']`."""
# A quote stays escaped when `repr` doubles its backslash.
_QUOTED = r"""[bru]?"(?:\\+[^\\\n]|[^"\\\n])*"?|[bru]?'(?:\\+[^\\\n]|[^'\\\n])*'?|\\"[^"\n]*"?"""
_ONE_VALUE = rf"(?i){_QUOTED}|\([^)\n]*\)?|\[[^\]\n]*\]?|(?:(?:basic|bearer|token) )?\S+"
_REST_OF_LINE = rf"{_QUOTED}|[^\n]+"
_VERSION = r"\d+(?:\.\d+){1,3}"

# The letters are those of curl's flags that are usually joined to -u.
_USER_OPTION = r"--(?:proxy-)?user[= ]?|-[fiIkLOsSv]{0,6}[uU]"
# Neither Docker's `-u 1000:1000`, nor `python -u C:\train.py`, nor `pip install -U https://...`.
_LOGIN_START = r"(?!\d+:\d+(?![^\s'\"])|[A-Za-z]:[\\/])[\w.@%$\\+{}-]{0,200}:(?!//)"
_TAKES_PASSWORD_AS_P = r"\b(?:login|mysql\w{0,9}|sshpass|twine)\b"
_GAP = r"(?:['\"],)?[ \t]{1,40}"

_PRIVATE_KEY = r"(?s)-----BEGIN [A-Z ]{0,30}PRIVATE KEY[A-Z ]{0,9}-----.*?(?:-----END [A-Z ]{0,50}-----|\Z)"
_KNOWN_TOKEN = r"""(?x)
    (?: (?<![A-Za-z0-9]) | (?<=\\n) )
    (?: (?:hf_|npm_|gh[pousr]_|gsk_|r8_|AKIA|ASIA) [A-Za-z0-9]{16} [\w-]*
      | (?:hf_oauth_|github_pat_|gl(?:pat|dt|rt|cbt)-|sk-|[sr]k_live_|pypi-Ag|xox[a-z]-|nvapi-|dckr_pat_
          |wandb_v1_|AIza|ya29\.) [\w-]{16,} )
    | (?<![\w-]) eyJ[\w-]{8,} \. [\w-]+ \. [\w-]*
"""
_SECRET_AFTER_PREFIX = (
    r"(?i)(\bbearer[ \t]+)[\w.~+/=-]{8,}",
    r"(/t/)(?![a-z0-9-]+/\d+\b)[\w-]{16,}(?=/)",  # a conda channel, but not a forum's /t/title/number
    r"(\blogin\s{1,40}\S{1,200}\s{1,40}password[ \t]+)\S+",  # .netrc
    rf"((?<![\w-])(?:{_USER_OPTION})(?:{_GAP})?)"
    rf"(?:\"{_LOGIN_START}[^\"\n]*\"?|'{_LOGIN_START}[^'\n]*'?|{_LOGIN_START}\S*)",
    rf"({_TAKES_PASSWORD_AS_P}[^\n]{{0,100}}?[ '\"]-p(?:{_GAP})?)(?:{_QUOTED}|\S+)",
)
"""In each, the first group stays and the rest is hidden."""
# A proxy or a database that is named without a scheme, but not an image's `name:tag@sha256:...`.
_BARE_LOGIN = r"(?<![\w.%:/-])(?!mailto:)[\w.%-]{1,64}:(?!\\)[^\s/]{1,200}@(?!sha\d+:)(?=[\w\[])"


def hide_secrets(text: str, known: Iterable[str] = (), placeholder: str = _PLACEHOLDER) -> str:
    """Return the text without credentials, for showing or logging.

    `known` are values to hide wherever they stand, as from `environment_secrets`. Escape sequences are removed
    first, because a colour can start in the middle of a token.
    """
    text = strip_escapes(text)
    for secret in _spellings(known):
        text = text.replace(secret, placeholder)
    text = re.sub(_PRIVATE_KEY, placeholder, text)
    text = without_logins(text)
    text = re.sub(_KNOWN_TOKEN, placeholder, text)
    text = hide_path_tokens(text, placeholder)
    text = _hide_named_values(text, placeholder)
    for pattern in _SECRET_AFTER_PREFIX:
        text = re.sub(pattern, rf"\1{placeholder}", text)
    return re.sub(_BARE_LOGIN, "", text)


def hide_secret_arguments(
    arguments: Iterable[str], known: Iterable[str] = (), placeholder: str = _PLACEHOLDER
) -> list[str]:
    """Return a command's arguments without credentials. A value is hidden whole, even if it has spaces."""
    known = tuple(known)
    shown = []
    previous = ""
    p_is_password = False
    for argument in arguments:
        name, _, value = argument.partition("=")
        if _is_secret_value(previous, argument) or (p_is_password and previous == "-p"):
            shown.append(placeholder)
        elif _is_secret_assignment(name, value):
            shown.append(f"{name}={placeholder}")
        elif p_is_password and re.match(r"-p.", argument):
            shown.append(f"-p{placeholder}")
        else:
            shown.append(hide_secrets(argument, known, placeholder))
        if re.fullmatch(_TAKES_PASSWORD_AS_P, argument.rpartition("/")[2]):
            p_is_password = True
        previous = argument
    return shown


def environment_secrets(environment: Mapping[str, str]) -> tuple[str, ...]:
    """Return the values of the variables that are named like secrets."""
    secrets = []
    for name, value in environment.items():
        is_long_enough = len(value.strip()) >= _SHORTEST_KNOWN_SECRET
        # Some tools save the working directory under a name that ends in _PWD.
        if is_long_enough and _is_secret_name(name) and value != environment.get("PWD"):
            secrets.append(value)
    return tuple(secrets)


def _is_secret_name(name: str) -> bool:
    if name == "PWD" or name.endswith(("Error", "Exception", "Warning")):
        return False
    snake_case = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|-", "_", name).lower()
    rest = re.sub(_HARMLESS_PHRASE, "x", snake_case)
    return re.search(_SECRET_NAME, rest) is not None


def _is_secret_option(word: str) -> bool:
    """Return whether this is an option whose value, the next word, is a secret."""
    if not re.fullmatch(r"-[\w-]+", word):
        return False
    takes_no_value = word.startswith("--no-") or word.endswith("-stdin")
    return _is_secret_name(word) and not takes_no_value


def _is_secret_value(option: str, value: str) -> bool:
    if re.fullmatch(_USER_OPTION, option):
        return re.match(_LOGIN_START, value) is not None
    return _is_secret_option(option)


def _is_secret_assignment(name: str, value: str) -> bool:
    is_requirement = value.startswith("=")  # google-auth==2.40.0
    if not value or is_requirement or not re.fullmatch(r"[\w-]+", name):
        return False
    return _is_secret_name(name) or _is_secret_value(name, value)


def _spellings(secrets: Iterable[str]) -> list[str]:
    """Return each secret as it is and as in a URL, the longest first."""
    from urllib.parse import quote

    spellings = set()
    for secret in secrets:
        # A variable that was filled from a file ends in a line break, which programs drop before they use it.
        plain = strip_escapes(secret.strip())
        spellings.add(plain)
        spellings.add(quote(plain, safe=""))
    spellings.discard("")
    return sorted(spellings, key=lambda spelling: (-len(spelling), spelling))


def _hide_named_values(text: str, placeholder: str) -> str:
    """Hide what is assigned to a secret name, or follows a secret option."""
    pieces = []
    copied_to = 0
    for named in re.finditer(_NAME_AND_SEPARATOR, text):
        if named.start() < copied_to or not _introduces_secret(named):
            continue
        value = re.compile(_value_pattern(named)).match(text, named.end())
        # Packages such as tiktoken and google-auth are listed with their versions.
        if value is None or re.fullmatch(_VERSION, value[0]):
            continue
        pieces.append(text[copied_to : value.start()])
        pieces.append(placeholder)
        copied_to = value.end()
    pieces.append(text[copied_to:])
    return "".join(pieces)


def _introduces_secret(named: re.Match[str]) -> bool:
    name = named["name"]
    if not named["sign"]:
        return name.startswith("-") and _is_secret_option(name)
    if named["sign"] == ":":
        ends_a_path = named.string.endswith("/", 0, named.start())
        is_prose = name in ("key", "Key", "pass", "Pass") and not named["quote"]  # "dispatch key: CUDA"
        if ends_a_path or is_prose:
            return False
    return _is_secret_name(name)


def _value_pattern(named: re.Match[str]) -> str:
    """Choose where a value ends. In a header or a line of a configuration file, it may have spaces."""
    is_header = named["name"].lower().endswith(("authorization", "cookie"))
    if named["sign"] and (is_header or named["space"]):
        return _REST_OF_LINE
    return _ONE_VALUE
