"""`db update` and `db pack`."""

import datetime
import hashlib
import io
import ssl
import zipfile

import pytest
import trustme

from gpudoctor.catalog.tables import read_edition
from gpudoctor.db import archive, validate
from gpudoctor.diagnose import freshness
from gpudoctor.system import paths, storage
from tests.support.real_torch import gpudoctor

DATE = read_edition(paths.bundled()).date
NEW_CARD = ("amd.toml", '"RX 6700",', '"RX 6700", "Zephyr 9",')


def dated(days):
    return "edition.toml", f"date = {DATE}", f"date = {DATE + datetime.timedelta(days)}"


def zipped(folder, target=None):
    """Without the checks of `db pack`."""
    target = target or folder.with_suffix(".zip")
    target.write_bytes(archive.to_zip(archive.from_directory(folder)))
    return target


def knows_the_card(user):
    return "Zephyr 9" in user.catalog().archs["gfx1031"].products


def leftovers():
    return sorted(path.name[:5] for path in paths.updates().glob("*") if path.name != "lock")


@pytest.fixture
def later(monkeypatch):
    """The clock stands a month after the bundled data."""

    class Later(datetime.date):
        @classmethod
        def today(cls):
            return DATE + datetime.timedelta(30)

    monkeypatch.setattr("gpudoctor.cli.commands.db.datetime", type("datetime", (), {"date": Later}))


def test_packed_data_reaches_every_command_and_reset_takes_it_away(user, later):
    wording = ("errors/faults-builds.toml", "was built without GPU support", "lacks GPU code altogether")
    folder, file = user.data(dated(5), NEW_CARD, wording), user.root / "out/data.zip"
    packed = user.json("db", "pack", folder, "-o", file)
    assert packed["sha256"] == hashlib.sha256(file.read_bytes()).hexdigest()
    assert not user.json("db", "update", file, "--dry-run")["updated"] and leftovers() == []

    result = user.json("db", "update", file, "--sha256", packed["sha256"])
    assert (result["updated"], result["files"]) == (True, ["amd.toml", "edition.toml", wording[0]])
    assert user.json("check", "--gpu", "Zephyr 9")["gpus"][0]["arch"] == "gfx1031"
    assert "lacks GPU code altogether" in gpudoctor("explain", "build-is-cpu-only", "--gpu", "RX 580").stdout
    assert user.json("db", "show")["data"]["update"] == str(file)
    assert "in use already" in user.run("db", "update", file)[1]

    assert user.json("db", "update", "--reset")["reset"]
    assert not knows_the_card(user) and leftovers() == []
    assert not user.json("db", "update", "--reset")["reset"]


def test_the_date_may_neither_go_back_nor_lie_ahead(user, later):
    assert "older than the bundled data" in user.refusal("db", "update", user.data(dated(-1), name="old"))
    assert "clock says" in user.refusal("db", "update", user.data(dated(40), name="ahead"))
    user.json("db", "update", user.data(dated(9), NEW_CARD))
    assert "older than the update in use" in user.refusal("db", "update", user.data(dated(8), name="back"))
    assert knows_the_card(user)


def test_an_upgrade_with_later_data_outranks_the_update(user, later, monkeypatch):
    user.json("db", "update", user.data(dated(5), NEW_CARD))
    upgraded = user.data(dated(6), name="upgraded")
    monkeypatch.setattr(paths, "bundled", lambda: upgraded)
    assert not knows_the_card(user) and user.catalog().directory == upgraded
    assert list(freshness.check(user.catalog(), DATE)) == []


@pytest.mark.parametrize(
    ("file", "old", "new", "cause"),
    [
        ("errors/amd.toml", "[[signature]]", "[[signature", "errors/amd.toml"),
        ("quirks.toml", "AMDGCN_USE_BUFFER_OPS", "LD_PRELOAD", "LD_PRELOAD"),
        ("lines-cuda.toml", "download.pytorch.org", "wheels.example", "wheels.example"),
        ("../current.json", '"format": 1', '"format": 2', "newer gpudoctor"),
    ],
)
def test_an_update_that_was_altered_is_not_used_and_check_says_so(user, file, old, new, cause):
    user.json("db", "update", user.data(NEW_CARD))
    assert knows_the_card(user)
    path = user.catalog().directory / file
    path.write_text(path.read_text().replace(old, new, 1))
    assert not knows_the_card(user)
    (finding,) = freshness.check(user.catalog(), DATE)
    assert finding.code == "database-update-set-aside" and cause in finding.evidence[0]
    assert user.json("db", "update", "--reset")["reset"]


