import os

import pytest

from gpudoctor.probes import origins
from tests.support.machines import put

NAME = "HSA_OVERRIDE_GFX_VERSION"
ENVIRONMENT = {"HOME": "/home/ada", "CONDA_PREFIX": "/opt/conda/envs/ml"}


def places(root, value="10.3.0", name=NAME):
    return origins.probe(root, {name: value}, ENVIRONMENT, "/srv/venv").get(name, ())


@pytest.mark.parametrize(
    ("path", "line"),
    [
        ("/home/ada/.bashrc", f"export {NAME}=10.3.0  # for the old card"),
        ("/home/ada/.zshenv", f'[ -e /dev/kfd ] && export A=1 {NAME}="10.3.0" b=2'),
        ("/home/ada/.profile", f"{NAME}=$WANTED; export {NAME}\r"),
        ("/home/ada/.tcshrc", f"setenv {NAME} 10.3.0"),
        ("/home/ada/.pam_environment", f"{NAME} DEFAULT=10.3.0"),
        ("/home/ada/.config/environment.d/rocm.conf", f"{NAME}=10.3.0"),
        ("/home/ada/.config/fish/config.fish", f"set -gx {NAME} '10.3.0'"),
        ("/etc/environment", f"{NAME}=10.3.0"),
        ("/srv/venv/bin/activate", f"export {NAME}=10.3.0"),
        ("/opt/conda/envs/ml/etc/conda/activate.d/gpu.sh", f"export {NAME}=10.3.0"),
        ("/opt/conda/envs/ml/conda-meta/state", f'{{"env_vars": {{"{NAME}": "10.3.0"}}}}'),
    ],
)
def test_an_assignment_is_found_with_its_line(path, line, tmp_path):
    put(tmp_path, path, f"\n\n{line}")
    assert places(tmp_path) == (f"{path}:3",)


@pytest.mark.parametrize(
    "line",
    [
        f"# export {NAME}=10.3.0",
        f"export {NAME}=11.0.0",
        f"export {NAME}_1=10.3.0",
        f"export MY_{NAME}=10.3.0",
        f"alias sd='cd sd; {NAME}=10.3.0'",
        f"{NAME}=10.3.0 python app.py",
        f"unset {NAME}",
    ],
)
def test_a_line_that_did_not_set_it_is_not_blamed(line, tmp_path):
    put(tmp_path, "/home/ada/.bashrc", line)
    assert places(tmp_path) == ()


def test_every_line_that_adds_to_a_path_is_named(tmp_path):
    lines = [
        "/opt/a${LD_LIBRARY_PATH:+:${LD_LIBRARY_PATH}}",
        "/opt/gone:$LD_LIBRARY_PATH",
        "$LD_LIBRARY_PATH:~/b",
    ]
    put(tmp_path, "/etc/profile", "\n".join(f"export LD_LIBRARY_PATH={line}" for line in lines))
    assert places(tmp_path, "/opt/a:/home/ada/b", "LD_LIBRARY_PATH") == ("/etc/profile:1", "/etc/profile:3")


def test_pipes_folders_and_binary_files_are_skipped(tmp_path):
    home = tmp_path / "home/ada"
    (home / ".profile").mkdir(parents=True)
    os.mkfifo(home / ".bashrc")
    (home / ".zshrc").write_bytes(b"\xff\x80\x00\n" + f"export {NAME}=\n".encode())
    assert places(tmp_path, "") == ("/home/ada/.zshrc:2",)
