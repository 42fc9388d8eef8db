"""Downloaded data may choose among fixes, and set only the variables that gpudoctor knows."""

import shutil

import pytest

from gpudoctor.catalog.tables import DataError
from gpudoctor.db.validate import validate_directory

FIXES = "fixes/proofs.toml"


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        (FIXES, "TORCH_BLAS_PREFER_HIPBLASLT", "TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD"),
        (FIXES, '"cudnn-off"', '"import os"'),
        (FIXES, '"libatomic.so.1"', '"/tmp/libmine.so"'),
        ("quirks.toml", "AMDGCN_USE_BUFFER_OPS = ", "TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD = "),
        ("quirks.toml", "AMDGCN_USE_BUFFER_OPS = ", "TORCH_SOME_NEW_SWITCH = "),
    ],
)
def test_code_and_unknown_variables_are_refused(user, file, old, new):
    directory = user.data()
    path = directory / file
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(DataError, match=r"TORCH_|switches|system_library"):
        validate_directory(directory)


def test_an_update_without_fixes_gets_the_bundled_ones(user, catalog):
    directory = user.data()
    shutil.rmtree(directory / "fixes")
    assert validate_directory(directory)[1].fixes == catalog.fixes
