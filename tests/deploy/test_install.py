import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.program import Program

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_elsewhere_it_serves_its_pages_and_assets(tmp_path, source):
    def uv(*arguments):
        program = shutil.which("uv") or ROOT / ".tools/bin/uv"
        subprocess.run([program, "--quiet", *arguments], check=True, cwd=tmp_path)

    if source == "wheel":
        uv("build", "--wheel", "--out-dir", tmp_path, ROOT)
    wanted = next(tmp_path.glob("*.whl")) if source == "wheel" else f"git+{ROOT.as_uri()}"
    uv("venv", "--python", sys.executable, "env")
    uv("pip", "install", "--python", "env", wanted)
    with Program(
        tmp_path / "data", "serve", command=[str(tmp_path / "env/bin/queuedeck")]
    ) as program:
        page = program.http.request("GET", program.url).data.decode()
        paths = ["/findings", "/healthz", *re.findall(r'"(/static/[^"]+)"', page)]
        assert len(paths) > 8
        assert {program.http.request("GET", program.url + path).status for path in paths} == {200}
