"""The package under test, and the one that it upgrades."""

import os
import subprocess
import tempfile
from pathlib import Path

import pytest

from harness.support import ROOT, cached

FIRST_RELEASE = "9cf7662b8735b270edd54bd3f3191e7a1b64d460"


@pytest.fixture(scope="session")
def package():
    return Path(os.environ["PACKAGE"])


@pytest.fixture(scope="session")
def old_package():
    """0.1.0's, made by its own script from the project's history on first use."""

    def build(folder):
        git = ["git", "-C", ROOT]
        if subprocess.run([*git, "cat-file", "-e", FIRST_RELEASE]).returncode:
            pytest.skip("this clone's history lacks 0.1.0. Run git fetch --unshallow")
        # Its speed is of no account, and optimising takes minutes.
        quick = {"DEB_BUILD_OPTIONS": "noopt", "DEB_CFLAGS_APPEND": "-fno-lto"}
        with tempfile.TemporaryDirectory() as source:
            archive = subprocess.check_output([*git, "archive", FIRST_RELEASE])
            subprocess.run(["tar", "-xC", source], input=archive, check=True)
            subprocess.run(
                [f"{source}/deploy/debian/build-deb.sh", folder], env=os.environ | quick, check=True
            )

    (built,) = cached("package-0.1.0", build).glob("hms-guard_0.1.0_*.deb")
    return built
