"""`download` and `export` also run on Windows and macOS, where pip keeps its settings elsewhere."""

import pytest

from gpudoctor.index import settings


@pytest.mark.parametrize(
    ("platform", "file"),
    [("win32", "AppData/Roaming/pip/pip.ini"), ("darwin", "Library/Application Support/pip/pip.conf")],
)
def test_pips_settings_are_found_on_each_system(tmp_path, monkeypatch, platform, file):
    (tmp_path / file).parent.mkdir(parents=True)
    (tmp_path / file).write_text("[global]\nindex-url = https://mirror.example/simple\n")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(settings.sys, "platform", platform)
    monkeypatch.setattr(settings, "PIP_FILE", file.rpartition("/")[2])
    assert settings.pip_options({}, None)["index-url"] == "https://mirror.example/simple"


def test_a_folders_url_leads_back_to_it(tmp_path):
    folder = tmp_path / "usb stïck 100%"
    assert settings.local_path(settings.as_url(str(folder))) == folder
    assert settings.as_url("C:/wheels").startswith("file:")
