"""Removes the credentials that a URL can hold: in its login, its query and its path."""

import re

# The second form is a password with a slash that was not percent-encoded.
_LOGIN = r"(?<=://)(?:[^/\s]*|[^/\s:@]{1,200}:[^\s@]{1,200})@"
# urllib3 names the host and the path apart: "Max retries exceeded with url: /simple/torch/".
_QUERY = r"((?:://|\burl: /)[^\s?]+)(?:\?[^\s`'\")]+)?"
_HOST_AND_PATH = r"(://|\burl: (?=/))([^\s/'\"`]*)([^\s'\"`)?#,;<>]*)"

_PUBLIC_HOSTS = (
    r"(?:[\w.-]+\.)?(?:pytorch\.org|pypi\.org|pythonhosted\.org|github\.com|githubusercontent\.com"
    r"|huggingface\.co|nvidia\.com|amd\.com|radeon\.com|intel\.com|vllm\.ai)"
)
"""Hosts whose paths hold hashes and the names of projects, but no tokens."""
_BEFORE_A_TOKEN = r"t|tokens?|priv|auth|key|secret|[\w.]*(?:fury|cloudsmith)\.io"
"""conda, packagecloud, Gemfury, Cloudsmith and others put a token after one of these."""
_BEFORE_A_HASH = r"[0-9a-f]{2,3}|archive|blobs?|commits?|files|raw|resolve|sha\d*|snapshots|tree"
_HASH = r"[0-9a-f]+|sha\d+:[0-9a-f]+"
_UUID = r"(?i)[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_FILE_EXTENSION = r"\.[a-z0-9]{1,12}$"
_WORDS = r"[a-z]*(?:[A-Z][a-z]{2,})*\d{0,4}"
_SHORTEST_TOKEN = 16


def without_logins(text: str) -> str:
    """Remove the user names, passwords and query strings of URLs. Each URL still names the same place."""
    text = re.sub(_LOGIN, "", text)
    return re.sub(_QUERY, r"\1", text)


def hide_path_tokens(text: str, placeholder: str) -> str:
    """Replace the tokens in the paths of URLs. File names, versions and hashes stay."""

    def hide(url: re.Match[str]) -> str:
        start, host, path = url.groups()
        if re.fullmatch(_PUBLIC_HOSTS, host):
            return url[0]
        shown = [host]
        for segment in path.split("/")[1:]:
            if _is_token(segment, previous=shown[-1]):
                shown.append(placeholder)
            else:
                shown.append(segment)
        return start + "/".join(shown)

    return re.sub(_HOST_AND_PATH, hide, text)


def _is_token(segment: str, previous: str) -> bool:
    segment = segment.partition("@")[0]  # a git revision follows
    if len(segment) < _SHORTEST_TOKEN or re.search(_FILE_EXTENSION, segment):
        return False
    if re.fullmatch(_BEFORE_A_TOKEN, previous):
        return True
    if re.fullmatch(_HASH, segment):
        return not (segment.startswith("sha") or re.fullmatch(_BEFORE_A_HASH, previous))
    if re.search(_UUID, segment):
        return True
    return any(map(_looks_random, re.findall(r"[A-Za-z0-9]{8,}", segment)))


def _looks_random(run: str) -> bool:
    """Tell generated letters and digits from a name such as `manylinux2014` or `MachineLearning`."""
    if re.fullmatch(_WORDS, run):
        return False
    if len(run) >= _SHORTEST_TOKEN:
        return True
    # A token in URL-safe base64 is broken into short runs by - and _. Its case changes every few letters.
    case_changes = re.findall(r"[a-z0-9][A-Z]", run)
    return len(case_changes) >= 2 and not run.isupper()


def with_socks_version(proxy: str) -> str:
    """Return a proxy's URL in a form that requests and uv accept. GNOME's settings write a bare `socks://`."""
    if proxy.lower().startswith("socks://"):
        return "socks5h://" + proxy.partition("://")[2]
    return proxy