def test_data_is_validated_once_and_not_at_every_start(user, monkeypatch):
    user.json("db", "update", user.data(NEW_CARD))
    user.overlay("[[arch]]\nname = 'gfx1031'\nproducts = ['Zephyr 10']")
    user.catalog()
    monkeypatch.delattr(validate, "validate_tables")
    assert {"Zephyr 9", "Zephyr 10"} <= set(user.catalog().archs["gfx1031"].products)


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (("edition.toml", "format = 1", "format = 2"), "Upgrade gpudoctor"),
        (("amd.toml", None, "= 1"), "amd.toml: it is not TOML"),
        (("amd.toml", 'generation = "GCN 3', 'generatoin = "GCN 3'), "`generatoin` - at `arch[gfx803]"),
        (("lines-cuda.toml", 'route = "cuda13"', 'route = "cuda99"'), "unknown route `cuda99`"),
        (("sources.toml", "pci-ids =", "pci-idz ="), "cites `pci-ids`"),
        (("errors/amd.toml", "strength = ", "strength = 9"), "errors"),
        (("errors/amd.toml", "patterns = [", f'patterns = ["{"{a|b}" * 40}",'), "too many choices"),
        (("run/imports.toml", '"einops"', '"einops @ https://wheels.example/x.whl"'), "not a package's name"),
        (("bench/peaks.toml", None, "unknown = 1"), "peaks.toml"),
        (("other/x.toml", None, "a = 1"), "other/"),
        (
            ("remedies.toml", "sudo apt install mesa", "sudo touch x && sudo apt install mesa"),
            "never run a command",
        ),
        (
            (
                "remedies.toml",
                "[remedy.nvidia-driver.commands]",
                'runnable = true\n[remedy.nvidia-driver.commands]\ndebian = "sudo apt install x"',
            ),
            "never run",
        ),
        (("quirks.toml", "AMDGCN_USE_BUFFER_OPS", "LD_PRELOAD"), "LD_PRELOAD"),
    ],
)
def test_bad_data_is_refused_with_its_cause_and_nothing_changes(user, edit, cause):
    folder = user.data(NEW_CARD, edit)
    assert cause in user.refusal("db", "update", zipped(folder), "--yes")
    assert leftovers() == []


def test_pack_refuses_a_typo_that_an_update_would_survive(user):
    folder = user.data(("quirks.toml", '["gfx803"]', '["gfx8O3"]'))
    assert "gfx8O3" in user.refusal("db", "pack", folder, "-o", user.root / "out.zip")
    assert not (user.root / "out.zip").exists()


def test_every_subdirectory_has_a_loader_that_validates_it():
    assert {path.name for path in paths.bundled().iterdir() if path.is_dir()} <= set(validate.SUBDIRECTORIES)


def archive_of(members, method=zipfile.ZIP_DEFLATED):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", method) as file:
        for name, text in members.items():
            file.writestr(name, text)
    return content.getvalue()


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: b"<html>", "not a valid zip"),
        (lambda: archive.to_zip(archive.from_directory(paths.bundled()))[:-3000], "not a valid zip"),
        (lambda: bytes(archive.MAX_BYTES + 1), "larger than 8 MiB"),
        (lambda: archive_of({"amd.toml": ""}), "one edition.toml"),
        (lambda: archive_of({"edition.toml": "", "a.toml": " " * (9 << 20)}), "unpacks to more"),
        (lambda: archive_of({"edition.toml": ""}, zipfile.ZIP_BZIP2), "unsupported compression method"),
        (lambda: archive_of({"edition.toml": "", "../outside.toml": ""}), "not a name"),
        (lambda: archive_of({"edition.toml": "", "..\\outside.toml": ""}), "not a name"),
        (lambda: archive_of({"edition.toml": f"format = 1\ndate = {DATE}"}), "missing required field"),
    ],
)
def test_a_bad_file_is_refused(user, make, cause):
    (user.root / "bad.zip").write_bytes(make())
    assert cause in user.refusal("db", "update", user.root / "bad.zip")
    assert leftovers() == []


def test_data_in_a_folder_of_an_archive_is_found(user):
    files = {
        f"gpudoctor/compat_db/{n}": text for n, text in archive.from_directory(user.data(NEW_CARD)).items()
    }
    (user.root / "a.whl").write_bytes(archive_of(files | {"gpudoctor/other.toml": "=", "gpudoctor/x.py": ""}))
    user.json("db", "update", (user.root / "a.whl").as_uri())
    assert knows_the_card(user)


