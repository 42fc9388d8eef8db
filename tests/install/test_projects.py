"""Applications as people have them: names, directories, and the files of uv, Poetry, conda and pixi."""

import subprocess
import sys
import textwrap

import pytest
from uv import find_uv_bin

from gpudoctor.environment.receipt import Receipt
from gpudoctor.install.arguments import sort_arguments
from gpudoctor.install.pyproject import pyproject_diff
from gpudoctor.install.requirements import RequirementsReader
from gpudoctor.model.errors import UsageError
from gpudoctor.model.machine import System
from tests.support.machines import put

UV_PROJECT = """
[project]
name = "app"
version = "1"
requires-python = ">=3.10"
dependencies = ["torch~=2.8.0", "einops", "tool", "colorama; sys_platform == 'win32'", "secret"]
[project.optional-dependencies]
train = ["wandb", "app[plots]"]
plots = ["matplotlib"]
[dependency-groups]
test = ["pytest"]
dev = [{ include-group = "test" }, "ruff"]
[tool.uv]
constraint-dependencies = ["numpy<3"]
[tool.uv.sources]
torch = [{ index = "mirror", marker = "sys_platform != 'darwin'" }]
tool = { git = "https://example.org/tool", tag = "v1" }
secret = { index = "ours" }
[[tool.uv.index]]
name = "mirror"
url = "https://mirror.example/pytorch/cu128"
[[tool.uv.index]]
name = "ours"
url = "https://packages.example/simple"
explicit = true
"""
POETRY_PROJECT = """
[tool.poetry]
name = "app"
version = "1"
[tool.poetry.dependencies]
python = "^3.10"
torch = { version = "~2.8", source = "pytorch" }
einops = "^0.8"
wandb = { version = "*", optional = true }
[tool.poetry.extras]
train = ["wandb"]
[tool.poetry.group.dev.dependencies]
ruff = "*"
[[tool.poetry.source]]
name = "pytorch"
url = "https://download.pytorch.org/whl/cu128"
priority = "explicit"
"""
ENVIRONMENT = """
name: app
channels: [pytorch, nvidia]
dependencies:
  - python=3.11
  - pytorch::pytorch=2.5.1=py3.11_cuda12.1_cudnn9_0
  - pytorch-cuda=12.1
  - torchvision >=0.20, <0.21
  - numpy=1.26
  - scipy=1.13
  - obscure=1.0=pyhd8ed1ab_0
  - zlib=1.2.13=h5eee18b_1
  - git
  - pip
  - pip:
      - einops==0.8.0  # for the model
"""
PIXI = """
[dependencies]
python = "3.12.*"
pytorch-gpu = ">=2.6,<2.9"
scipy = "1.13.*"
[pypi-dependencies]
einops = { version = ">=0.8", extras = ["all"] }
[target.win-64.pypi-dependencies]
colorama = "*"
[feature.dev.pypi-dependencies]
ruff = "*"
"""
PYLOCK = """
lock-version = "1.0"
created-by = "a tool"
[[packages]]
name = "torch"
version = "2.8.0+cu128"
[[packages]]
name = "nvidia-cublas-cu12"
version = "12.8.4.1"
[[packages]]
name = "einops"
version = "0.8.0"
[[packages]]
name = "wandb"
version = "0.20.0"
marker = "'train' in extras"
"""


@pytest.fixture
def read(tmp_path, catalog):
    def read_file(name, content, os="linux", extras=(), groups=()):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        reader = RequirementsReader("3.12.1", catalog, system=System(os, "x86_64"))
        reader.read_any(tmp_path / name, extras, groups)
        return reader.requirements

    return read_file


def bounds(requirements):
    return {limit.package: limit.specifier for limit in requirements.limits}


def test_a_uv_project(read):
    found = read("pyproject.toml", UV_PROJECT, extras=["train"], groups=["dev"])

    assert found.lines == [
        "einops",
        "tool @ git+https://example.org/tool@v1",
        "secret",
        "wandb",
        "matplotlib",
        "pytest",
        "ruff",
    ]
    assert (bounds(found), found.constraints) == ({"torch": "~=2.8.0"}, ["numpy<3"])
    assert (found.package_indexes, found.options) == ({"secret": "https://packages.example/simple"}, {})
    assert found.left_out == ["torch from https://mirror.example/pytorch/cu128"]


