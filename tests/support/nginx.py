"""Runs a site's configuration in an nginx that needs no root and writes only to one folder."""

import os
import shutil
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples" / "nginx.conf"
NGINX = shutil.which("nginx", path=f"{os.environ.get('PATH', '')}{os.pathsep}/usr/sbin")
needs_nginx = pytest.mark.skipif(not NGINX, reason="nginx is not installed")


def nginx_command(folder, site):
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    temporary = " ".join(f"{kind}_temp_path {folder / kind};" for kind in kinds)
    (folder / "nginx.conf").write_text(
        f"daemon off; master_process off; pid {folder / 'pid'}; events {{}}"
        f" http {{ access_log off; {temporary}\n{site} }}"
    )
    return [NGINX, "-p", folder, "-e", folder / "errors", "-c", folder / "nginx.conf"]