@pytest.mark.parametrize(
    "arguments",
    [[], ["absent.zip"], ["x.zip", "--reset"], ["http://127.0.0.1:9/x.zip"], ["x", "--sha256", "1"]],
)
def test_wrong_usage(user, arguments):
    assert user.refusal("db", "update", *arguments, status=2)


def test_a_wrong_checksum_is_refused(user):
    assert "its SHA-256 is" in user.refusal("db", "update", zipped(user.data(NEW_CARD)), "--sha256", "0" * 64)


def test_a_new_host_needs_its_own_consent_once(user, monkeypatch):
    moved = ("lines-cuda.toml", "download.pytorch.org", "download.pytorch.org.example")
    first, second = user.data(moved), user.data(moved, NEW_CARD, name="second")
    assert "--trust-host download.pytorch.org.example" in user.refusal("db", "update", first, "--yes")
    assert user.refusal("db", "update", first, "--trust-host", "pytorch.org.example")
    assert leftovers() == []
    assert user.json("db", "update", first, "--trust-host", "download.pytorch.org.example")["updated"]
    assert user.json("db", "update", second)["new_hosts"] == []

    user.json("db", "update", "--reset")
    monkeypatch.setattr("gpudoctor.cli.output.at_terminal", lambda: True)
    monkeypatch.setattr("sys.stdin", io.StringIO("\ny\n"))
    assert user.refusal("db", "update", first)
    assert user.json("db", "update", first)["updated"]


def test_new_packages_are_named_and_asked_about(user):
    folder = user.data(
        ("lines-other.toml", '"torchvulkan==0.2.1"', '"torchvulkan==0.2.2", "Helper_One>=1"'),
        ("run/imports.toml", '"einops"', '"einops", "helper_two"'),
    )
    assert "helper-one, helper-two." in user.refusal("db", "update", folder)
    assert user.json("db", "update", folder, "--yes")["updated"]


@pytest.mark.parametrize("failing", ["amd.toml", "current.json"])
def test_a_failure_before_the_swap_leaves_the_earlier_update(user, monkeypatch, failing):
    user.json("db", "update", user.data(NEW_CARD))
    write = storage.write

    def full_disk(target, content):
        if str(target).endswith(failing):
            raise OSError(28, "No space left on device")
        write(target, content)

    monkeypatch.setattr(storage, "write", full_disk)
    assert "No space left" in user.refusal("db", "update", user.data(name="second"))
    assert knows_the_card(user) and leftovers().count("data-") == 1


@pytest.fixture
def secure(serve, user, monkeypatch):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(user.root / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(user.root / "ca.pem"))
    server = serve(context)
    zipped(user.data(NEW_CARD), server.root / "data.zip")
    return server


def test_https_with_a_redirect_and_passing_trouble(user, secure):
    secure.redirects["/latest"] = "/data.zip"
    secure.troubles["data.zip"] = [503, "dropped"]
    result = user.json("db", "update", secure.url.replace("://", "://me:secret@") + "/latest")
    assert knows_the_card(user) and result["source"] == f"{secure.url}/latest"
    assert "secret" not in paths.current_update().read_text()


def test_downloads_that_are_refused(user, secure, serve, monkeypatch):
    plain = serve()
    secure.redirects = {"/down": f"{plain.url}/data.zip", "/round": "/round"}
    secure.troubles["huge"] = ["endless"]
    for path, cause in {
        "down": "not https",
        "round": "too often",
        "huge": "larger than",
        "no": "404",
    }.items():
        assert cause in user.refusal("db", "update", f"{secure.url}/{path}")
    assert plain.sent == 0
    trustme.CA().cert_pem.write_to_path(user.root / "ca.pem")
    monkeypatch.setenv("PIP_TRUSTED_HOST", "127.0.0.1")
    assert "certificate" in user.refusal("db", "update", f"{secure.url}/data.zip")
    assert not knows_the_card(user)


def test_old_data_is_mentioned_after_90_days(catalog):
    assert list(freshness.check(catalog, DATE + datetime.timedelta(90))) == []
    assert list(freshness.check(catalog, DATE - datetime.timedelta(400))) == []
    (finding,) = freshness.check(catalog, DATE + datetime.timedelta(91))
    assert (finding.code, finding.severity) == ("database-stale", "info") and "91 days" in finding.title