def test_markers_are_those_of_the_machine_that_is_planned_for(read):
    assert any("colorama" in line for line in read("pyproject.toml", UV_PROJECT, os="windows").lines)
    assert "colorama" in read("pixi.toml", PIXI, os="windows").lines
    assert bounds(
        read("r.txt", "torch==2.4.1; os_name == 'nt'\ntorch==2.8.0; os_name != 'nt'", os="windows")
    ) == {"torch": "==2.4.1"}


def test_a_poetry_project(read):
    found = read("pyproject.toml", POETRY_PROJECT, extras=["train"], groups=["dev"])

    assert found.lines == ["einops (>=0.8,<0.9)", "wandb", "ruff"]
    assert (bounds(found), found.package_indexes) == ({"torch": "<2.9,>=2.8"}, {})


def test_a_conda_environment(read):
    found = read("environment.yml", ENVIRONMENT)

    assert bounds(found) == {"torch": "==2.5.1.*", "torchvision": "<0.21,>=0.20"}
    assert (found.lines, found.not_on_pypi) == (
        ["numpy==1.26.*", "scipy==1.13.*", "obscure==1.0.*", "einops==0.8.0"],
        ["git"],
    )


def test_paths_in_a_pip_section_start_from_the_file(read, tmp_path):
    put(tmp_path, "more.txt", "einops")
    put(tmp_path, "my lib/setup.py", "")
    found = read("environment.yml", "dependencies:\n- pip: [-e ., ./my lib, '-r file:more.txt']")

    assert found.lines == [f"-e {tmp_path.as_uri()}", (tmp_path / "my lib").as_uri(), "einops"]


def test_the_python_that_a_project_asks_for_is_noticed(read):
    assert read("environment.yml", ENVIRONMENT).other_pythons == {"environment.yml": "==3.11.*"}
    assert read("environment.yml", ENVIRONMENT.replace("=3.11", "=3.12.7")).other_pythons == {}
    assert read("pyproject.toml", UV_PROJECT).other_pythons == {}


@pytest.mark.parametrize("default", ['["dev"]', '{ features = ["dev"] }'])
def test_pixis_default_environment_brings_its_features(read, default):
    assert "ruff" in read("pixi.toml", f"{PIXI}[environments]\ndefault = {default}").lines


def test_a_poetry_project_with_standard_dependencies(read, tmp_path, catalog):
    project = '[project]\nname = "app"\nversion = "1"\ndependencies = ["einops"]\n[build-system]\n'
    project += '[tool.poetry]\npackage-mode = false\n[tool.poetry.group.dev.dependencies]\nruff = "*"'
    assert read("pyproject.toml", project, groups=["dev"]).lines == ["einops", "ruff"]

    reader = RequirementsReader("3.12.1", catalog)
    reader.add_project(str(tmp_path), editable=False)
    assert reader.requirements.lines == ["einops"]


def test_a_pixi_manifest(read):
    found = read("pixi.toml", PIXI, groups=["dev"])

    assert (bounds(found), found.lines) == (
        {"torch": "<2.9,>=2.6"},
        ["scipy==1.13.*", "einops[all]>=0.8", "ruff"],
    )


def test_a_standard_lock_file(read):
    assert read("pylock.toml", PYLOCK).lines == ["einops==0.8.0"]
    found = read("pylock.toml", PYLOCK, extras=["train"])
    assert (found.lines, found.left_out) == (["einops==0.8.0", "wandb==0.20.0"], ["nvidia-cublas-cu12"])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("pyproject.toml", UV_PROJECT),
        ("pyproject.toml", POETRY_PROJECT),
        ("environment.yml", ENVIRONMENT),
        ("pixi.toml", PIXI),
        ("pylock.toml", PYLOCK),
    ],
    ids=["uv", "poetry", "conda", "pixi", "pylock"],
)
def test_a_file_saved_on_windows_reads_the_same(read, name, text, encoding):
    assert read(name, text.replace("\n", "\r\n").encode(encoding)) == read(name, text)


@pytest.mark.parametrize(
    ("name", "content", "extras", "message"),
    [
        ("r.txt", b"numpy\n" * 400_000, [], "larger than 2"),
        ("r.txt", b"a\n" * 20_000, [], "more than 10,000"),
        ("r.txt", b"PK\x03\x04\x14\x00\x00\x00\x08\x00", [], "not a text file"),
        ("pyproject.toml", "[project", [], "cannot be read"),
        ("pyproject.toml", "[project]\ndependencies = 'torch'", [], "Expected `array`"),
        ("pyproject.toml", "[project]\ndependencies = ['torch=2']", [], "torch=2"),
        ("pyproject.toml", "[project]\ndynamic = ['dependencies']", [], "only after building"),
        ("pyproject.toml", UV_PROJECT, ["trian"], "no extra named 'trian'"),
        ("environment.yml", "dependencies: [", [], "cannot be read"),
        ("environment.yml", "name: x", [], "dependencies"),
        ("poetry.lock", "", [], "does not read poetry.lock"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_file_is_refused_with_its_cause(read, name, content, extras, message):
    with pytest.raises(UsageError, match=message):
        read(name, content, extras=extras)


def test_words_are_sorted_by_their_meaning(catalog):
    words = ["torch==2.9.1", "timm", "torchao", "ruamel.yaml", ".[train]", "requirements.txt", "uv.lock"]
    arguments = sort_arguments(words, catalog)

    assert (arguments.frameworks, arguments.files) == (["torch==2.9.1"], ["requirements.txt", "uv.lock"])
    assert arguments.application == ["timm", "torchao", "ruamel.yaml", ".[train]"]


BACKEND = """
import os, zipfile

def build_wheel(directory, config_settings=None, metadata_directory=None):
    with zipfile.ZipFile(os.path.join(directory, "app-1-py3-none-any.whl"), "w") as wheel:
        wheel.writestr("app.pth", os.getcwd())
        if os.path.exists("src/app/core.py"):
            wheel.write("src/app/core.py", "app_core.py")
        metadata = "Metadata-Version: 2.1\\nName: app\\nVersion: 1\\nRequires-Dist: torch>=2.4\\n"
        wheel.writestr("app-1.dist-info/METADATA", metadata)
        wheel.writestr("app-1.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n")
        wheel.writestr("app-1.dist-info/RECORD", "")
    return "app-1-py3-none-any.whl"

build_editable = build_wheel
"""


def write_project(world, torch="torch>=2.4"):
    project = f"""
        [build-system]
        requires = []
        build-backend = "backend"
        backend-path = ["."]
        [project]
        name = "app"
        version = "1"
        requires-python = ">=3.10"
        dependencies = ["{torch}", "secret"]
        optional-dependencies.train = ["einops"]
        [tool.uv.sources]
        torch = {{ index = "cuda" }}
        secret = {{ index = "ours" }}
        [[tool.uv.index]]
        name = "cuda"
        url = "{world.server.url}/pytorch/cu128"
        explicit = true
        [[tool.uv.index]]
        name = "ours"
        url = "{world.server.url}/private"
        explicit = true
    """
    put(world.folder, "pyproject.toml", textwrap.dedent(project))
    put(world.folder, "backend.py", BACKEND)
    world.publish_amd()
    world.publish_torch("pytorch/cu128", "2.15.0+cu128")
    world.publish("pypi", "einops", "0.8.0")
    world.publish("private", "secret", "1.0")
    world.publish("pypi", "secret", "99.0")


@pytest.mark.parametrize("arguments", [[".[train]"], ["-e", ".", "--extra", "train"]])
def test_a_projects_own_torch_index_gives_way_to_the_cards(world, arguments):
    write_project(world)
    world.make_venv()
    result = world.install(*arguments, "--no-verify")
    packages = world.packages()

    assert [packages.get(name) for name in ("torch", "app", "einops", "secret")] == [
        "2.15.0+rocm10.2.0",
        "1",
        "0.8.0",
        "1.0",
    ], result
    assert "app" in result["installed"]["changes"]


def test_a_uv_lock_is_followed_except_for_the_build(world):
    write_project(world)
    lock = [find_uv_bin(), "lock", "-q", "--default-index", f"{world.server.url}/pypi"]
    subprocess.run(lock, cwd=world.folder, env=world.variables, check=True)
    world.publish("pypi", "einops", "0.9.0")
    result = world.install("-r", "uv.lock", "--extra", "train", "--dry-run")

    changes = result["candidates"][0]["changes"]
    assert [changes[name] for name in ("torch", "einops", "secret")] == [
        "2.15.0+rocm10.2.0",
        "0.8.0",
        "1.0",
    ], result


def test_a_bare_install_keeps_to_the_projects_range(world):
    write_project(world, torch="torch~=2.14.0")
    result = world.install("--dry-run", "--offline")

    assert result["candidates"][0]["name"].startswith("torch 2.14"), result
    assert "pyproject.toml asks for torch~=2.14.0" in result.stderr


def test_a_package_by_name_and_its_export(world):
    world.publish_amd()
    world.publish("pypi", "timm", "1.0", ["torch"])

    assert world.install("timm", "--dry-run")["candidates"][0]["changes"]["timm"] == "1.0"
    assert world.gpudoctor("export", "requirements", "timm>=1", "--offline").stdout.endswith("timm>=1\n")


TORCH_BY_EXTRA = """
[project]
name = "app"
version = "1"
requires-python = ">=3.10"
dependencies = ["torch==2.9.1"]
[project.optional-dependencies]
cpu = ["torch==2.9.1+cpu"]
gpu = ["torch==2.9.1+cu128; platform_machine != 'sparc'"]
[tool.uv]
conflicts = [[{ extra = "cpu" }, { extra = "gpu" }]]
[tool.uv.sources]
torch = [{ index = "cpu", extra = "cpu" }, { index = "cuda", extra = "gpu" }]
[[tool.uv.index]]
name = "cpu"
url = "SERVER/pytorch/cpu"
explicit = true
[[tool.uv.index]]
name = "cuda"
url = "SERVER/pytorch/cu128"
explicit = true
"""


@pytest.mark.parametrize(("index", "version"), [("amd", "2.15.0+rocm10.2.0"), ("pypi", "2.16.0")])
def test_the_diff_leaves_other_systems_the_teams_own_torch(world, catalog, index, version):
    for place, published in [
        ("pypi", "2.9.1"),
        ("pytorch/cpu", "2.9.1+cpu"),
        ("pytorch/cu128", "2.9.1+cu128"),
    ]:
        world.publish_torch(place, published)
    world.publish_torch(index, version)
    put(world.folder, "pyproject.toml", TORCH_BY_EXTRA.replace("SERVER", world.server.url))
    index_url = f"{world.server.url}/amd" if index == "amd" else None
    candidate = {"requirements": [f"torch=={version}"], "index_url": index_url}
    receipt = Receipt("", "", "rocm", candidate, {"torch": version}, "", True, "")
    diff = pyproject_diff(world.folder, catalog, receipt)
    subprocess.run(["git", "apply", "-"], input=diff, text=True, cwd=world.folder, check=True)

    export = [find_uv_bin(), "export", "--extra", "gpu", "--default-index", f"{world.server.url}/pypi"]
    locked = subprocess.check_output(export, cwd=world.folder, env=world.variables, text=True)
    assert f"torch=={version} ; sys_platform == '{sys.platform}'" in locked
    assert "torch==2.9.1+cu128 ; " in locked
    assert pyproject_diff(world.folder, catalog, receipt) is None


@pytest.mark.parametrize("lists_dependencies", [True, pytest.param(False, marks=pytest.mark.heavy)])
def test_a_project_is_installed_again_only_after_it_has_changed(world, lists_dependencies):
    write_project(world)
    if not lists_dependencies:
        build_system = (world.folder / "pyproject.toml").read_text().partition("[project]")[0]
        put(world.folder, "pyproject.toml", build_system)
        put(world.folder, "setup.py", "")
    put(world.folder, "src/app/core.py", "VALUE = 1")
    world.make_venv()
    world.install(".", "--no-verify")
    assert not world.install(".", "--no-verify")["changed"]

    put(world.folder, "src/app/core.py", "VALUE = 22")
    assert world.install(".", "--no-verify")["changed"]
    assert "VALUE = 22" in (world.site_packages / "app_core.py").read_text()

    subprocess.run([find_uv_bin(), "pip", "uninstall", "-q", "-p", world.prefix, "app"], check=True)
    world.install(".", "--no-verify")
    assert "app" in world.packages()


def test_a_projects_overrides_count_except_for_the_build(world):
    world.publish_amd()
    world.publish("pypi", "tool", "1.0", ["opencv-python", "einops<0.5"])
    world.publish("pypi", "einops", "0.8.0")
    project = '[project]\nname = "app"\nversion = "1"\nrequires-python = ">=3.99"\n'
    project += 'dependencies = ["torch", "tool"]\n[tool.uv]\noverride-dependencies = '
    project += """["opencv-python; sys_platform == 'never'", "einops>=0.8", "torch==2.1.0"]"""
    put(world.folder, "pyproject.toml", project)
    result = world.install("-r", "pyproject.toml", "--dry-run")

    changes = result["candidates"][0]["changes"]
    assert [changes.get(name) for name in ("torch", "einops", "opencv-python")] == [
        "2.15.0+rocm10.2.0",
        "0.8.0",
        None,
    ], result
    assert "asks for Python >=3.99" in result.stderr


OURS = "https://packages.example/simple"
APP = '[project]\nname = "app"\nversion = "1"\n'


def test_pixis_tables_in_a_pyproject_keep_their_index_and_python(read):
    tables = f"""
        [tool.pixi.dependencies]
        python = "3.11.*"
        [tool.pixi.pypi-dependencies]
        secret = {{ index = "{OURS}" }}
    """
    found = read("pyproject.toml", APP + tables)

    assert found.package_indexes == {"secret": OURS}
    assert found.other_pythons == {"pyproject.toml": "==3.11.*"}


@pytest.mark.parametrize(
    "tables",
    [
        '[tool.uv]\nindex-url = "{url}"',
        '[[tool.uv.index]]\nurl = "{url}"',
        '[tool.poetry.dependencies]\nsecret = "*"\n[[tool.poetry.source]]\nname = "ours"\nurl = "{url}"',
    ],
    ids=["uv's old key", "uv", "poetry"],
)
def test_a_projects_own_index_wins_over_a_newer_namesake_on_pypi(world, tables):
    world.publish_amd()
    world.publish("private", "secret", "1.0")
    world.publish("pypi", "secret", "99.0")
    tables = tables.format(url=f"{world.server.url}/private")
    put(world.folder, "app/pyproject.toml", f'{APP}dependencies = ["torch", "secret"]\n{tables}')
    result = world.install("-r", "app/pyproject.toml", "--no-verify")

    assert (result.code, world.packages().get("secret")) == (0, "1.0"), result


def test_poetrys_index_for_torch_serves_no_other_package(read):
    project = POETRY_PROJECT.replace("download.pytorch.org", "mirror.example").replace("explicit", "primary")
    assert read("pyproject.toml", project).options == {}


def test_an_editable_dependency_keeps_its_marker(read, tmp_path):
    put(tmp_path, "win/setup.py", "")
    project = (
        APP
        + """dependencies = ["win; sys_platform == 'win32'"]
        [tool.uv.sources]
        win = { path = "win", editable = true }
    """
    )
    line = f"-e {(tmp_path / 'win').as_uri()}"
    for name, text in (("pyproject.toml", project), ("r.txt", f"{line} ; sys_platform == 'win32'")):
        assert read(name, text).lines == []
        assert read(name, text, os="windows").lines == [line]


def test_an_extra_that_is_named_under_two_markers(read):
    extras = """
        [project.optional-dependencies]
        fast = ["einops"]
        all = ["app[fast]; sys_platform == 'win32'", "app[fast]; sys_platform == 'linux'"]
    """
    found = read("pyproject.toml", APP + extras, extras=["all"])
    assert [line.partition(";")[0].strip() for line in found.lines] == ["einops"]


def test_a_sources_extra_may_be_spelt_another_way(read):
    tables = f"""
        optional-dependencies.gpu_x = ["secret"]
        [tool.uv]
        sources.secret = {{ index = "ours", extra = "gpu_x" }}
        index = [{{ name = "ours", url = "{OURS}", explicit = true }}]
    """
    assert read("pyproject.toml", APP + tables, extras=["gpu-x"]).package_indexes == {"secret": OURS}


def test_an_archives_hash_is_kept(read):
    line = "https://example.org/lib-1.0.tar.gz --hash=sha256:00"
    assert read("r.txt", line).lines == [line]


def test_a_folder_with_only_a_setup_script_is_not_said_to_lack_one(tmp_path, catalog):
    put(tmp_path, "setup.py", "")
    with pytest.raises(UsageError, match="known only after building"):
        RequirementsReader("3.12.1", catalog).read_any(tmp_path)


def test_a_package_whose_name_ends_like_a_lock_file(catalog):
    arguments = sort_arguments(["flufl.lock", "uv.lock", "poetry.lock"], catalog)
    assert (arguments.application, arguments.files) == (["flufl.lock"], ["uv.lock", "poetry.lock"])


@pytest.mark.parametrize(("requirement", "code"), [("app", 0), ("app>=0.5", 0), ("app<1", 1)])
def test_a_directory_may_replace_a_package_that_another_needs(world, requirement, code):
    world.publish_amd()
    world.make_venv(world.publish("old", "app", "0.5"), world.publish("old", "user", "1.0", [requirement]))
    backend = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    put(world.folder, "app/pyproject.toml", f'{backend}{APP}dynamic = ["dependencies"]')
    put(world.folder, "app/backend.py", BACKEND)
    result = world.install("./app", "--no-verify")

    assert (result.code, world.packages()["app"]) == (code, "0.5" if code else "1"), result
